"""The files, weights and workspaces that the contenders share."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import pandas as pd
from ruamel.yaml import YAML

from benchmarks.measure import contender, run
from dermai.config import Split, typed_source
from dermai.data.images import decode, encode_jpeg
from dermai.data.placement import place_images
from dermai.data.sources.dataset import open_dataset
from dermai.parallel import map_images

FULL_SIZE = (600, 450)
PER_CLASS = 384
SERVED = "resnet50"
"""The network that predicts and serves. Every contender has it."""
SIZE = 224


class Inputs:
    """`whole` and `sample` each hold `images/`, and a `labels.csv` whose column `split` names the held-out part."""

    def __init__(self, data: Path, folder: Path) -> None:
        self.folder = folder
        self.whole = folder / "whole"
        self.sample = folder / "sample"
        if not (self.sample / "labels.csv").exists():
            self._write_files(data)

    def _write_files(self, data: Path) -> None:
        for folder in (self.whole, self.sample):
            (folder / "images").mkdir(parents=True, exist_ok=True)
        with open_dataset([typed_source(data)]) as dataset:
            split = place_images(dataset.table, Split(seed=0, test_share=0.2, folds=5, find_duplicates=False)).split
            chosen = split[split["part"] == "train"].sample(frac=1, random_state=0).groupby("label").head(PER_CLASS)

            def write_full_size(name: str) -> None:
                content = dataset.files[name].read()
                if (pixels := decode(content)).shape[1::-1] != FULL_SIZE:
                    content = encode_jpeg(cv2.resize(pixels, FULL_SIZE, interpolation=cv2.INTER_CUBIC), 100)
                (self.sample / f"images/{name}.jpg").write_bytes(content)

            list(map_images(write_full_size, chosen["image_id"]))
            for name in split["image_id"]:
                (self.whole / f"images/{name}.jpg").write_bytes(dataset.files[name].read())
        _write_labels(self.whole, split, split["part"] == "test")
        _write_labels(self.sample, chosen, chosen["fold"] == 0)

    def keras_weights(self, *backbones: str) -> None:
        """The Hugging Face weights in the layout of `keras.applications`, so that all start from the same."""
        if missing := [name for name in backbones if not (self.sample / f"{name}.weights.h5").exists()]:
            contender("DermAI", "keras_weights", self.sample, backbones=missing)

    def workspace(self, name: str, backbones: dict[str, Any], source: Path | None = None, **sections: Any) -> Path:
        """A new one, of the `quick` preset. No peer looks for duplicates, so by default it does not."""
        folder = self.folder / name
        source = source or self.sample
        shutil.rmtree(folder, ignore_errors=True)
        data = "--data", source / "images", "--labels", source / "labels.csv"
        run("dermai", "init", folder, "--preset", "quick", *data, folder=self.folder)
        yaml = YAML()
        params = yaml.load(folder / "params.yaml") | {"backbones": backbones}
        for section, values in ({"split": {"find_duplicates": False}} | sections).items():
            params[section].update(values)
        yaml.dump(params, folder / "params.yaml")
        return folder

    @cached_property
    def served(self) -> Path:
        """A finished workspace whose champion is `SERVED`. The peers' files of that network are made too."""
        folder = self.folder / "served"
        if not (self.sample / f"{SERVED}.keras").exists():
            row = {"weights": "hub", "input_size": SIZE, "views": 256}
            self.workspace(folder.name, {SERVED: row}, promote={"sensitivity_floor": 0.0})
            run("dvc", "repro", folder=folder)
            run("dermai", "promote", folder=folder)
            contender("timm", "save", self.sample, backbone=SERVED, size=SIZE)
            contender("Keras", "save", self.sample, backbone=SERVED, size=SIZE)
        return folder


def _write_labels(folder: Path, rows: pd.DataFrame, is_held_out: pd.Series) -> None:
    labels = rows[["image_id", "lesion_id", "label"]].assign(split=is_held_out.map({True: "test", False: "train"}))
    labels.to_csv(folder / "labels.csv", index=False)
