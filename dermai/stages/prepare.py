"""Checks params.yaml before any work, and writes the stamps that the other stages depend on."""

from contextlib import suppress
from pathlib import Path

from dermai.config import Backbone, Config, read_yaml
from dermai.console import notice
from dermai.data.sources.stamp import source_stamp
from dermai.files import read_json
from dermai.inference.rules import find_rule
from dermai.workspace.kept import RECIPE_FILE, keep_results, kept_folder
from dermai.workspace.paths import PLACES, RAW, SPLIT, check_outputs_are_ours
from dermai.workspace.stage_stamps import write_stamps
from dermai.workspace.stamps import weights_stamp
from dermai.workspace.upgrade import missing_entries


def run(config: Config) -> None:
    check_outputs_are_ours(Path.cwd(), config.data.paths)
    for name, ensemble in config.ensembles.items():
        find_rule(ensemble.rule, f"ensembles.{name}.rule in params.yaml")
    if Path("dvc.yaml").exists() and missing_entries(read_yaml(Path("dvc.yaml"))):
        notice("dvc.yaml is from an earlier release. Run `dermai init` to upgrade it; your edits are kept.")
    if SPLIT.exists() and (RAW / "manifest.csv").exists() and not PLACES.exists():
        from dermai.data.places import adopt_split  # it imports pandas

        adopt_split()
    keep_results(config.backbones)
    if released := [name for name in config.backbones if _has_released_results(name)]:
        from dermai.training.adoption import adopt_released_results  # it imports pandas and OpenVINO

        with suppress(OSError, ValueError, KeyError):  # without the data that they came from, they are trained again
            adopt_released_results(config, released)
    write_stamps(config, lambda: source_stamp(config.data), lambda name: _stamp_weights(name, config.backbones[name]))


def _stamp_weights(name: str, settings: Backbone) -> str:
    if settings.is_derived:
        from dermai.tracking.parents import fetch_parent  # it imports MLflow

        fetch_parent(name, settings)
    return weights_stamp(settings)


def _has_released_results(backbone: str) -> bool:
    """Version 0.2.1 wrote its key as a bare string."""
    with suppress(OSError, ValueError):
        return isinstance(read_json(kept_folder(backbone) / RECIPE_FILE), str)
    return False
