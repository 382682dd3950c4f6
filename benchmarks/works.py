"""The pieces of work on which DermAI and its peers are compared."""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import httpx
import numpy as np
import psutil
from sklearn.metrics import balanced_accuracy_score

from benchmarks.inputs import PAIR, SIZE, Inputs
from benchmarks.measure import ENVIRONMENT, Result, Row, contender, median_run, run
from dermai.catalogue import ARCHITECTURES
from dermai.data.images import decode, model_input
from dermai.data.split import number_classes, read_split
from dermai.ensembles.scored import Scored
from dermai.parallel import CORES

CLIENTS = 16
SERVING_SECONDS = 15
# No weights of these are within the reach of every contender, so all use random ones.
RANDOM = ("resnet101", "mobilenet", "nasnet_mobile", "efficientnet_b7")


def time_to_model(inputs: Inputs) -> Iterator[Row]:
    for name, peers in (("efficientnet_b0", ("Keras", "timm")), ("resnet18", ("timm",))):
        inputs.keras_weights(*[name] * ("Keras" in peers))
        folder = inputs.workspace(name, {name: {"weights": "hub", "input_size": SIZE}})
        ours = run("dvc", "repro", "calibrate", folder=folder)
        test = Scored.read(folder / "models/networks", f"tl-{name}").test
        truth = number_classes(read_split(folder / "data/split.csv"))[1][test.rows]
        results = {"DermAI": ours.timed(f"BA {balanced_accuracy_score(truth, test.predicted):.3f}")}
        for peer in peers:
            theirs = contender(peer, "fine_tune", inputs.folder, backbone=name, size=SIZE, epochs=5)
            results[peer] = theirs.timed(f"BA {theirs.report['balanced_accuracy']:.3f}")
        yield Row(f"From files to a model, {name}", "s", results, "5x")


def features(inputs: Inputs) -> Iterator[Row]:
    names = [name for name in ARCHITECTURES if name != "tiny"]
    inputs.keras_weights(*(name for name in names if ARCHITECTURES[name].application and name not in RANDOM))
    counts = {name: 8 * int(np.clip(100 // ARCHITECTURES[name].cost.gigaflops, 3, 40)) for name in names}
    runs = {
        who: contender(who, "features", inputs.folder, counts=counts, random=RANDOM, size=224)
        for who in ("DermAI", "Keras", "timm")
    }
    rows = []
    for name in names:
        results = {who: Result(item.report[name]) for who, item in runs.items() if name in item.report}
        rows.append(Row(f"Features, {name}", "images/s", results, "1x"))
    yield from rows
    ours = geometric_mean(row.results["DermAI"].value for row in rows)
    faster = ours / geometric_mean(row.ratio or 1 for row in rows)
    peak = max(runs["Keras"].gigabytes, runs["timm"].gigabytes)
    results = {"DermAI": Result(ours, runs["DermAI"].gigabytes), "timm": Result(faster, peak, "the faster peer")}
    yield Row("Features, geometric mean", "images/s", results, "2x")


def fine_tuning(inputs: Inputs) -> Iterator[Row]:
    inputs.keras_weights(PAIR[0])
    for layers, top_only, images in (("all layers", False, 320), ("top stage", True, 640)):
        recipe = {"backbone": PAIR[0], "size": SIZE, "epochs": 4, "top_only": top_only, "images": images}
        runs = {who: contender(who, "fine_tune", inputs.folder, **recipe) for who in ("DermAI", "Keras", "timm")}
        results = {who: Result(item.report["rate"], item.gigabytes) for who, item in runs.items()}
        yield Row(f"Fine-tuning {PAIR[0]}, {layers}", "images/s", results, "2x Keras", against="Keras")


def predicting(inputs: Inputs) -> Iterator[Row]:
    folder, files = inputs.champion(), sorted(inputs.images.iterdir())
    for what, path, target in ((f"{len(files):,} files", inputs.images, "3x"), ("one file", files[0], "4x")):
        for model, backbones, choice in (
            ("one network", PAIR[:1], ["--model", f"tl-{PAIR[0]}"]),
            ("champion", PAIR, []),
        ):
            ours = (run if path.is_dir() else median_run)(
                "dermai", "predict", path, "--format", "csv", *choice, folder=folder
            )
            theirs = contender("Keras", "predict", inputs.folder, path=str(path), backbones=backbones, size=SIZE)
            yield Row(
                f"`dermai predict`, {what}, {model}", "s", {"DermAI": ours.timed(), "Keras": theirs.timed()}, target
            )


def serving(inputs: Inputs) -> Iterator[Row]:
    """MLflow's server takes no files, so its clients decode and resize before the clock starts."""
    folder, files = inputs.champion(), [path.read_bytes() for path in sorted(inputs.images.iterdir())[:CLIENTS]]
    tensors = [json.dumps({"inputs": [model_input(decode(content), SIZE).tolist()]}) for content in files]
    ours = ["dermai", "serve", "--model", f"tl-{PAIR[0]}"]
    theirs = ["mlflow", "models", "serve", "-m", inputs.folder / "served", "--env-manager", "local", "--workers", CORES]
    as_json = {"Content-Type": "application/json"}
    results = {
        "DermAI": _load(ours, folder, "/predict", [{"files": {"file": content}} for content in files]),
        "Keras": _load(theirs, folder, "/invocations", [{"content": text, "headers": as_json} for text in tensors]),
    }
    yield Row(f"Serving {CLIENTS} clients", "requests/s", results, "2x")


def idle(inputs: Inputs) -> Iterator[Row]:
    for command, target in (("dermai --help", "0.3 s"), ("dvc repro", "3 s")):
        result = median_run(*command.split(), folder=inputs.champion()).timed()
        yield Row(f"`{command}`, with nothing to do", "s", {"DermAI": result}, target)


def _load(command: list[Any], folder: Path, route: str, requests: list[dict[str, Any]]) -> Result:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    words = list(map(str, [*command, "--port", port]))
    server = subprocess.Popen(words, cwd=folder, env=ENVIRONMENT, start_new_session=True, **quiet)

    def rate(seconds: float) -> float:
        start = time.perf_counter()

        def ask(request: dict[str, Any]) -> int:
            answered = 0
            while time.perf_counter() - start < seconds:
                answered += client.post(route, **request).raise_for_status().is_success
            return answered

        with ThreadPoolExecutor(CLIENTS) as pool:
            return sum(pool.map(ask, requests)) / (time.perf_counter() - start)

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as client:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    client.get("/health")
                    break
                time.sleep(0.2)
            rate(SERVING_SECONDS / 2)
            speed, parent = rate(SERVING_SECONDS), psutil.Process(server.pid)
        return Result(speed, max(item.memory_info().rss for item in (parent, *parent.children(True))) / 2**30)
    finally:
        os.killpg(server.pid, signal.SIGKILL)
