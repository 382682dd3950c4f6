import json
import re
import shutil
import subprocess

import optuna
import pandas as pd
import pytest
from conftest import ODD_NAMES
from optuna.storages.journal import JournalFileBackend, JournalStorage
from sklearn import metrics
from support import Workspace

MODELS = {"tl-a", "aetl-a", "tl-b", "voting", "weighted", "stack", "attention", "paper_attention", "tuned"}


def test_the_leaderboard_follows_from_the_stored_predictions(trained):
    board, split = trained.table("reports/leaderboard.csv"), trained.table("data/split.csv")
    assert list(board)[:9] == "model family accuracy balanced_accuracy precision recall macro_f1 auc kappa".split()  # noqa: SIM905
    assert set(board["model"]) == MODELS
    assert board["val_rank"].tolist() == list(range(1, len(MODELS) + 1))
    assert board["val_auc"][0] >= board["val_auc"][board["val_balanced_accuracy"].idxmax()]
    assert board["val_balanced_accuracy"].iloc[0] > 0.35
    for row in board.itertuples():
        answers = trained.table(f"reports/predictions/{row.model}.csv")
        assert answers["image_id"].tolist() == split[split["part"] == "test"]["image_id"].tolist()
        assert row.balanced_accuracy == pytest.approx(
            metrics.balanced_accuracy_score(answers["label"], answers["predicted"]), abs=1e-5
        )
        assert row.auc == pytest.approx(
            metrics.roc_auc_score(pd.get_dummies(answers["label"]), answers.iloc[:, 3:]), abs=1e-3
        )


def test_models_are_compared_on_the_folds_that_all_held_out(trained):
    folds = trained.table("data/split.csv").set_index("image_id")["fold"]
    assert set(folds[trained.table("reports/validation/tl-a.csv")["image_id"]]) == {0, 1}
    assert set(folds[trained.table("data/augmented/manifest.csv")["parent_id"]]) == {0, 1, 2}


def test_the_run_is_quiet(trained):
    noise = ("tensorflow", "cuda", "absl", "Warning", "WARNING")
    assert [line for line in trained.last.stderr.splitlines() if any(word in line for word in noise)] == []


def test_training_starts_with_an_estimate_of_what_is_left(trained):
    assert re.findall(r"Left to train: (.*)\. About [\d.]+ GB", trained.last.stderr) == ["a, b", "b"]


def test_a_run_that_the_disk_cannot_hold_stops_before_training(workspace):
    workspace.set({"backbones.b.units": [10**7, 10**7]})
    assert "MB free" in workspace.dermai("stage", "train", "a", code=2).stderr


def test_mlflow_is_imported_only_once_something_has_changed(workspace):
    def imports_mlflow(*command):
        return (
            "mlflow.tracking"
            in workspace.run(
                "python", "-X", "importtime", shutil.which("dermai", path=workspace.environment["PATH"]), *command
            ).stderr
        )

    predict = "predict", workspace.save_images(workspace.root / "photos", "test", 1), "--model", "tl-a"
    assert [imports_mlflow(*command) for command in (("stage", "track"), predict) * 2] == [True, True, False, False]
    workspace.client.delete_registered_model_alias("dermai-tl-a", "current")
    assert "no model" in workspace.dermai(*predict, code=2).stderr
    workspace.dermai("stage", "track")
    assert "predicted" in workspace.dermai(*predict).stdout


def test_mlflow_has_one_comparable_run_and_version_for_each_model(trained):
    runs = {run.info.run_name: run for run in trained.runs()}
    assert len(trained.runs()) == len(MODELS)
    assert trained.versions() == sorted((f"dermai-{name}", 1) for name in MODELS)
    names = {frozenset(key for key in run.data.metrics if key.startswith(("val_", "test_"))) for run in runs.values()}
    assert len(names) == 1
    network, history = runs["aetl-a"], trained.client.get_metric_history
    assert (network.data.params["input_size"], network.data.tags["family"], network.data.tags["data"]) == (
        "32",
        "aetl",
        "generated",
    )
    assert network.data.tags["mlflow.source.git.commit"] == trained.run("git", "rev-parse", "HEAD~").stdout.strip()
    assert network.data.tags["dvc.data/raw"] in (trained.root / "dvc.lock").read_text()
    assert {"roc.png", "confusion.png"} <= {item.path for item in trained.client.list_artifacts(network.info.run_id)}
    assert len(history(network.info.run_id, "epoch_val_loss")) == 12
    assert len(history(runs["tuned"].info.run_id, "optuna_loss")) == 12
    assert len(trained.runs("dermai-live")) == 2
    assert len(list((trained.root / "mlruns").rglob("*-trunk-*.onnx"))) == 4  # the networks', and none for ensembles


def test_optuna_dashboard_opens_the_study(trained):
    import httpx

    path = "models/tuned/optuna.journal"
    study = optuna.load_study(study_name="tuned", storage=JournalStorage(JournalFileBackend(str(trained.root / path))))
    assert len(study.trials) == 12
    with trained.server("optuna-dashboard", path, path="/api/studies") as (url, _):
        assert httpx.get(f"{url}/api/studies").json()["study_summaries"][0]["study_name"] == "tuned"


def test_a_second_run_in_a_moved_workspace_adds_nothing(trained, workspace):
    assert workspace.repro() == set()
    assert (len(workspace.runs()), workspace.versions()) == (len(MODELS), trained.versions())
    assert workspace.client.get_run(workspace.runs()[0].info.run_id).info.artifact_uri.startswith(
        workspace.root.as_uri()
    )
    assert "val_balanced_accuracy" in workspace.run("dvc", "metrics", "show").stdout
    assert len(json.loads(workspace.run("dvc", "plots", "show", "--json").stdout)["data"]) == 3


def test_a_new_ensemble_trains_nothing_and_test_scoring_can_be_off(workspace):
    workspace.set({"ensembles": {"pair": {"rule": "voting", "members": ["tl-a", "aetl-a"]}}, "evaluate.test": False})
    assert workspace.repro() == {"ensemble", "evaluate", "report"}
    (new,) = (run for run in workspace.runs() if run.info.run_name == "pair")
    assert len(workspace.runs()) == len(MODELS) + 1
    assert not [name for name in new.data.metrics if name.startswith("test_")]
    assert workspace.table("reports/leaderboard.csv")["accuracy"].isna().all()
    assert list((workspace.root / "reports/predictions").iterdir()) == []
    assert "no model" in workspace.dermai("promote", "stack", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--temp", "--queue"])
def test_an_experiment_retrains_one_backbone_and_keeps_its_runs(workspace, mode):
    output = workspace.run("dvc", "exp", "run", mode, "-S", "backbones.a.input_size=24").stdout
    if mode == "--queue":
        output = workspace.run("dvc", "exp", "run", "--run-all").stdout
    assert "Running stage 'train@a'" in output
    assert "Running stage 'train@b'" not in output
    sizes = {run.data.params["input_size"] for run in workspace.runs() if run.info.run_name == "tl-a"}
    assert sizes == {"24", "32"}
    assert int(workspace.client.get_model_version_by_alias("dermai-tl-a", "current").version) == 1


def test_a_clone_rebuilds_the_store_without_training(trained, workspace, tmp_path):
    workspace.run("dvc", "remote", "add", "--default", "folder", tmp_path / "remote")
    workspace.run("dvc", "push")
    workspace.commit()
    workspace.run("git", "clone", ".", tmp_path / "clone")
    clone = Workspace(tmp_path / "clone")
    clone.run("dvc", "pull")
    assert clone.repro() == set()
    assert clone.versions() == trained.versions()


def test_processes_opening_a_new_store_at_once_do_not_break_it(workspace):
    shutil.rmtree(workspace.root / "mlruns")
    with (
        workspace.start("dermai", "stage", "track", stderr=subprocess.DEVNULL) as first,
        workspace.start("dermai", "stage", "track", stderr=subprocess.DEVNULL) as second,
    ):
        assert (first.wait(), second.wait()) == (0, 0)
    assert len(workspace.runs()) == len(workspace.versions()) == len(MODELS)


@pytest.mark.slow
def test_the_studies_reach_the_report_and_are_never_registered(trained, workspace):
    workspace.dermai("study", "leakage")
    table = workspace.table("reports/leakage.csv")
    assert len(table) == 3 * 3 * 2
    inflation = (
        (table["balanced_accuracy"] - table["unseen_balanced_accuracy"])
        .groupby([table["protocol"], table["model"]])
        .mean()
    )
    summary = pd.DataFrame(json.loads((workspace.root / "reports/leakage.json").read_text())["summary"])
    reported = summary.query("metric == 'inflation_balanced_accuracy'").set_index(["protocol", "model"])["value"]
    assert reported.to_dict() == pytest.approx(inflation.to_dict(), abs=1e-5)
    assert inflation["paper"].mean() > max(inflation["lesion"].mean(), 0)
    assert {run.info.run_name.startswith("LEAKY") for run in workspace.runs("dermai-leakage-study")} == {True, False}
    workspace.dermai("study", "training-size")
    assert workspace.table("reports/training_size.csv").groupby("model")["folds"].apply(list).tolist() == [[2, 3]] * 3
    assert workspace.versions() == trained.versions()
    report = (workspace.root / "reports/index.html").read_text()
    assert 'id="leakage"' in report
    assert 'id="training_size"' in report
    workspace.set({"studies.leakage.seeds": 3})
    workspace.repro()
    assert 'id="leakage"' not in (workspace.root / "reports/index.html").read_text()


def test_own_classes_and_patients_go_through(own):
    split, manifest = own.table("data/split.csv"), own.table("data/raw/manifest.csv")
    assert (split.groupby(manifest["patient_id"])["fold"].nunique() == 1).all()
    assert own.table("reports/leaderboard.csv")["auc"].max() > 0.8
    header = list(own.table("reports/predictions/tuned.csv"))
    assert header[3:] == ["'" + ODD_NAMES["nv"], ODD_NAMES["mel"]]
