"""`dermai init`: makes a git and DVC workspace, or switches one to another preset or data source."""

import io
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from dermai.config import parse_config, read_yaml
from dermai.console import notice
from dermai.data.download import NAMED_SOURCES
from dermai.errors import InputError
from dermai.files import write_text
from dermai.workspace import PARAMS, check_outputs_are_ours

# A wheel has the folder inside the package; a checkout has it beside.
PIPELINES = next(path / "pipelines" for path in Path(__file__).parents if (path / "pipelines").is_dir())
ROSTERS = ("backbones", "ensembles")


def run_tool(*command: str, folder: Path) -> int:
    """Run dvc or git. Stages find the `dermai` of this environment even if it is not activated."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if not shutil.which(command[0], path=path):
        raise InputError(f"{command[0]} is not installed.")
    return subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, stdout=sys.stderr, check=False
    ).returncode


def preset_params(preset: str) -> Any:
    """A preset's whole params.yaml, with its comments."""
    presets = {path.stem: path for path in sorted((PIPELINES / "presets").glob("*.yaml"))}
    if preset not in presets:
        raise InputError(f"There is no preset {preset!r}. Choose from {', '.join(presets)}.")
    params = read_yaml(PIPELINES / PARAMS, _yaml())
    _overlay(params, read_yaml(presets[preset], _yaml()))
    return params


def init_workspace(folder: Path, preset: str | None, source: str | Path | None, labels: Path | None) -> None:
    folder = folder.resolve()
    path = folder / PARAMS
    old: Any = read_yaml(path, _yaml()) if path.exists() else None
    if path.exists() and not (isinstance(old, dict) and "preset" in old and isinstance(old.get("data"), dict)):
        raise InputError(f"{path} is not DermAI's. Move it away, or choose another folder.")
    if old is None and (folder / "dvc.yaml").exists() and "dermai stage" not in (folder / "dvc.yaml").read_text():
        raise InputError(f"{folder} holds another DVC pipeline. Choose another folder.")
    default = "demo" if source in (None, "generated") else "hub"  # real data deserves real weights
    params = read_yaml(path, _yaml()) if old and not preset else preset_params(preset or default)
    keeps_data = bool(old) and preset != "demo" and old["data"].get("source") not in NAMED_SOURCES
    if keeps_data:
        _overlay(params["data"], old["data"])
    if source:
        params["data"]["source"] = _typed(source, folder) if isinstance(source, Path) else source
    if source or labels:
        params["data"]["labels"] = _typed(labels, folder) if labels else None
    config = parse_config(YAML(typ="safe").load(_dump(params)), path)
    check_outputs_are_ours(folder, [config.data.source, config.data.labels])

    if old and preset and _is_edited(old, keeps_data):
        backup = next(copy for number in itertools.count(1) if not (copy := folder / f"params.{number}.yaml").exists())
        shutil.copy(path, backup)
        notice(f"Your edited settings are kept as {backup}.")
    write_text(path, _dump(params))
    _make_repository(folder)


def _yaml() -> YAML:
    yaml = YAML()
    yaml.width = 200
    yaml.representer.add_representer(type(None), lambda out, _: out.represent_scalar("tag:yaml.org,2002:null", "null"))
    return yaml


def _dump(params: Any) -> str:
    stream = io.StringIO()
    _yaml().dump(params, stream)
    return stream.getvalue()


def _overlay(params: Any, changes: Any) -> None:
    """In place, which keeps the comments. A roster is replaced whole."""
    for key, value in changes.items():
        if key in ROSTERS:
            last = params[key].ca.items.get(list(params[key])[-1])
            params[key] = value
            if last:
                value.ca.items[list(value)[-1]] = last
        elif isinstance(value, dict):
            _overlay(params[key], value)
        else:
            params[key] = value


def _is_edited(params: Any, but_for_data: bool) -> bool:
    if not (PIPELINES / "presets" / f"{params['preset']}.yaml").exists():
        return True
    untouched = preset_params(params["preset"])
    if but_for_data or params["data"].get("source") in NAMED_SOURCES:
        _overlay(untouched["data"], {key: params["data"].get(key) for key in ("source", "labels")})
    return _dump(untouched).split() != _dump(params).split()


def _typed(path: Path, workspace: Path) -> str:
    """A path as params.yaml holds it: relative if it is inside the workspace."""
    path = path.expanduser().resolve()
    if not path.exists():
        raise InputError(f"There is no {path}. The data is {', '.join(NAMED_SOURCES)}, a folder or a zip.")
    return f"./{path.relative_to(workspace)}" if path.is_relative_to(workspace) else str(path)


def _make_repository(folder: Path) -> None:
    if not (folder / ".git").exists():
        run_tool("git", "init", "--quiet", folder=folder)
    if not (folder / ".dvc").exists():
        if run_tool("dvc", "init", "--quiet", folder=folder):
            raise InputError(f"`dvc init` failed in {folder}.")
        shutil.copyfile(PIPELINES / "dvc-config", folder / ".dvc/config")
    if not (folder / "dvc.yaml").exists():
        shutil.copyfile(PIPELINES / "dvc.yaml", folder / "dvc.yaml")
    ignore = folder / ".gitignore"
    present = ignore.read_text().splitlines() if ignore.exists() else []
    if missing := [line for line in (PIPELINES / "gitignore").read_text().splitlines() if line not in present]:
        write_text(ignore, "\n".join([*present, *missing, ""]))
    (folder / "mlruns").mkdir(exist_ok=True)
    (folder / "mlruns/.gitkeep").touch()
