"""An edit retrains a backbone only if it can change the result."""

import json
import shutil
import sys

import pytest
from support import REPOSITORY, Workspace

STAMPS = """
import json
from dermai.config import load_config
from dermai.workspace.paths import PIPELINES
from dermai.workspace.stamps import recipe_stamp

row = load_config(PIPELINES / "params.yaml").backbones["densenet201"]
print(json.dumps({mode: recipe_stamp(row.model_copy(update={"mode": mode})) for mode in ("frozen", "finetune")}))
"""
BOTH = {"frozen", "finetune"}


def stamps_with(folder, module="cli", old="", new=""):
    for name in ("dermai", "pipelines"):
        shutil.copytree(REPOSITORY / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    path = folder / f"dermai/{module}.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return json.loads(Workspace(folder).run(sys.executable, "-c", STAMPS).stdout)


@pytest.fixture(scope="module")
def unedited(tmp_path_factory):
    return stamps_with(tmp_path_factory.mktemp("unedited"))


@pytest.mark.parametrize(
    ("module", "old", "new", "retrained"),
    [
        ("networks/heads", "ATTENTION_UNITS = 16", "# A remark.\nATTENTION_UNITS: int = 16\nUNUSED = 1", set()),
        ("training/loop", "Train for a fixed number", "Fit for a set number", set()),
        ("training/loop", "the loss is no longer a number", "the loss has diverged", set()),
        ("catalogue", "ARCHITECTURES = {", 'ARCHITECTURES = {"new": _efficientnet(1, "a", Cost(1, 1, 1)),', set()),
        ("inference/rules", "ATTENTION_PENALTY = 1.0", "ATTENTION_PENALTY = 2.0", set()),
        ("networks/heads", "ATTENTION_UNITS = 16", "ATTENTION_UNITS = 8", BOTH),
        ("data/images", "cv2.INTER_AREA", "cv2.INTER_NEAREST", BOTH),
        ("catalogue", "8d2e0f14", "00000000", BOTH),
        ("config", "    revision: str | None = None", '    revision: str | None = "main"', BOTH),
        ("training/finetune", "NOVELTY_IMAGES = 2048", "NOVELTY_IMAGES = 512", {"finetune"}),
    ],
)
def test_what_an_edit_retrains(unedited, tmp_path, module, old, new, retrained):
    assert {
        mode for mode, stamp in stamps_with(tmp_path, module, old, new).items() if stamp != unedited[mode]
    } == retrained
