"""Runs a process and records its time and memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.ray_nodes import LOCAL

SCRIPTS = Path(__file__).with_name("contenders")
ENVIRONMENT = {
    **os.environ,
    **LOCAL,
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@dataclass(frozen=True)
class Result:
    value: float
    gigabytes: float = 0
    note: str = ""


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    results: dict[str, Result]
    target: str = ""

    @property
    def ratio(self) -> float | None:
        """To the faster peer."""
        ours = self.results["DermAI"].value
        peers = [item.value for name, item in self.results.items() if name != "DermAI"]
        return min((value / ours if self.unit == "s" else ours / value for value in peers), default=None)


@dataclass(frozen=True)
class Run:
    seconds: float
    processor_seconds: float
    gigabytes: float
    output: str

    @property
    def report(self) -> Any:
        return json.loads(self.output.splitlines()[-1])

    def timed(self, note: str = "") -> Result:
        return Result(self.seconds, self.gigabytes, note)


def run(*command: object, folder: Path) -> Run:
    words = list(map(str, command))
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, env=ENVIRONMENT, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        print(f"{seconds:7.1f} s  {' '.join(Path(word).name for word in words)[:100]}", file=sys.stderr)
        output.seek(0)
        errors.seek(0)
        if status:
            raise SystemExit(errors.read())
        gigabytes = usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
        return Run(seconds, usage.ru_utime + usage.ru_stime, gigabytes, output.read())


def median_run(*command: object, folder: Path) -> Run:
    return sorted((run(*command, folder=folder) for _ in range(3)), key=lambda item: item.seconds)[1]


def contender(name: str, task: str, folder: Path, **arguments: Any) -> Run:
    script = SCRIPTS / {"DermAI": "with_dermai.py", "Keras": "with_keras.py", "timm": "with_timm.py"}[name]
    python = _own_python(script) if name == "timm" else sys.executable
    return run(python, script, task, json.dumps(arguments), folder=folder)


@cache
def _own_python(script: Path) -> str:
    """PyTorch gets an environment of its own, installed before any clock starts."""
    run("uv", "sync", "--compile-bytecode", "--script", script, folder=SCRIPTS)
    return run("uv", "python", "find", "--script", script, folder=SCRIPTS).output.strip()
