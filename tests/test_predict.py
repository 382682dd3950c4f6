import io
import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import ODD_NAMES
from mlflow.exceptions import MlflowException
from PIL import Image
from sklearn.datasets import load_sample_image
from support import Workspace
from test_pipeline import MODELS

import dermai
from dermai.errors import InputError
from dermai.serving.pyfunc import ImageModel


def assert_as_scored(trained, name, answers):
    stored = trained.table(f"reports/predictions/{name}.csv").set_index("image_id")
    answers = answers.set_index(answers["image"].str.extract(r"(GEN_\d+_\d)")[0]).loc[stored.index]
    classes = list(stored)[2:]
    np.testing.assert_allclose(answers[classes].to_numpy(float), stored[classes], atol=0.002)
    assert answers["predicted"].tolist() == stored["predicted"].tolist()


@pytest.fixture
def load(trained, monkeypatch):
    monkeypatch.chdir(trained.root / "reports")
    return dermai.load


@pytest.mark.parametrize("name", sorted(MODELS))
def test_every_kind_of_model_predicts_what_it_was_scored_on(trained, load, test_images, name):
    assert_as_scored(trained, name, load(name).predict(test_images))


def test_the_registered_model_loads_in_a_fresh_process_without_tensorflow(trained, test_images, tmp_path):
    script = f"""
import sys, pathlib, mlflow, pandas
sys.modules["tensorflow"] = sys.modules["keras"] = None
mlflow.set_tracking_uri({trained.store!r})
paths = sorted(pathlib.Path({str(test_images)!r}).rglob("*.png"))
model = mlflow.pyfunc.load_model("models:/dermai-stack/1")
assert "mlruns" in sys.modules["dermai"].__file__
print(model.predict(pandas.DataFrame({{"image": [p.read_bytes() for p in paths]}})).assign(image=paths).to_csv())
"""
    assert_as_scored(
        trained, "stack", pd.read_csv(io.StringIO(Workspace(tmp_path).run(sys.executable, "-c", script).stdout))
    )


def test_the_registered_model_names_the_row_that_is_no_image(load, test_images):
    images = pd.DataFrame({"image": [next(test_images.rglob("*.png")).read_bytes(), b"no image"]}, index=[7, 3])
    with pytest.raises(MlflowException, match="Image 1: not a JPEG"):
        ImageModel(load("tuned")).predict(images)


def test_an_unreadable_file_is_reported_and_the_others_answered(trained, test_images, tmp_path):
    (tmp_path / "bad.jpg").write_text("no image")
    done = trained.dermai("predict", tmp_path, test_images, "absent.png", "--model", "tuned", "--format", "csv", code=2)
    answers = pd.read_csv(io.StringIO(done.stdout))
    assert list(answers)[:3] == ["image", "predicted", "akiec"]
    assert len(answers) == len(list(test_images.rglob("*.png")))
    assert answers["warning"].str.contains("generated pictures").all()
    assert_as_scored(trained, "tuned", answers)
    for text in ("bad.jpg: not a JPEG", "absent.png: no such file", "not a medical device"):
        assert text in done.stderr


def test_the_isic_scorer_accepts_the_file_and_finds_our_balanced_accuracy(trained, test_images, tmp_path, isic_scorer):
    stored = trained.table("reports/predictions/tuned.csv")
    names = [f"ISIC_{number:07d}" for number in range(len(stored))]
    for name, row in zip(names, stored.itertuples(), strict=True):
        shutil.copy(test_images / row.label / f"{row.image_id}.png", tmp_path / f"{name}.png")
    submission = trained.dermai("predict", tmp_path, "--model", "tuned", "--format", "isic").stdout
    truth = pd.get_dummies(stored["label"].str.upper(), dtype=float).assign(image=names).to_csv(index=False)
    score = isic_scorer(truth, submission)
    board = trained.table("reports/leaderboard.csv").set_index("model")
    assert score.overall == pytest.approx(board.loc["tuned", "balanced_accuracy"], abs=1e-5)


def test_unfamiliar_pictures_are_flagged_ahead_of_the_diagnosis(trained, load, test_images, tmp_path):
    Image.fromarray(load_sample_image("china.jpg")).save(tmp_path / "temple.jpg")
    Image.new("RGB", (600, 450), (222, 178, 160)).save(tmp_path / "blank.png")
    assert load("tuned").predict(tmp_path)["unfamiliar"].all()
    assert load("tuned").predict(test_images)["unfamiliar"].mean() < 0.1
    assert (
        "unlike the training images" in trained.dermai("predict", tmp_path, "--model", "tuned").stdout.splitlines()[1]
    )


def test_heat_maps_are_written_for_equal_names(trained, test_images, tmp_path):
    image = next(test_images.rglob("*.png"))
    done = trained.dermai("predict", image, image, "--model", "attention", "--explain", tmp_path, "--format", "json")
    assert [Image.open(path).size for path in tmp_path.iterdir()] == [(640, 480)] * 2
    first, _ = json.loads(done.stdout)
    assert first["predicted"] in first["not_ruled_out"]
    assert sum(first["probabilities"].values()) == pytest.approx(1)


def test_heat_lies_on_the_cells_that_move_the_logits():
    from dermai.inference.heatmaps import heat_map
    from dermai.inference.runtime import Session
    from dermai.networks.framework import keras, layers
    from dermai.networks.onnx_graph import to_onnx

    pooled, dense = keras.Input((2,), name="pooled"), layers.Dense(2)
    head = keras.Model({"pooled": pooled}, {"logits": layers.Reshape((1, 2))(dense(pooled))})
    values = np.zeros((1, 14, 14, 2), np.float32)
    values[0, 3, 9, 0] = values[0, 11, 2, 1] = 1
    for channel, place in enumerate([[3, 9], [11, 2]]):
        dense.set_weights([np.outer(np.eye(2)[channel], [1, -1]), np.zeros(2)])  # it ignores the other channel
        heat = heat_map(Session(to_onnx(head)), {"pooled": values.mean((1, 2)), "map0": values})
        assert np.argwhere(heat > 0.5).tolist() == [place]


def test_an_export_predicts_alone_and_holds_no_pickle(trained, test_images, tmp_path):
    folder = tmp_path / "model"
    trained.dermai("export", folder, "--model", "attention")
    done = Workspace(tmp_path).dermai("predict", test_images, "--model", "model", "--format", "csv")
    assert_as_scored(trained, "attention", pd.read_csv(io.StringIO(done.stdout)))
    assert {path.suffix for path in folder.iterdir()} == {".json", ".md", ".npz", ".onnx"}
    assert all(array.dtype != object for path in folder.glob("*.npz") for array in np.load(path).values())
    score = trained.table("reports/leaderboard.csv").set_index("model").loc["attention", "balanced_accuracy"]
    assert f"| {score:.3f} |" in (folder / "README.md").read_text()
    assert "not empty" in trained.dermai("export", folder, "--model", "tuned", code=2).stderr

    record = folder / "model.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="Upgrade DermAI"):
        dermai.load(folder)


def test_evaluate_leaves_out_training_images_even_when_recompressed(trained, workspace, test_images, tmp_path):
    outside = shutil.copytree(test_images, tmp_path / "outside")
    for number, path in enumerate(sorted(trained.save_images(tmp_path / "seen", "train", 3).rglob("*.png"))):
        Image.open(path).resize((320, 240)).save(outside / path.parent.name / f"renamed{number}.jpg", quality=85)
    result = json.loads(workspace.dermai("evaluate", outside, "--model", "tuned", "--json").stdout)
    board = trained.table("reports/leaderboard.csv").set_index("model")
    assert result["left_out"] == ["renamed0", "renamed1", "renamed2"]
    assert len(result["test_part"]) == result["images"]
    for name in ("accuracy", "balanced_accuracy", "macro_f1", "auc", "kappa"):
        assert result[name] == pytest.approx(board.loc["tuned", name], abs=2e-3)
        assert result["intervals"][name][0] < result[name] < result["intervals"][name][1]
    assert workspace.runs("dermai-evaluations")[0].data.metrics["outside_accuracy"] == result["accuracy"]
    assert "nothing is left" in workspace.dermai("evaluate", tmp_path / "seen", "--model", "tuned", code=2).stderr


def test_own_class_names_survive_prediction(own):
    photo = own.root.parent / "photos/photo 0.png"
    (answer,) = json.loads(own.dermai("predict", photo, "--model", "stack", "--format", "json").stdout)
    assert set(answer["probabilities"]) == set(ODD_NAMES.values())
    assert ",'=1+1" in own.dermai("predict", photo, "--model", "stack", "--format", "csv").stdout


@pytest.mark.parametrize(
    ("ref", "message"),
    [(None, "dermai promote"), ("tl-z", "tl-a"), ("models:/dermai-tl-a/9", "no model"), ("../x", "model.json")],
)
def test_an_unknown_model_is_a_clear_error(load, ref, message):
    with pytest.raises(InputError, match=message):
        load(ref)
