"""A workspace whose data grows and is corrected, and whose files get damaged."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from support import TINY, Workspace, free_port, write_photos

import dermai
from dermai.errors import InputError
from dermai.tracking import champion, store
from dermai.tracking.live import LiveCurves


def zero_some_bytes(path):
    content = path.read_bytes()
    path.unlink()  # it may be a hard link into DVC's cache
    path.write_bytes(content[: len(content) // 2] + bytes(100) + content[len(content) // 2 + 100 :])


@pytest.mark.slow
def test_revisions_keep_the_split_reuse_features_and_pass_the_gate(tmp_path):
    first, second = write_photos(tmp_path / "first", 200, seed=1), write_photos(tmp_path / "second", 100, seed=2)
    workspace = Workspace(tmp_path / "project")
    workspace.dermai("init", "--data", first, "--backbone", "tiny")
    changes = {"backbones.tiny": TINY, "split.find_duplicates": False, "train.views": 0, "promote.margin": 0.2}
    workspace.set(changes | {"studies.clinics.min_images": 20, "evaluate.resamples": 100})
    workspace.repro()
    workspace.dermai("promote")
    workspace.commit()
    before, chunks = (
        workspace.table("data/split.csv").set_index("image_id"),
        set(workspace.root.glob(".dermai/features/*")),
    )

    labels = pd.read_csv(first / "labels.csv")
    labels.loc[labels["lesion_id"] == labels["lesion_id"][0], "label"] = {"mel": "nv", "nv": "mel"}[labels["label"][0]]
    labels[:-1].to_csv(first / "labels.csv", index=False)
    workspace.dermai("init", "--data", first, "--data", second)
    workspace.dermai("study", "clinics")
    after = workspace.table("data/split.csv").set_index("image_id")
    assert after["fold"][before.index[:-1]].equals(before["fold"][:-1])
    (new_chunk,) = set(workspace.root.glob(".dermai/features/*")) - chunks
    assert len(np.load(new_chunk)["keys"]) == len(after) - len(before) + 1
    held_out = (before["part"][:-1] == "train").sum()
    assert f"On {held_out} validation images that both held out" in workspace.dermai("promote").stdout
    study = workspace.table("reports/clinics.csv").query("metric == 'auc'").set_index("clinic")
    assert (study.index.tolist(), study["value"].min() > 0.8) == (["first", "second"], True)
    assert 'id="clinics"' in (workspace.root / "reports/index.html").read_text()

    workspace.commit()
    workspace.run("git", "checkout", "HEAD~")
    assert "models:/dermai-tl-tiny/1" in workspace.dermai("promote").stdout


def test_a_damaged_export_gives_no_answer(trained, tmp_path):
    trained.dermai("export", tmp_path / "whole", "--model", "tl-a")
    for number, pattern in enumerate(("*-trunk-*", "*-head-*", "*-novelty-*", "segmenter-*")):
        copy = shutil.copytree(tmp_path / "whole", tmp_path / str(number))
        zero_some_bytes(next(copy.glob(pattern)))
        with pytest.raises(InputError, match="is damaged"):
            dermai.load(copy)
    record = tmp_path / "whole/model.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"decision_weights": [1.0] * 7}))
    with pytest.raises(InputError, match="was changed"):
        dermai.load(tmp_path / "whole")


@pytest.mark.slow
def test_a_model_with_a_lost_file_is_not_crowned_until_repro_restores_it(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    workspace.set({"promote.margin": 1.0})
    workspace.repro()
    for name in ("tl-b", "tl-a"):
        champion.promote(name, None, False, print)
    workspace.dermai("stage", "track")
    next(workspace.root.glob("mlruns/**/b-trunk-*.onnx")).unlink()
    for attempt in (lambda: champion.promote("voting", None, False, print), lambda: champion.rollback(None, print)):
        with pytest.raises(InputError, match="`dvc repro` restores"):
            attempt()
    for memo in workspace.root.glob(".dermai/stamps/*"):
        memo.write_text('"damaged"')
    (workspace.root / "stamps/source").write_text("{")
    assert workspace.repro() == set()
    champion.rollback(None, print)
    assert dermai.load().model.name == "tl-b"

    workspace.client.delete_logged_model(workspace.client.get_model_version("dermai-tl-b", 1).source.split("/")[-1])
    with pytest.raises(InputError, match="was deleted"):
        dermai.load()
    workspace.repro()
    champion.promote("voting", None, False, print)
    assert dermai.load().model.name == "voting"


@pytest.mark.slow
def test_a_store_from_a_newer_mlflow_or_a_damaged_one_gets_one_message(workspace, test_images, tmp_path):
    workspace.dermai("export", tmp_path / "exported", "--model", "tl-a")
    with closing(sqlite3.connect(workspace.root / "mlruns/mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'future'")
    assert "upgrade MLflow" in workspace.dermai("promote", code=2).stderr
    (workspace.root / "mlruns/mlflow.db").write_text("no database" * 100)
    assert "Restore it from a backup" in workspace.dermai("predict", test_images, code=2).stderr
    done = workspace.dermai("evaluate", test_images, "--model", tmp_path / "exported")
    assert ("Verdict" in done.stdout, "not recorded" in done.stderr) == (True, True)


def test_an_outage_of_the_tracking_server_ends_only_the_live_curves(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(store, "TRACKING_SERVER", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    curves = LiveCurves()
    for epoch in (1, 2):
        curves("a", epoch, {"loss": 1.0})
    assert capsys.readouterr().err.count("without live curves") == 1
