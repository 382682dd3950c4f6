"""The files, weights and workspaces that the contenders share."""

import shutil
from pathlib import Path
from typing import Any

import cv2
from ruamel.yaml import YAML

from benchmarks.measure import contender, run
from dermai.config import Split, typed_source
from dermai.data.images import decode, encode_jpeg
from dermai.data.placement import place_images
from dermai.data.sources.dataset import open_dataset
from dermai.parallel import map_images

FULL_SIZE = (600, 450)
PER_CLASS = 384
SIZE = 160
PAIR = ("efficientnet_b0", "efficientnet_b3")


class Inputs:
    def __init__(self, data: Path, folder: Path) -> None:
        self.folder, self.images, self.labels = folder, folder / "images", folder / "labels.csv"
        if not self.labels.exists():
            self._write_files(data)

    def _write_files(self, data: Path) -> None:
        """From the training part alone, so that no benchmark looks at the test part. A fifth is held out."""
        self.images.mkdir(parents=True, exist_ok=True)
        with open_dataset([typed_source(data)]) as dataset:
            whole = place_images(dataset.table, Split(seed=0, test_share=0.2, folds=5, find_duplicates=False)).split
            chosen = whole[whole["part"] == "train"].sample(frac=1, random_state=0).groupby("label").head(PER_CLASS)

            def write(name: str) -> None:
                content = dataset.files[name].read()
                if (pixels := decode(content)).shape[1::-1] != FULL_SIZE:
                    content = encode_jpeg(cv2.resize(pixels, FULL_SIZE, interpolation=cv2.INTER_CUBIC), 100)
                (self.images / f"{name}.jpg").write_bytes(content)

            list(map_images(write, chosen["image_id"]))
        chosen["split"] = (chosen["fold"] == 0).map({True: "test", False: "train"})
        chosen[["image_id", "lesion_id", "label", "split"]].to_csv(self.labels, index=False)

    def keras_weights(self, *backbones: str) -> None:
        """The Hugging Face weights in the layout of `keras.applications`, so that all start from the same."""
        if missing := [name for name in backbones if not (self.folder / f"{name}.weights.h5").exists()]:
            contender("DermAI", "keras_weights", self.folder, backbones=missing)

    def workspace(self, name: str, backbones: dict[str, Any], source: Path | None = None, **sections: Any) -> Path:
        """A new one, with the heads of the `best` preset. No peer looks for duplicates, so by default it does not."""
        folder, source = self.folder / name, source or self.folder
        shutil.rmtree(folder, ignore_errors=True)
        data = "--data", source / "images", "--labels", source / "labels.csv"
        run("dermai", "init", folder, "--preset", "best", *data, folder=self.folder)
        yaml = YAML()
        params = yaml.load(folder / "params.yaml") | {"backbones": backbones, "ensembles": {}}
        for section, values in ({"split": {"find_duplicates": False}} | sections).items():
            params[section].update(values)
        yaml.dump(params, folder / "params.yaml")
        return folder

    def champion(self) -> Path:
        """A finished workspace whose champion is the vote of two networks, and the Keras models of the same two."""
        if not (self.folder / "served").exists():
            backbones = {name: {"weights": "hub", "input_size": SIZE} for name in PAIR}
            pair = {"pair": {"rule": "voting", "members": [f"tl-{name}" for name in PAIR]}}
            folder = self.workspace("champion", backbones, ensembles=pair, promote={"sensitivity_floor": 0.0})
            run("dvc", "repro", folder=folder)
            run("dermai", "promote", "pair", folder=folder)
            self.keras_weights(*PAIR)
            contender("Keras", "save", self.folder, backbones=PAIR, size=SIZE)
        return self.folder / "champion"
