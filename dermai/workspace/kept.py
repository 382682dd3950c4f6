"""Keeps a backbone's last results within reach, because DVC deletes a stage's outputs before it runs it.

DVC reruns `train` whenever a file that it reads has changed, even in a column that training ignores. The stage then
finds its results here, and takes them back if nothing that shapes them has changed. The files are hard links.
"""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from dermai.workspace.paths import TRAINED, scratch

RECIPE_FILE = "recipe.json"
"""The key of what a folder of results came from. It is written last."""


def kept_folder(backbone: str) -> Path:
    return scratch("trained") / backbone


def keep_results(backbones: Collection[str]) -> None:
    for name in backbones:
        if (TRAINED / name / RECIPE_FILE).exists():
            with suppress(OSError):  # on a file system without hard links, the backbone is trained again
                link_files(TRAINED / name, kept_folder(name))


def link_files(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    for path in sorted(source.iterdir(), key=lambda path: path.name == RECIPE_FILE):
        (target / path.name).hardlink_to(path.resolve())
