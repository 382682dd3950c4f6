"""What users stored with a release must open in every later one."""

import json
import tarfile

import pytest
from support import FIXTURES, Workspace

import dermai
from dermai.config import load_config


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
