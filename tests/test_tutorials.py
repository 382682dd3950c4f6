"""The two tutorials, run as they are written."""

import json
import re

import nbformat
import pytest
from support import REPOSITORY, Workspace, require_hub


@pytest.mark.integration
def test_the_command_line_tutorial(tmp_path):
    require_hub()
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/tutorial.md").read_text(), re.DOTALL)
    *steps, serve, ask, export = blocks
    done = Workspace(tmp_path).run("bash", "-e", "-c", "".join([*steps, export]))
    assert "tl-dinov2_small is now the champion" in done.stdout
    assert "validation images that both held out" in done.stdout
    assert "ours is models:/dermai-ours/1" in done.stdout
    assert "trained on generated pictures" in done.stderr
    project = Workspace(tmp_path / "project")
    assert (project.root / "ours.onnx").exists()
    with project.server(*serve.replace("--port 8000", "").split()) as (url, _):
        answer = json.loads(project.run(*ask.replace("http://127.0.0.1:8000", url).split()).stdout)
    assert set(answer["probabilities"]) == {"bkl", "mel", "nv"}


@pytest.mark.integration
def test_the_notebook(tmp_path):
    require_hub()
    (tmp_path / "tutorial.ipynb").write_bytes((REPOSITORY / "examples/tutorial.ipynb").read_bytes())
    Workspace(tmp_path).run("jupyter-execute", "--inplace", "tutorial.ipynb")
    last_cell = nbformat.read(tmp_path / "tutorial.ipynb", as_version=4).cells[-1]
    assert "DermAI model ours" in last_cell.outputs[-1].data["text/plain"]


def test_sample_photos_never_overwrite_a_users_files(tmp_path):
    (tmp_path / "labels.csv").write_text("image,diagnosis\nmine.jpg,nevus\n")
    assert "Name a new folder" in Workspace(tmp_path).dermai("sample", ".", code=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["image,diagnosis\nmine.jpg,nevus\n"]
