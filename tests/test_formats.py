"""What users stored with a release must open in every later one."""

import json
import tarfile

import pytest
from support import FIXTURES, Workspace

import dermai
from dermai.config import load_config
from dermai.inference.runtime import HAS_VNNI

PYFUNC = """
import sys, mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
images = pandas.DataFrame({"image": [open("picture.png", "rb").read()]})
print(mlflow.pyfunc.load_model("models:/dermai@champion").predict(images).iloc[0].to_json())
"""


def tolerance(archive):
    """Format 2's trunk is in int8, which a processor without VNNI runs without its rounding noise."""
    return 1e-3 if archive.name == "format-1.tar.xz" or HAS_VNNI else 0.02


@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("format-*.tar.xz")), ids=lambda path: path.name)
def test_a_released_workspace_store_and_export_still_answer(archive, tmp_path, monkeypatch):
    with tarfile.open(archive) as stored:
        stored.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    (expected,) = json.loads((tmp_path / "expected.json").read_text())
    for ref in (None, "tuned", "exported"):
        answer = dermai.load(ref).predict("picture.png").iloc[0]
        assert answer["predicted"] == expected["predicted"]
        assert answer[list(expected["probabilities"])].to_dict() == pytest.approx(
            expected["probabilities"], abs=tolerance(archive)
        )
    assert list(load_config().networks) == ["tl-a", "aetl-a"]
    workspace = Workspace(tmp_path)
    trained = [run for run in workspace.runs() if run.data.tags["family"] != "adapted"]
    assert all(workspace.client.list_artifacts(run.info.run_id) for run in trained)
    assert "tl-a is the champion again" in workspace.dermai("rollback").stdout


def test_a_released_adapted_model_still_answers(tmp_path, monkeypatch):
    with tarfile.open(FIXTURES / "format-2.tar.xz") as stored:
        stored.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    (expected,) = json.loads((tmp_path / "expected-adapted.json").read_text())
    for ref in ("ours", "adapted"):
        answer = dermai.load(ref).predict("picture.png").iloc[0]
        assert answer[list(expected["probabilities"])].to_dict() == pytest.approx(expected["probabilities"], abs=0.02)


@pytest.mark.integration
@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("format-*.tar.xz")), ids=lambda path: path.name)
def test_mlflow_loads_a_released_model_with_its_own_copy_of_the_code(archive, tmp_path):
    with tarfile.open(archive) as stored:
        stored.extractall(tmp_path, filter="data")
    (expected,) = json.loads((tmp_path / "expected.json").read_text())
    workspace = Workspace(tmp_path, MLFLOW_DISABLE_TELEMETRY="true")
    workspace.dermai("predict", "picture.png")  # points the store at its new place
    answer = json.loads(workspace.run("python", "-c", PYFUNC, workspace.store).stdout)
    assert {name: answer[name] for name in expected["probabilities"]} == pytest.approx(
        expected["probabilities"], abs=tolerance(archive)
    )
