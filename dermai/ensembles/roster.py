"""Builds the workspace's models from its trained networks: each network alone, the listed ensembles, and `tuned`."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dermai.config import Config
from dermai.data.pack import Pack, read_manifest
from dermai.data.seen import fingerprints
from dermai.data.split import read_split
from dermai.ensembles.building import Builder
from dermai.ensembles.scored import Scored
from dermai.files import file_digest, value_digest
from dermai.inference import segmenter
from dermai.inference.framing import Framer
from dermai.inference.quality import Quality, fit_screening, measure_quality
from dermai.inference.rules import Parameters, find_rule
from dermai.inference.saved import Provenance, Screening, pack_arrays, store
from dermai.parallel import map_images, single_threaded_libraries
from dermai.training.trained import read_logits, read_trained
from dermai.workspace.paths import NETWORKS, RAW, SPLIT, THUMBNAILS, TRAINED

SCREENED_IMAGES = 1000


@dataclass(frozen=True, kw_only=True)
class EnsemblePlan:
    name: str
    rule: str
    members: list[str]
    family: str
    chooses_members: bool = False


def calibrated_networks(config: Config) -> Iterator[Scored]:
    split = read_split(SPLIT)
    builder = Builder(split, config.decision)
    data = _provenance(config, split)
    screening = _screening(split)
    for name, (head, backbone) in config.networks.items():
        trained = read_trained(TRAINED / backbone, head)
        settings = trained.settings | {"copies_up_to": config.augment.per_class} | config.decision.model_dump()
        calibrated = builder.network(read_logits(TRAINED / backbone, head))
        yield calibrated.as_model(
            name=name,
            family=head,
            backbone=backbone,
            settings=settings,
            data=data,
            screening=screening,
            network=trained.network,
        )


def _provenance(config: Config, split: pd.DataFrame) -> Provenance:
    manifest = read_manifest(RAW)
    is_training = (split["part"] == "train").to_numpy()
    origins = set(manifest["origin"])
    inherited = [path for name in config.backbones for path in sorted((TRAINED / name).glob("seen-*.npz"))]
    return Provenance(
        source=origins.pop() if len(origins) == 1 else "other",
        data_digest=value_digest(manifest[["image_id", "label", "pixel_hash"]].to_numpy().tolist())[:32],
        split_digest=file_digest(SPLIT)[:32],
        images=split["label"][is_training].value_counts().sort_index().to_dict(),
        sources=manifest["source"][is_training].value_counts(sort=False).to_dict(),
        seen=store(NETWORKS, "seen.npz", pack_arrays(**fingerprints(manifest, np.load(THUMBNAILS), is_training))),
        inherited=sorted({store(NETWORKS, "seen.npz", path.read_bytes()) for path in inherited}),
    )


def _screening(split: pd.DataFrame) -> Screening:
    """The limits of a usable photo, from a sample of the training images."""
    raw = Pack(RAW)
    framer = Framer()
    names = split["image_id"][split["part"] == "train"]

    def quality(name: str) -> Quality:
        pixels = raw.pixels(name)
        return measure_quality(pixels, framer.outline(pixels))

    shutil.copyfile(segmenter.PACKAGED, NETWORKS / segmenter.FILE)
    with single_threaded_libraries():
        return fit_screening(list(map_images(quality, names[:: math.ceil(len(names) / SCREENED_IMAGES)])))


def write_ensemble(config: Config, plan: EnsemblePlan, folder: Path) -> None:
    from dermai.ensembles import tuning  # Optuna is slow to import

    builder = Builder(read_split(SPLIT), config.decision)
    studies = []

    def search_weights(inputs: np.ndarray, labels: np.ndarray) -> Parameters:
        power = config.decision.prior_power
        study = tuning.search(inputs, labels, plan.members, config.tune, prior_power=power, choose=plan.chooses_members)
        studies.append(study)
        return {"weights": tuning.trial_weights(study.best_params, plan.members).tolist()}

    rule = find_rule(plan.rule)
    members = [Scored.read(NETWORKS, member) for member in plan.members]
    builder.ensemble(plan.name, plan.family, plan.rule, members, search_weights if rule.searched else rule.fit).write(
        folder
    )
    if studies:  # the last search is the one on every validation image
        tuning.write_study(studies[-1], plan.name, folder)
