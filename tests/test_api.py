"""The Python API, as used from a notebook."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import Workspace, encoded, picture
from test_imported import write_trunk

import dermai
from dermai.data.generated import generate
from dermai.data.inputs import as_photos
from dermai.errors import InputError

PIXELS = np.asarray(picture(0))


@pytest.mark.parametrize(
    "image",
    [
        PIXELS,
        PIXELS[None],
        PIXELS / 255,
        PIXELS.astype("float32"),
        PIXELS.astype(int),
        PIXELS.astype("uint16") * 257,
        np.asarray(picture(0).convert("RGBA")),
        picture(0),
        [picture(0).convert("RGBA")],
        encoded(picture(0)),
        pd.Series([encoded(picture(0))]),
        io.BytesIO(encoded(picture(0))),
    ],
    ids=lambda image: type(image).__name__,
)
def test_every_form_of_an_image_gives_the_same_pixels(image):
    (photo,) = as_photos(image)
    np.testing.assert_array_equal(photo.pixels(), PIXELS)


@pytest.mark.parametrize(
    ("image", "message"),
    [(PIXELS.transpose(2, 0, 1), "height x width x 3"), (PIXELS / 128 - 1, "do not normalise"), (7, "is a int")],
)
def test_an_ambiguous_image_names_its_cause(image, message):
    with pytest.raises(InputError, match=message):
        as_photos(image)[0].pixels()


def test_a_pil_image_is_turned_upright_and_left_as_it_is():
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.open(io.BytesIO(encoded(picture(0).transpose(Image.Transpose.ROTATE_90), exif=exif)))
    np.testing.assert_array_equal(as_photos(image)[0].pixels(), PIXELS)
    assert image.size == (30, 40)


@pytest.mark.integration
def test_from_arrays_to_a_model_on_the_users_own_trunk(tmp_path, capsys):
    rows, images = zip(*(item for item in generate(130) if item[0]["label"] in ("mel", "nv")), strict=True)
    labels, lesions = ([row[key] for row in rows] for key in ("label", "lesion_id"))
    before, trunk = Path.cwd(), write_trunk(tmp_path / "own.onnx")
    result = dermai.train(
        images[:80], labels=labels[:80], lesions=lesions[:80], folder=tmp_path / "project", backbone=trunk
    )
    assert "WARNING" not in capsys.readouterr().err
    assert (Path.cwd(), result.leaderboard["model"].tolist()) == (before, ["tl-own"])
    assert result.leaderboard["val_auc"][0] > 0.8
    assert Workspace(result.folder).repro() == set()

    model = result.load()
    alone, joined = model.predict(images[80:]), model.predict(images[80:], lesions=lesions[80:])
    means = alone.groupby(lesions[80:], sort=False)["mel"].mean()
    assert dict(zip(joined["lesion"], joined["mel"], strict=True)) == pytest.approx(means.to_dict())
    assert model.embed(images[80:]).shape == (len(alone), 48)
    assert len(model.embed(images[80:], lesions=lesions[80:])) == len(joined)
    assert "not a JPEG" in model.predict([b"text", images[0]])["error"][0]
    scores = model.evaluate(images[90:], labels=labels[90:])
    assert scores["accuracy"] == pytest.approx(np.mean(alone["predicted"][10:] == labels[90:]))
    assert len(Workspace(result.folder).runs("dermai-evaluations")) == 1


def test_python_and_the_command_line_agree(trained, workspace, test_images):
    model = dermai.load("stack", workspace.root)
    printed = json.loads(workspace.dermai("evaluate", test_images, "--model", "stack", "--json").stdout)
    assert model.evaluate(test_images) == printed


@pytest.mark.integration
def test_a_failed_stage_raises_its_own_message(tmp_path):
    with pytest.raises(InputError, match="two classes"):
        dermai.train([picture(seed) for seed in range(4)], labels=["a"] * 4, folder=tmp_path, backbone="tiny")
