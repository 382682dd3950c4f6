"""Predicting files, and serving uploads."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from benchmarks.inputs import SERVED, SIZE, Inputs
from benchmarks.measure import ENVIRONMENT, SCRIPTS, Result, Row, contender, median_run, run

CLIENTS = 16
WARM_UP_SECONDS = 4
SERVING_SECONDS = 12


def predicting(inputs: Inputs) -> Iterator[Row]:
    workspace = inputs.served
    files = sorted((inputs.sample / "images").iterdir())
    for what, path, target in ((f"{len(files):,} files", files[0].parent, "3x"), ("one file", files[0], "")):
        timer = run if path.is_dir() else median_run
        results = {"DermAI": timer("dermai", "predict", path, "--format", "csv", folder=workspace).timed()}
        for peer in ("Keras", "timm"):
            results[peer] = contender(
                peer, "predict", inputs.sample, path=str(path), backbone=SERVED, size=SIZE
            ).timed()
        yield Row(f"Predicting {what} with {SERVED}", "s", results, target)


def serving(inputs: Inputs) -> Iterator[Row]:
    files = [path.read_bytes() for path in sorted((inputs.sample / "images").iterdir())[:CLIENTS]]
    results = {"DermAI": _load(["dermai", "serve"], inputs.served, files)}
    for peer in ("Keras", "ONNX Runtime"):
        options = json.dumps({"runtime": peer, "backbone": SERVED, "size": SIZE})
        results[peer] = _load([sys.executable, str(SCRIPTS / "with_fastapi.py"), options], inputs.sample, files)
    yield Row(f"Serving {CLIENTS} clients with {SERVED}", "requests/s", results, "2x")


def _load(command: list[str], folder: Path, files: list[bytes]) -> Result:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    words = [*command, "--port", str(port)]
    server = subprocess.Popen(words, cwd=folder, env=ENVIRONMENT, start_new_session=True, **quiet)

    def rate(seconds: float) -> float:
        start = time.perf_counter()

        def ask(content: bytes) -> int:
            answered = 0
            while time.perf_counter() - start < seconds:
                answered += client.post("/predict", files={"file": content}).raise_for_status().is_success
            return answered

        with ThreadPoolExecutor(CLIENTS) as pool:
            return sum(pool.map(ask, files)) / (time.perf_counter() - start)

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as client:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    client.get("/health")
                    break
                time.sleep(0.2)
            rate(WARM_UP_SECONDS)
            return Result(rate(SERVING_SECONDS), psutil.Process(server.pid).memory_info().rss / 2**30)
    finally:
        os.killpg(server.pid, signal.SIGKILL)
