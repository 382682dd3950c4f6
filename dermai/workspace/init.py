"""`dermai init`: makes a git and DVC workspace, switches it to another preset or data source, or upgrades it."""

import itertools
import shutil
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from dermai.config import NAMED_SOURCES, PARAMS, parse_config, read_yaml
from dermai.console import notice
from dermai.errors import InputError
from dermai.files import write_text
from dermai.workspace.paths import PIPELINES, check_outputs_are_ours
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


def init_workspace(
    folder: Path, preset: str | None, source: str | Path | None, labels: Path | None, backbone: str | None = None
) -> None:
    folder = folder.resolve()
    path = folder / PARAMS
    old = _existing_params(folder)
    if old and not preset:
        params = read_yaml(path, commented_yaml())
    else:
        params = preset_params(preset or _default_preset(source, backbone))
    keeps_data = bool(old) and preset != "demo" and old["data"].get("source") not in NAMED_SOURCES
    if keeps_data:
        overlay(params["data"], old["data"])
    if source:
        params["data"]["source"] = typed_path(source, folder) if isinstance(source, Path) else source
    if source or labels:
        params["data"]["labels"] = typed_path(labels, folder) if labels else None
    if backbone:
        use_backbone(params, backbone, folder)
    config = parse_config(YAML(typ="safe").load(dump(params)), path)
    check_outputs_are_ours(folder, [config.data.source, config.data.labels])

    if params != old:
        if old and (preset or backbone) and _is_edited(old, keeps_data):
            _back_up(path)
        write_text(path, dump(params))
    _make_repository(folder)


def _default_preset(source: str | Path | None, backbone: str | None) -> str:
    if backbone:
        return "quick"
    return "demo" if source in (None, "generated") else "hub"  # real data deserves real weights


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


def _is_edited(params: Any, but_for_data: bool) -> bool:
    if params["preset"] not in preset_files():
        return True
    untouched = preset_params(params["preset"])
    if but_for_data or params["data"].get("source") in NAMED_SOURCES:
        overlay(untouched["data"], {key: params["data"].get(key) for key in ("source", "labels")})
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
