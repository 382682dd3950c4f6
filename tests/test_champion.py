import shutil

import pytest
from support import TINY

import dermai
from dermai.errors import Refusal
from dermai.tracking import champion


@pytest.fixture
def ranked(workspace, monkeypatch):
    """The workspace's best and worst model."""
    monkeypatch.chdir(workspace.root)
    workspace.set({"promote.sensitivity_floor": 0.0})
    return workspace.table("reports/leaderboard.csv")["model"].iloc[[0, -1]].tolist()


def promote(ref=None, new_data=False):
    champion.promote(ref, None, new_data, print)


def reigning():
    return dermai.load().model.name


def test_promote_refuse_and_roll_back(workspace, ranked):
    best, worst = ranked
    promote(worst)
    assert "difference (95% interval)" in workspace.dermai("promote", "--reason", "it is better").stdout
    tags = workspace.client.get_model_version_by_alias("dermai", "champion").tags
    assert (tags["model"], tags["promoted_because"]) == (best, "it is better")
    assert tags["promoted_by"]
    assert tags["promoted_at"]
    versions = workspace.versions()
    promote()
    assert "below the champion's" in workspace.dermai("promote", worst, code=1).stderr
    assert (workspace.versions(), reigning()) == (versions, best)
    workspace.dermai("rollback")
    assert reigning() == worst
    with pytest.raises(Refusal, match="no champion before"):
        champion.rollback(None, print)


def test_the_first_champion_must_pass_the_floor(workspace, ranked):
    workspace.set({"promote.sensitivity_floor": 1.0})
    with pytest.raises(Refusal, match="too few cases of mel"):
        promote()


def test_an_alias_moved_in_mlflow_is_honoured(workspace, ranked):
    best, worst = ranked
    promote(worst)
    promote(best)
    copy = workspace.client.copy_model_version("models:/dermai-tl-a/1", "dermai")
    workspace.client.set_registered_model_alias("dermai", "champion", copy.version)
    assert reigning() == "tl-a"
    champion.rollback(None, print)
    assert reigning() == best


def test_the_champion_outlives_the_data_and_a_move(workspace, ranked, test_images, tmp_path, monkeypatch):
    promote("stack")
    before = dermai.load().predict(test_images)
    for name in ("data", "models", "reports", ".dvc/cache", ".dermai"):
        shutil.rmtree(workspace.root / name)
    monkeypatch.chdir(workspace.root.rename(tmp_path / "moved 100% é"))
    assert dermai.load().predict(test_images).equals(before)


def test_other_data_is_not_compared_and_generated_never_replaces_real(workspace, ranked, own, tmp_path):
    real = own.copy(tmp_path / "real")
    shutil.rmtree(real.root / "mlruns")
    promote("tl-a")
    real.environment["MLFLOW_TRACKING_URI"] = workspace.store
    real.dermai("stage", "track")
    assert "not compared" in real.dermai("promote", "stack").stdout
    with pytest.raises(Refusal, match="generated data"):
        promote("models:/dermai-tl-a/1", new_data=True)
    with pytest.raises(Refusal, match="generated data"):
        champion.rollback(None, print)

    real.set({"split.folds": 2, "backbones.a.heads": ["tl"], "ensembles": {}, "promote.sensitivity_floor": 0.0})
    real.repro()
    assert "not compared" in real.dermai("promote", "--new-data").stdout


def test_new_data_is_asked_for_when_too_few_images_were_held_out_by_both(workspace, ranked):
    promote("tl-a")
    workspace.set({"data.generated_lesions": 60, "backbones": {"a": TINY | {"heads": ["tl"]}}, "ensembles": {}})
    workspace.repro()
    with pytest.raises(Refusal, match="--new-data"):
        promote()
