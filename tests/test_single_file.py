"""`dermai export FILE.onnx`, in plain ONNX Runtime and in a browser."""

import json
import shutil
import tarfile

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from PIL import Image
from playwright.sync_api import expect
from support import FIXTURES, REPOSITORY, Workspace, answers, free_port, wait_for, write_photos

import dermai
from dermai.data.generated import generate
from dermai.data.images import decode
from dermai.errors import InputError
from dermai.inference import segmenter
from dermai.inference.combining import label_and_set
from dermai.inference.framing import ON_LESION, USUAL_LIGHT, Framer, trunk_input
from dermai.inference.quality import measure_quality
from dermai.inference.saved import Preprocessing
from dermai.serving.export import export_file
from dermai.serving.single_file import framing, pictures, quality, shrinking
from dermai.serving.single_file.assembly import finish, trace_outline
from dermai.serving.single_file.tracing import Trace


def traced(function):
    """A function of a photo, run by ONNX Runtime."""
    trace = Trace()
    photo = trace.declare("image", TensorProto.UINT8, ["height", "width", 3]).transpose(2, 0, 1).astype(float)
    outputs = function(photo)
    session = onnxruntime.InferenceSession(finish(trace, outputs).SerializeToString())
    return lambda pixels: dict(zip(outputs, session.run(None, {"image": pixels}), strict=True))


def photos_of_any_size(count):
    """Small and large, upright and wide, and a third of them inside a dark ring."""
    random = np.random.default_rng(0)
    for number, (_, pixels) in zip(range(count), generate(count), strict=False):
        width = int(random.integers(100, 1300))
        photo = cv2.resize(pixels, (width, int(width * random.uniform(0.6, 1.4))), interpolation=cv2.INTER_CUBIC)
        if number % 3 == 0:
            centre = width // 2, len(photo) // 2
            photo *= cv2.circle(np.zeros_like(photo), centre, int(width * random.uniform(0.35, 0.6)), (1, 1, 1), -1)
        yield photo


def test_the_graph_frames_resizes_and_measures_photos_as_the_predictor_does():
    preprocessing = Preprocessing(input_size=160, framing=ON_LESION, light=USUAL_LIGHT)

    def steps(photo):
        outline = trace_outline(photo, ON_LESION, lambda _: segmenter.PACKAGED)
        return {
            "frame": np.stack(list(outline.frame)),
            "input": framing.trunk_input(photo, preprocessing, outline.frame).transpose(1, 2, 0),
            "quality": np.stack(list(quality.measure_quality(photo, outline))),
        }

    run = traced(steps)
    framer = Framer()
    same_frames = 0
    for pixels in photos_of_any_size(30):
        found = run(pixels)
        outline = framer.outline(pixels)
        expected = measure_quality(pixels, outline)
        assert found["frame"] == pytest.approx(outline.frame, abs=0.03 * len(pixels))
        assert found["quality"][:2] == pytest.approx(expected[:2], abs=0.02)
        if tuple(found["frame"]) == outline.frame:
            same_frames += 1
            assert np.abs(found["input"] - trunk_input(pixels, preprocessing, outline.frame)).mean() < 0.2
            assert found["quality"][3] == pytest.approx(expected.cut, abs=0.05)
    assert same_frames >= 27


@pytest.mark.parametrize("seed", range(5))
def test_regions_are_those_that_opencv_finds(seed):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(96, 128)), (0, 0), 1 + seed)
    mask = (noise > 0).astype(np.uint8)
    run = traced(lambda photo: {"sums": pictures.region_sums(photo[0] > 0, photo[0])})
    _, regions = cv2.connectedComponents(mask)
    np.testing.assert_array_equal(run(np.dstack([mask] * 3))["sums"], np.bincount(regions.ravel())[regions] * mask)


def test_code_that_cannot_be_traced_is_named():
    with pytest.raises(InputError, match=r"lacks numpy\.median"):
        traced(np.median)
    with pytest.raises(InputError, match="branches"):
        traced(lambda photo: bool(photo.max() > 0))


def assert_answers_alike(model, path, photos, has_near_ties=False):
    export_file(path, model.stored)
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    session = onnxruntime.InferenceSession(path)
    metadata = session.get_modelmeta().custom_metadata_map
    classes = np.array(json.loads(metadata["classes"]))
    assert f"model card: {model.model.name}" in metadata["card"]
    for pixels in photos:
        expected = model.answer(pixels)
        probabilities, label, kept, unfamiliar, unusable, _ = session.run(None, {"image": pixels})
        assert dict(zip(classes, probabilities, strict=True)) == pytest.approx(expected.probabilities, abs=0.02)
        if not has_near_ties:  # rounding may tip one
            assert (classes[label], set(classes[kept])) == (expected.predicted, set(expected.not_ruled_out))
        is_flagged = np.array(expected.unfamiliar or bool(expected.unusable))
        expected_label, expected_set = label_and_set(model.model, probabilities, is_flagged)
        assert (label, kept.tolist()) == (expected_label, expected_set.tolist())
        assert (unfamiliar, json.loads(metadata["unusable"])[unusable]) == (expected.unfamiliar, expected.unusable)


def good_and_bad_photos(folder):
    good = [decode(path.read_bytes()) for path in sorted(folder.rglob("*.png"))[::12]]
    blurred = cv2.GaussianBlur(good[0], (0, 0), 6)
    return [*good, blurred, good[0][::4, ::4].copy(), np.zeros((150, 200, 3), np.uint8), np.full((1, 1, 3), 200, "u1")]


@pytest.mark.parametrize("name", ["tl-b", "stack", "attention", "paper_attention", "tuned"])
def test_every_kind_of_model_answers_from_one_file_as_dermai_does(trained, test_images, tmp_path, monkeypatch, name):
    monkeypatch.chdir(trained.root)
    assert_answers_alike(dermai.load(name), tmp_path / "model.onnx", good_and_bad_photos(test_images))


def test_an_adapted_model_answers_from_one_file(workspace, test_images, tmp_path, monkeypatch):
    monkeypatch.chdir(workspace.root)
    adapted = dermai.load("voting").adapt(write_photos(tmp_path / "clinic", 80, seed=5), name="ours")
    assert_answers_alike(adapted, tmp_path / "ours.onnx", good_and_bad_photos(test_images))


def test_a_model_of_format_1_is_written_as_one_file_and_no_file_is_overwritten(tmp_path, monkeypatch):
    with tarfile.open(FIXTURES / "format-1.tar.xz") as stored:
        stored.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    assert_answers_alike(dermai.load("exported"), tmp_path / "old.onnx", photos_of_any_size(4))
    before = (tmp_path / "old.onnx").read_bytes()
    assert "already exists" in Workspace(tmp_path).dermai("export", "old.onnx", "--model", "exported", code=2).stderr
    assert (tmp_path / "old.onnx").read_bytes() == before


def test_an_int8_model_is_stored_in_fewer_bits_and_answers_alike(tmp_path, monkeypatch):
    with tarfile.open(FIXTURES / "format-2.tar.xz") as stored:
        stored.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shrinking, "LARGE", 2000)
    photos = [pixels for _, pixels in generate(6, seed=3)]
    assert_answers_alike(dermai.load("exported"), tmp_path / "small.onnx", photos[:4], has_near_ties=True)
    stored = {item.data_type for item in onnx.load("small.onnx").graph.initializer if item.name.startswith("stored")}
    assert {TensorProto.INT8, TensorProto.FLOAT16} <= stored


def test_the_example_page_answers_in_a_browser_and_uploads_nothing(trained, test_images, tmp_path, page):
    if not shutil.which("npm"):
        pytest.skip("needs npm, and a network to install onnxruntime-web from")
    example = Workspace(shutil.copytree(REPOSITORY / "examples/browser", tmp_path / "example"))
    if example.run("npm", "install", "--no-audit", "--no-fund", "--fetch-retries=0", code=None).returncode:
        pytest.skip("needs a network to install onnxruntime-web from")
    trained.dermai("export", tmp_path / "model.onnx", "--model", "attention")
    photo = next(test_images.rglob("*.png"))
    expected = dermai.load("attention", trained.root).predict(photo).iloc[0]
    Image.new("RGB", (300, 200), "white").save(tmp_path / "blank.png")
    requests = []
    page.on("request", lambda request: requests.append((request.method, request.url)))
    url = f"http://127.0.0.1:{(port := free_port())}"
    with example.start("python", "-m", "http.server", "--bind", "127.0.0.1", port):
        wait_for(lambda: answers(url))
        page.goto(url)
        page.set_input_files("#model", tmp_path / "model.onnx")
        page.set_input_files("#photo", photo)
        expect(page.locator("tr")).to_have_count(7, timeout=60_000)
        shown = [float(text.rstrip("%")) / 100 for text in page.locator("td:nth-child(2)").all_inner_texts()]
        assert shown == pytest.approx(expected.iloc[2:9].tolist(), abs=0.02)
        page.set_input_files("#photo", tmp_path / "blank.png")
        expect(page.locator("#warning")).to_contain_text("unusable: no lesion")
    assert all(method == "GET" and "?" not in address for method, address in requests)
