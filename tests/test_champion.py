import json
import shutil

import pytest
from support import TINY

import dermai
from dermai.errors import InputError, Refusal
from dermai.tracking import champion


@pytest.fixture
def ranked(workspace, monkeypatch):
    """The workspace's best and worst model."""
    monkeypatch.chdir(workspace.root)
    workspace.set({"promote.sensitivity_floor": 0.0})
    board = workspace.table("reports/leaderboard.csv")
    return board["model"][0], board["model"][board["val_balanced_accuracy"].idxmin()]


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


def test_a_model_that_ranks_higher_passes_with_a_lower_balanced_accuracy(workspace, ranked):
    best, worst = ranked
    promote(best)
    board = workspace.table("reports/leaderboard.csv")
    board.sort_values("model", key=lambda names: names != worst).to_csv("reports/leaderboard.csv", index=False)
    promote()
    assert reigning() == worst


def test_the_first_champion_must_pass_the_floor(workspace, ranked):
    model = dermai.load(ranked[1]).model
    weakest = min(model.classes, key=lambda name: model.validation[f"sensitivity_{name}"])
    workspace.set({"promote.sensitivity_floor": 1.0, "decision.critical": [weakest]})
    with pytest.raises(Refusal, match=f"too few cases of {weakest}"):
        promote(ranked[1])


def test_an_alias_moved_in_mlflow_is_honoured(workspace, ranked):
    best, worst = ranked
    promote(worst)
    promote(best)
    copy = workspace.client.copy_model_version("models:/dermai-tl-a/1", "dermai")
    workspace.client.set_registered_model_alias("dermai", "champion", copy.version)
    assert reigning() == "tl-a"
    champion.rollback(None, print)
    assert reigning() == best


def test_the_history_follows_moves_and_removal_of_the_alias(workspace, ranked):
    workspace.set({"promote.margin": 1.0})
    client = workspace.client
    for name in ("tl-a", "tl-b", "aetl-a"):
        promote(name)
    for version in ("1", "2"):
        client.set_registered_model_alias("dermai", "champion", version)
    champion.rollback("first", print)
    assert reigning() == "tl-a"
    client.set_registered_model_alias("dermai", "champion", "2")
    champion.rollback("second", print)
    tags = client.get_model_version("dermai", "2").tags
    assert (tags["rolled_back_because"], tags["rolled_back_2_because"]) == ("first", "second")
    client.delete_registered_model_alias("dermai", "champion")
    promote("stack")
    champion.rollback(None, print)
    assert reigning() == "tl-a"


def test_the_alias_on_another_registered_model_is_not_ignored(workspace, ranked):
    best, worst = ranked
    promote(worst)
    workspace.client.set_registered_model_alias(f"dermai-{best}", "champion", "1")
    with pytest.raises(InputError, match=f"dermai promote models:/dermai-{best}/1"):
        reigning()
    promote(f"models:/dermai-{best}/1")
    assert reigning() == best
    assert "champion" not in workspace.client.get_registered_model(f"dermai-{best}").aliases


def test_a_copy_outlives_its_source_version(workspace, ranked):
    workspace.client.copy_model_version("models:/dermai-tl-a/1", "kept")
    workspace.client.delete_model_version("dermai-tl-a", "1")
    assert dermai.load("models:/kept/1").model.name == "tl-a"


def test_a_logged_model_knows_its_versions_metrics_data_and_training_time(workspace, ranked):
    promote("tl-a")
    client = workspace.client
    version = client.get_model_version("dermai", "1")
    run = client.get_run(version.run_id)
    logged = client.get_logged_model(run.data.tags["dermai.model_id"])
    assert {item["name"] for item in json.loads(logged.tags["mlflow.modelVersions"])} == {"dermai", "dermai-tl-a"}
    assert {item.key: item.value for item in logged.metrics}["val_auc"] == run.data.metrics["val_auc"]
    assert [item.dataset.name for item in run.inputs.dataset_inputs] == ["generated"]
    assert "backbone `a`" in version.description
    assert run.info.end_time - run.info.start_time > 1000 * run.data.metrics["training_seconds"] > 1000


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
