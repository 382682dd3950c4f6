"""`dermai init`: makes a git and DVC workspace, switches it to another preset or data source, or upgrades it."""

import itertools
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from dermai.config import NAMED_SOURCES, PARAMS, Config, Source, parse_config, read_yaml
from dermai.console import notice
from dermai.errors import InputError
from dermai.files import write_text
from dermai.workspace.paths import PIPELINES, PLACES, PLACES_HEADER, check_outputs_are_ours
from dermai.workspace.presets import (
    commented_yaml,
    dump,
    overlay,
    preset_files,
    preset_params,
    typed_path,
    use_backbone,
)
from dermai.workspace.tools import run_tool
from dermai.workspace.upgrade import upgrade_pipeline

OWN_DATA = "params.own-data.yaml"
"""Holds the user's sources while the workspace runs the demo."""


def init_workspace(
    folder: Path,
    preset: str | None = None,
    sources: Sequence[Source] = (),
    *,
    changes: Mapping[str, Any] | None = None,
    backbone: str | None = None,
    new_split: bool = False,
) -> Config:
    """`sources` replace the workspace's. `changes` are options for the one source that it already has."""
    folder = folder.resolve()
    path = folder / PARAMS
    old = _existing_params(folder)
    if old and not preset:
        params = read_yaml(path, commented_yaml())
    else:
        params = preset_params(preset or _default_preset(sources, backbone))
    has_own_data = bool(old) and (old["data"].get("source") not in NAMED_SOURCES or bool(old["data"].get("more")))
    if preset != "demo" and has_own_data:
        overlay(params["data"], old["data"])
    elif preset and preset != "demo" and old and old["preset"] == "demo" and (folder / OWN_DATA).exists():
        overlay(params["data"], read_yaml(folder / OWN_DATA, commented_yaml()))
    if sources:
        _set_sources(
            params["data"], [source.with_paths(lambda text: typed_path(Path(text), folder)) for source in sources]
        )
    elif changes:
        if params["data"].get("more"):
            raise InputError("The workspace has several sources. Give each with --data, followed by its options.")
        labels = {"labels": typed_path(Path(changes["labels"]), folder)} if "labels" in changes else {}
        params["data"].update({**changes, **labels})
    if backbone:
        use_backbone(params, backbone, folder)
    config = parse_config(YAML(typ="safe").load(dump(params)), path)
    check_outputs_are_ours(folder, config.data.paths)

    if params != old:
        if old and (preset or backbone) and _is_edited(old):
            _back_up(path)
        if preset == "demo" and has_own_data:
            write_text(folder / OWN_DATA, dump(old["data"]))
        write_text(path, dump(params))
    _make_repository(folder)
    if new_split:
        write_text(folder / PLACES, f"{PLACES_HEADER}\n")
        notice("The next `dvc repro` splits afresh. Earlier models may have trained on the new test part.")
    return config


def _set_sources(data: Any, sources: Sequence[Source]) -> None:
    first, *others = sources
    values = first.model_dump() | {"more": [source.model_dump(exclude_defaults=True) for source in others]}
    data.update({key: value for key, value in values.items() if value or key in data})


def _default_preset(sources: Sequence[Source], backbone: str | None) -> str:
    if backbone:
        return "quick"
    is_generated = all(source.source == "generated" for source in sources)
    return "demo" if is_generated else "hub"  # real data deserves real weights


def _existing_params(folder: Path) -> Any:
    path = folder / PARAMS
    if not path.exists():
        if (folder / "dvc.yaml").exists() and "dermai stage" not in (folder / "dvc.yaml").read_text():
            raise InputError(f"{folder} holds another DVC pipeline. Choose another folder.")
        return None
    params = read_yaml(path, commented_yaml())
    if not (isinstance(params, dict) and "preset" in params and isinstance(params.get("data"), dict)):
        raise InputError(f"{path} is not DermAI's. Move it away, or choose another folder.")
    return params


def _is_edited(params: Any) -> bool:
    """Whether it differs from its preset in more than its sources."""
    if params["preset"] not in preset_files():
        return True
    untouched = preset_params(params["preset"])
    overlay(untouched["data"], {key: value for key, value in params["data"].items() if key != "generated_lesions"})
    return dump(untouched).split() != dump(params).split()


def _back_up(path: Path) -> None:
    candidates = (path.with_name(f"params.{number}.yaml") for number in itertools.count(1))
    backup = next(candidate for candidate in candidates if not candidate.exists())
    shutil.copy(path, backup)
    notice(f"Your edited settings are kept as {backup}.")


def _make_repository(folder: Path) -> None:
    if not (folder / ".git").exists():
        run_tool("git", "init", "--quiet", folder=folder)
    if not (folder / ".dvc").exists():
        if run_tool("dvc", "init", "--quiet", folder=folder):
            raise InputError(f"`dvc init` failed in {folder}.")
        shutil.copyfile(PIPELINES / "dvc-config", folder / ".dvc/config")
    upgrade_pipeline(folder / "dvc.yaml")
    ignore = folder / ".gitignore"
    present = ignore.read_text().splitlines() if ignore.exists() else []
    if missing := [line for line in (PIPELINES / "gitignore").read_text().splitlines() if line not in present]:
        write_text(ignore, "\n".join([*present, *missing, ""]))
    (folder / "mlruns").mkdir(exist_ok=True)
    (folder / "mlruns/.gitkeep").touch()
