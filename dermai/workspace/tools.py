"""Runs dvc and git in a workspace."""

import os
import shutil
import subprocess
import sys
from collections import deque
from pathlib import Path

from dermai.errors import InputError
from dermai.files import write_text
from dermai.workspace.paths import PIPELINES, require_root


def _environment(tool: str) -> dict[str, str]:
    """Stages find the `dermai` of this environment even if it is not activated."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if not shutil.which(tool, path=path):
        raise InputError(f"{tool} is not installed.")
    return os.environ | {"PATH": path}


def run_tool(*command: str, folder: Path) -> int:
    """Its output goes to this process's standard error."""
    return subprocess.run(command, cwd=folder, env=_environment(command[0]), stdout=2, check=False).returncode


def reproduce(folder: Path) -> None:
    """`dvc repro` for Python callers: a notebook shows its progress, and a failed stage raises its own message."""
    environment = _environment("dvc")
    environment.pop("MPLBACKEND", None)  # a notebook's back end may not load in the stages
    last_lines: deque[str] = deque(maxlen=40)
    with subprocess.Popen(
        ["dvc", "repro"], cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            sys.stderr.write(line)
            if line.startswith("> dermai stage"):
                last_lines.clear()
            else:
                last_lines.append(line)
    if process.returncode:
        raise InputError(f"Training stopped in {folder}.\n{''.join(last_lines).strip()}")


def run_study(name: str) -> int:
    """Bring the models up to date, run the study's pipeline, then add its results to the report."""
    root = require_root()
    pipeline = root / "studies" / name / "dvc.yaml"
    if not pipeline.exists():
        write_text(pipeline, (PIPELINES / "studies" / f"{name}.yaml").read_text())
    return run_tool("dvc", "repro", str(pipeline), folder=root) or run_tool("dvc", "repro", folder=root)
