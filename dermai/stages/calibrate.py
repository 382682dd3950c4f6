"""Gives each trained network its calibration, decision rule and conformal thresholds."""

import numpy as np
import pandas as pd

from dermai.config import Config
from dermai.data.diagnoses import is_ham10000
from dermai.data.pack import read_manifest
from dermai.data.seen import fingerprints
from dermai.data.split import read_split
from dermai.ensembles.building import Builder
from dermai.ensembles.scored import Scored
from dermai.files import file_digest, read_json, value_digest
from dermai.models.saved import Provenance, SavedModel, pack_arrays, store
from dermai.workspace import NETWORKS, RAW, SPLIT, THUMBNAILS, TRAINED


def run(config: Config) -> None:
    split = read_split(SPLIT)
    builder, data = Builder(split, config.decision), _provenance(split)
    for name, (head, backbone) in config.networks.items():
        trained = read_json(TRAINED / backbone / f"{head}.json")
        with np.load(TRAINED / backbone / f"{head}.npz") as logits:
            fields, val, test = builder.network(logits["rows"], logits["val"], logits["test"])
        settings = trained["settings"] | {"copies_up_to": config.augment.per_class} | config.decision.model_dump()
        model = SavedModel(name=name, family=head, settings=settings, data=data, network=trained["network"], **fields)
        Scored(model, val, test).write(NETWORKS)


def _provenance(split: pd.DataFrame) -> Provenance:
    manifest, training = read_manifest(RAW), split[split["part"] == "train"]
    thumbnails = np.load(THUMBNAILS)[training.index]
    generated = split["image_id"].str.fullmatch(r"GEN_\d{6}_\d").all()
    return Provenance(
        source="generated" if generated else "ham10000" if is_ham10000(split["image_id"]) else "other",
        data_digest=value_digest(manifest[["image_id", "label", "pixel_hash"]].to_numpy().tolist())[:32],
        split_digest=file_digest(SPLIT)[:32],
        images=training["label"].value_counts().sort_index().to_dict(),
        seen=store(NETWORKS, "seen.npz", pack_arrays(**fingerprints(training, thumbnails))),
    )
