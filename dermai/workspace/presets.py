"""The presets, and editing params.yaml without losing its comments."""

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from dermai.catalogue import TIMM_PREFIX, find_architecture
from dermai.config import PARAMS, read_yaml
from dermai.errors import InputError
from dermai.workspace.paths import PIPELINES

ROSTERS = ("backbones", "ensembles")
USUAL_SIZE = 224


def commented_yaml() -> YAML:
    yaml = YAML()
    yaml.width = 200
    yaml.representer.add_representer(type(None), lambda out, _: out.represent_scalar("tag:yaml.org,2002:null", "null"))
    return yaml


def dump(document: Any, yaml: YAML | None = None) -> str:
    stream = io.StringIO()
    (yaml or commented_yaml()).dump(document, stream)
    return stream.getvalue()


def preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted((PIPELINES / "presets").glob("*.yaml"))}


def preset_params(preset: str) -> Any:
    """A preset's whole params.yaml, with its comments."""
    presets = preset_files()
    if preset not in presets:
        raise InputError(f"There is no preset {preset!r}. Choose from {', '.join(presets)}.")
    params = read_yaml(PIPELINES / PARAMS, commented_yaml())
    overlay(params, read_yaml(presets[preset], commented_yaml()))
    return params


def overlay(params: Any, changes: Any) -> None:
    """In place, which keeps the comments. A roster is replaced whole."""
    for key, value in changes.items():
        if key in ROSTERS:
            _replace_roster(params, key, CommentedMap(value) if type(value) is dict else value)
        elif isinstance(value, dict) and isinstance(params.get(key), dict):
            overlay(params[key], value)
        else:
            params[key] = value


def _replace_roster(params: Any, key: str, roster: Any) -> None:
    """The comment above the next section hangs on a roster's last row, so it has to be carried over."""
    comment = params[key].ca.items.get(list(params[key])[-1]) if params[key] else None
    params[key] = roster
    if comment and roster:
        roster.ca.items[list(roster)[-1]] = comment


def use_backbone(params: Any, architecture: str, workspace: Path) -> None:
    """Make this the only backbone, with no ensembles."""
    try:
        found = find_architecture(architecture)
    except ValueError as error:
        raise InputError(f"--backbone: {error}") from error
    row: dict[str, Any] = {"architecture": architecture, "input_size": USUAL_SIZE}
    name = architecture.removeprefix(TIMM_PREFIX)
    if found.family == "onnx":
        path = Path(architecture).expanduser()
        name = path.stem
        row = {"architecture": typed_path(path, workspace), "input_size": _onnx_size(path) or USUAL_SIZE}
    elif found.family == "timm":
        row |= _pinned_revision(architecture)
    else:
        row["weights"] = "hub" if found.hub else "keras" if found.application else "random"
    name = re.sub(r"[^a-z0-9_-]+", "_", name.lower()).strip("_-")[:60] or "trunk"
    one_line = CommentedMap(row)
    one_line.fa.set_flow_style()
    overlay(params, {"backbones": {name: one_line}, "ensembles": {}, "studies": {"leakage": {"backbones": [name]}}})


def typed_path(path: Path, workspace: Path) -> str:
    """A path as params.yaml holds it: relative if it is inside the workspace."""
    path = path.expanduser().resolve()
    if not path.exists():
        raise InputError(f"There is no {path}.")
    return f"./{path.relative_to(workspace)}" if path.is_relative_to(workspace) else str(path)


def _onnx_size(path: Path) -> int:
    """The side of the images that a file takes, or 0 if it is open. The third axis is a side in either layout."""
    import onnx

    with suppress(Exception):  # training says what is wrong with the file
        return int(onnx.load(path, load_external_data=False).graph.input[0].type.tensor_type.shape.dim[2].dim_value)
    return 0


def _pinned_revision(repository: str) -> dict[str, Any]:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with suppress(Exception):  # there is no network, or timm knows the weights under another name
        return {"revision": get_hf_file_metadata(hf_hub_url(repository, "model.safetensors")).commit_hash}
    return {}
