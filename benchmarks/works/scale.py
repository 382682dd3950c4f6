"""Every stage on 10,000 and on 100,000 images."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.inputs import Inputs
from benchmarks.measure import Result, Row, Run, run
from dermai.data.augmentation import random_view
from dermai.data.images import decode, encode_jpeg, model_input
from dermai.parallel import map_images

COUNTS = (10_000, 100_000)
FILE_SIZE = 96
BACKBONE = {"weights": "hub", "input_size": 48, "heads": ["tl", "aetl"]}
STAGES = "prepare ingest duplicates split augment train@resnet18 calibrate ensemble tune evaluate report track"


def scale(inputs: Inputs) -> Iterator[Row]:
    """The search for duplicates takes longer than all the rest, so it runs beside them in a workspace of its own."""
    sources = {count: _write_views(inputs, count) for count in COUNTS}

    def measure(count: int, search: bool) -> dict[str, Run]:
        name, split = f"{'search' if search else 'scale'}-{count}", {"find_duplicates": search}
        folder = inputs.workspace(name, {"resnet18": BACKBONE}, sources[count], split=split, tune={"trials": 100})
        stages = STAGES.split()[: 3 if search else None]
        return {stage: run("dvc", "repro", "--single-item", stage, folder=folder) for stage in stages}

    with ThreadPoolExecutor(2) as pool:
        started = {work: pool.submit(measure, *work) for work in product(reversed(COUNTS), (True, False))}
    for count in COUNTS:
        for stage, item in (started[count, False].result() | started[count, True].result()).items():
            if stage not in ("prepare", "augment", "ensemble"):
                result = Result(item.processor_seconds, item.gigabytes)
                yield Row(f"{count:,} images, `{stage}`", "processor s", {"DermAI": result}, "8 GB")


def _write_views(inputs: Inputs, count: int) -> Path:
    """Small random views of the benchmark's files, each counted as a lesion of its own."""
    folder, parents = inputs.folder / f"views-{count}", pd.read_csv(inputs.sample / "labels.csv")
    if not (folder / "labels.csv").exists():
        (folder / "images").mkdir(parents=True, exist_ok=True)

        def write(row: int) -> None:
            pixels = model_input(
                decode((inputs.sample / "images" / f"{parents['image_id'][row]}.jpg").read_bytes()), FILE_SIZE
            )
            for number in range(row, count, len(parents)):
                view = random_view(pixels, FILE_SIZE, np.random.default_rng(number))
                (folder / f"images/view{number}.jpg").write_bytes(encode_jpeg(view))

        list(map_images(write, range(len(parents))))
        labels = {"image_id": [f"view{number}" for number in range(count)], "label": np.resize(parents["label"], count)}
        pd.DataFrame(labels).to_csv(folder / "labels.csv", index=False)
    return folder
