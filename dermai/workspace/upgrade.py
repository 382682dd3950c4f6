"""Brings a workspace's dvc.yaml up to date, and keeps what its user changed or added."""

import copy
from pathlib import Path
from typing import Any

from dermai.config import read_yaml
from dermai.console import notice
from dermai.files import write_text
from dermai.workspace.paths import PIPELINES
from dermai.workspace.presets import commented_yaml, dump

# What each release since the first has added to the lists of a stage: (stage, list, entry).
ADDITIONS: list[tuple[str, str, Any]] = [("split", "outs", {"data/places.csv": {"cache": False, "persist": True}})]


def missing_entries(pipeline: Any) -> list[tuple[str, str, Any]]:
    stages = pipeline.get("stages", {})
    return [
        (stage, key, entry)
        for stage, key, entry in ADDITIONS
        if stage in stages and entry not in stages[stage].get(key, [])
    ]


def upgrade_pipeline(path: Path) -> None:
    if not path.exists():
        write_text(path, (PIPELINES / "dvc.yaml").read_text())
        return
    yaml = commented_yaml()
    yaml.indent(sequence=4, offset=2)
    pipeline = read_yaml(path, yaml)
    missing = missing_entries(pipeline)
    for stage, key, entry in missing:
        pipeline["stages"][stage].setdefault(key, []).append(copy.deepcopy(entry))
    if missing:
        write_text(path, dump(pipeline, yaml))
        notice(f"Upgraded {path}. Your own changes to it are kept.")
