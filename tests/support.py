"""Drives DermAI as a user does: real processes, in a real workspace."""

import io
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from huggingface_hub import hf_hub_url
from mlflow import MlflowClient
from PIL import Image
from ruamel.yaml import YAML

from dermai.config import Backbone, Split, load_config
from dermai.data.generated import generate
from dermai.data.pack import Pack
from dermai.data.placement import place_images
from dermai.workspace.paths import PIPELINES

REPOSITORY = Path(__file__).parent.parent
FIXTURES = REPOSITORY / "tests/fixtures"
SHARED = REPOSITORY.parent / "shared/data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real HAM10000 in ../shared/data")

ENVIRONMENT = {key: value for key, value in os.environ.items() if key not in ("MLFLOW_TRACKING_URI", "DVC_ROOT")}
ENVIRONMENT["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
for role in ("AUTHOR", "COMMITTER"):
    ENVIRONMENT |= {f"GIT_{role}_NAME": "tests", f"GIT_{role}_EMAIL": "tests@example.invalid"}

TINY = {"architecture": "tiny", "weights": "random", "input_size": 32}


def settings(**changes):
    return Backbone(**load_config(PIPELINES / "params.yaml").train.model_dump() | TINY | {"views": 0} | changes)


@cache
def hub_answers():
    try:
        httpx.head(hf_hub_url("timm/resnet18.a1_in1k", "model.safetensors"), timeout=20)
    except httpx.TransportError:
        return False
    return True


def require_hub():
    """Only a missing network skips a test. A repository or revision that does not exist fails it."""
    if not hub_answers():
        pytest.skip("needs Hugging Face")


def make_split(table, test_share, folds, seed, duplicates=(), places=None, **more):
    rules = Split(seed=seed, test_share=test_share, folds=folds, find_duplicates=True, **more)
    return place_images(table, rules, duplicates, places).split


def write_photos(folder, lesions, seed, classes=("mel", "nv"), alter=lambda pixels: pixels):
    """Generated photos with a label table, as a clinic would keep them."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for row, pixels in generate(lesions, seed):
        if row["label"] in classes:
            rows.append(row | {key: f"{seed}{row[key]}" for key in ("image_id", "lesion_id")})
            Image.fromarray(alter(pixels)).save(folder / f"{rows[-1]['image_id']}.png")
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)
    return folder


class Workspace:
    def __init__(self, root, **environment):
        self.root, self.environment = Path(root), ENVIRONMENT | environment
        self.root.mkdir(parents=True, exist_ok=True)

    def run(self, *command, code=0):
        done = subprocess.run(
            list(map(str, command)), cwd=self.root, env=self.environment, capture_output=True, text=True, check=False
        )
        assert code is None or done.returncode == code, done.stdout + done.stderr
        assert code is None or "Traceback" not in done.stderr, done.stderr
        return done

    def dermai(self, *arguments, code=0):
        return self.run("dermai", *arguments, code=code)

    def repro(self, *arguments):
        """The stages that ran, but for the two that always do."""
        self.last = self.run("dvc", "repro", *arguments)
        lines = self.last.stdout.splitlines()
        return {line.split("'")[1] for line in lines if line.startswith("Running stage")} - {"prepare", "track"}

    @contextmanager
    def start(self, *command, **options):
        process = subprocess.Popen(
            list(map(str, command)), cwd=self.root, env=self.environment, start_new_session=True, text=True, **options
        )
        with process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    @contextmanager
    def server(self, *command, path="/health"):
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        with self.start(*command, "--port", port) as process:
            wait_for(lambda: process.poll() is not None or answers(url + path))
            assert process.poll() is None
            yield url, process

    def set(self, changes):
        yaml = YAML(typ="safe")
        params = yaml.load(self.root / "params.yaml")
        for dotted, value in changes.items():
            *parents, key = dotted.split(".")
            section = params
            for parent in parents:
                section = section[parent]
            section[key] = value
        yaml.sort_base_mapping_type_on_output = False
        yaml.representer.ignore_aliases = lambda _: True
        yaml.dump(params, self.root / "params.yaml")

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--allow-empty", "--message", "results")

    def copy(self, target):
        shutil.copytree(self.root, target)
        return Workspace(target)

    def table(self, name):
        return pd.read_csv(self.root / name, keep_default_na=False, na_values=[""])

    @property
    def store(self):
        return f"sqlite:///{self.root}/mlruns/mlflow.db"

    @property
    def client(self):
        return MlflowClient(self.store, self.store)

    def runs(self, experiment="dermai"):
        return self.client.search_runs([self.client.get_experiment_by_name(experiment).experiment_id])

    def versions(self):
        return sorted((item.name, int(item.version)) for item in self.client.search_model_versions())

    def save_images(self, folder, part, count=None):
        """Lossless copies of one part's images, in a folder per class."""
        pack, split = Pack(self.root / "data/raw"), self.table("data/split.csv")
        for row in split[split["part"] == part][:count].itertuples():
            (folder / row.label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pack.pixels(row.image_id)).save(folder / row.label / f"{row.image_id}.png")
        return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(url):
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def picture(seed, size=(40, 30)):
    small = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), dtype=np.uint8)
    return Image.fromarray(small).resize(size, Image.Resampling.BICUBIC)


def encoded(image, kind="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()
