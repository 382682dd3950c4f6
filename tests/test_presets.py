"""The presets and the installed product, end to end."""

import re
import shutil

import httpx
import pytest
from support import REPOSITORY, TINY, Workspace

from dermai.catalogue import ARCHITECTURES
from dermai.config import load_config

pytestmark = pytest.mark.slow


def test_the_readme_from_a_fresh_clone(tmp_path):
    if not shutil.which("uv"):
        pytest.skip("needs uv, and a network to install from")
    Workspace(tmp_path).run("git", "clone", REPOSITORY, "clone")
    clone = Workspace(tmp_path / "clone")
    readme = (clone.root / "README.md").read_text()

    def follow(command, *more):
        assert command in readme
        return clone.run(*command.split(), *more).stdout

    follow("uv run dvc repro")
    assert len(clone.runs()) == len(clone.versions()) == 24
    assert not re.search("Running stage '(?!prepare|track)", follow("uv run dvc repro"))
    with clone.server("uv", "run", "dermai", "ui") as (url, _):
        assert httpx.get(url).is_success
    board = clone.table("reports/leaderboard.csv")
    runner_up = board["model"][1]
    follow("uv run dermai promote", runner_up)
    assert f"{board['model'][0]} is now the champion" in follow("uv run dermai promote")
    photos = clone.save_images(tmp_path / "photos", "test", 3)
    assert follow("uv run dermai predict", photos).count("predicted") == 3
    with clone.server("uv", "run", "dermai", "serve") as (url, _):
        answer = httpx.post(f"{url}/predict", files={"file": next(photos.rglob("*.png")).read_bytes()})
        assert answer.json()["model"] == board["model"][0]
    assert f"{runner_up} is the champion again" in follow("uv run dermai rollback")


def test_a_wheel_makes_a_workspace_far_from_the_checkout(tmp_path):
    if not shutil.which("uv"):
        pytest.skip("needs uv, and a network to install from")
    outside = Workspace(tmp_path)
    outside.run("uv", "build", REPOSITORY, "--out-dir", "dist")
    outside.run("uv", "venv", "environment")
    outside.run("uv", "pip", "install", "--python", "environment", *tmp_path.glob("dist/*.whl"))
    workspace = Workspace(tmp_path / "project")
    workspace.environment["PATH"] = f"{tmp_path}/environment/bin:/usr/bin:/bin"
    workspace.dermai("init")
    workspace.set({"data.generated_lesions": 100, "backbones": {"a": TINY}, "ensembles": {}})
    workspace.repro()
    assert len(workspace.versions()) == 3


def test_the_paper_recipe_takes_steps_on_every_backbone(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.dermai("init", "--preset", "paper", "--data", "generated")
    backbones = load_config(tmp_path / "params.yaml").backbones
    recipe = backbones["resnet101"]
    assert (recipe.units, recipe.dropout, recipe.learning_rate, recipe.batch_size) == ([4096, 4096], 0.5, 1e-4, 16)
    assert (recipe.epochs, recipe.input_size, recipe.stages) == (50, 112, None)
    changes = {
        "data.generated_lesions": 50,
        "split.folds": 2,
        "train.folds": 1,
        "train.epochs": 1,
        "train.max_steps": 2,
    }
    for number, name in enumerate(backbones):  # the heads take turns, since tracing a whole network is slow
        assert ARCHITECTURES[name].application
        changes |= {f"backbones.{name}.weights": "random", f"backbones.{name}.heads": [["tl"], ["aetl"]][number % 2]}
    workspace.set(changes | {"ensembles": {}})
    assert workspace.repro("calibrate") >= {f"train@{name}" for name in backbones}
    assert len(list(tmp_path.glob("models/networks/*.json"))) == 7
