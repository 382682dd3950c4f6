"""The commands that have no peer, with the `quick` preset as it comes."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.inputs import Inputs
from benchmarks.measure import Row, Run, median_run, run

ADDED = 100
CLINIC = 200


def everyday(inputs: Inputs) -> Iterator[Row]:
    """The images that the first run lacks are the data update."""
    labels = pd.read_csv(inputs.whole / "labels.csv").drop(columns="split")

    folder = inputs.folder / "everyday"
    shutil.rmtree(folder, ignore_errors=True)
    growing = inputs.folder / "growing.csv"
    labels[:-ADDED].to_csv(growing, index=False)
    data = "--data", inputs.whole / "images", "--labels", growing
    run("dermai", "init", folder, "--preset", "quick", *data, folder=inputs.folder)

    def row(work: str, done: Run, target: str = "") -> Row:
        return Row(work, "s", {"DermAI": done.timed()}, target)

    yield row(f"`dvc repro` of `quick`, {len(labels) - ADDED:,} images", run("dvc", "repro", folder=folder), "300 s")
    labels.to_csv(growing, index=False)
    yield row(f"The same after adding {ADDED} images", run("dvc", "repro", folder=folder))
    run("dermai", "promote", folder=folder)
    run("dvc", "repro", folder=folder)
    yield row("The same with nothing to do", median_run("dvc", "repro", folder=folder), "3 s")
    yield row("`dermai --help`", median_run("dermai", "--help", folder=folder), "0.3 s")
    clinic = _write_clinic(inputs, folder)
    for command in ("predict", "evaluate", "adapt"):
        yield row(f"`dermai {command}`, {CLINIC} images", run("dermai", command, clinic, folder=folder))
    embed = f"import dermai; dermai.load().embed({str(clinic)!r})"
    yield row(f"`model.embed`, {CLINIC} images, with Python's start", run(sys.executable, "-c", embed, folder=folder))
    (folder / "model.onnx").unlink(missing_ok=True)
    yield row("`dermai export model.onnx`", run("dermai", "export", "model.onnx", folder=folder))


def _write_clinic(inputs: Inputs, workspace: Path) -> Path:
    """Some of the test part stands in for a clinic's images."""
    clinic = inputs.folder / "clinic"
    shutil.rmtree(clinic, ignore_errors=True)
    clinic.mkdir()
    local = pd.read_csv(workspace / "data/split.csv").query("part == 'test'").sample(CLINIC, random_state=0)
    for name in local["image_id"]:
        shutil.copy(inputs.whole / f"images/{name}.jpg", clinic)
    local[["image_id", "lesion_id", "label"]].to_csv(clinic / "labels.csv", index=False)
    return clinic
