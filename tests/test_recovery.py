"""No lost work: runs that are killed, or that fill the disk, end with the results of an undisturbed one."""

import shutil
import subprocess
import time

import pytest
from support import Workspace, wait_for

pytestmark = pytest.mark.slow


def start_over(trained, folder):
    workspace = Workspace(folder)
    workspace.dermai("init")
    shutil.copy(trained.root / "params.yaml", folder)
    return workspace


def assert_same_results(workspace, trained):
    workspace.repro()
    for name in ("data/split.csv", "reports/leaderboard.csv", "reports/predictions/tuned.csv"):
        assert (workspace.root / name).read_text() == (trained.root / name).read_text()
    assert workspace.versions() == trained.versions()
    assert sorted(run.info.run_name for run in workspace.runs()) == sorted(run.info.run_name for run in trained.runs())


def test_a_kill_in_every_stage(trained, tmp_path):
    workspace = start_over(trained, tmp_path)
    # Each stage dies as soon as it has written something, or, if it writes last, as it starts.
    for stage, written in {
        "prepare": "stamps/code/*",
        "ingest": "data/raw/*",
        "duplicates": None,
        "split": None,
        "augment": "data/augmented/*",
        "train a": ".dermai/features/*",
        "train b": ".dermai/checkpoints/*/tl*.epoch.npz",
        "calibrate": "models/networks/*",
        "ensemble": "models/ensembles/*",
        "tune": None,
        "evaluate": "reports/leaderboard.csv",
        "report": "reports/publication/*",
        "track": "mlruns/dermai/models/*",
    }.items():
        with workspace.start("dvc", "repro", stdout=subprocess.PIPE) as process:
            assert any(line.startswith(f"> dermai stage {stage}") for line in process.stdout), stage
            wait_for(lambda written=written: any(tmp_path.glob(written))) if written else time.sleep(0.3)
    assert_same_results(workspace, trained)


def test_a_full_disk(trained, tmp_path):
    def mount(options):
        return subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", tmp_path], check=False).returncode

    if not shutil.which("mount") or mount("size=2m"):
        pytest.skip("needs the right to mount a small file system")
    try:
        workspace = start_over(trained, tmp_path)
        for size in (8, 14, 22, 500):
            errors = workspace.run("dvc", "repro", code=None).stderr
            assert any(words in errors for words in ("No space left", "disk is full", "MB free")), errors
            mount(f"remount,size={size}m")
        assert_same_results(workspace, trained)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)
