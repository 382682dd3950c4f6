"""What users stored with a release must open in every later one."""

import json
import tarfile

import pytest
from support import FIXTURES, Workspace

import dermai
from dermai.config import load_config

PYFUNC = """
import sys, mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
images = pandas.DataFrame({"image": [open("picture.png", "rb").read()]})
print(mlflow.pyfunc.load_model("models:/dermai@champion").predict(images).iloc[0].to_json())
"""


@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("format-*.tar.xz")), ids=lambda path: path.name)
def test_a_released_workspace_store_and_export_still_answer(archive, tmp_path, monkeypatch):
    with tarfile.open(archive) as stored:
        stored.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    (expected,) = json.loads((tmp_path / "expected.json").read_text())
    for ref in (None, "tuned", "exported"):
        answer = dermai.load(ref).predict("picture.png").iloc[0]
        assert answer["predicted"] == expected["predicted"]
        assert answer[list(expected["probabilities"])].to_dict() == pytest.approx(expected["probabilities"], abs=1e-3)
    assert list(load_config().networks) == ["tl-a", "aetl-a"]
    workspace = Workspace(tmp_path)
    assert all(workspace.client.list_artifacts(run.info.run_id) for run in workspace.runs())
    assert "tl-a is the champion again" in workspace.dermai("rollback").stdout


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
        expected["probabilities"], abs=1e-3
    )
