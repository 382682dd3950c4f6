"""The leakage study. Its models are scored and thrown away: none is saved or registered."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from dermai.config import Backbone, Config
from dermai.data.augment import COLUMNS, draw_copies, plan_copies
from dermai.data.pack import Pack, write_pack
from dermai.data.split import read_split
from dermai.data.tables import write_table
from dermai.ensembles.decision import softmax
from dermai.errors import InputError, raise_all
from dermai.estimate import announce
from dermai.evaluation.leakage import PROTOCOLS, protocol_masks, score_protocols
from dermai.files import write_json
from dermai.models.backbones import ARCHITECTURES
from dermai.models.jobs import plan
from dermai.models.task import Task, find_parents
from dermai.models.training import train
from dermai.stamps import study_stamp
from dermai.workspace import RAW, REPORTS, SPLIT, scratch


def run(config: Config) -> None:
    study, split, raw = config.studies.leakage, read_split(SPLIT), Pack(RAW)
    backbones = _backbones(config)
    planned = plan_copies(split[split["part"] == "train"], study.per_class, config.augment.seed)
    runs = [(protocol, seed) for protocol in PROTOCOLS for seed in range(study.seeds)]
    probabilities = {}
    with tempfile.TemporaryDirectory(dir=scratch("temporary")) as folder:
        size = max(settings.input_size for settings in backbones.values())
        write_pack(Path(folder), draw_copies(planned, raw, size, config.augment.seed), COLUMNS)
        copies = Pack(Path(folder))
        parents = find_parents(split, copies)
        masks = [protocol_masks(split, parents, protocol, config.split.test_share, seed) for protocol, seed in runs]
        trains, held_out = (np.column_stack(side) for side in zip(*masks, strict=True))
        task = Task(raw, copies, split, parents, trains, held_out)
        announce([job for name, settings in backbones.items() for job in plan(name, settings, task)], task)
        for name, settings in backbones.items():
            for head, fitted in train(name, settings, task):
                probabilities[f"{head}-{name}"] = softmax(fitted.logits)
    if len(probabilities) > 1:
        probabilities["voting"] = np.mean(list(probabilities.values()), axis=0)
    table, summary = score_protocols(
        split, parents, task.labels, runs, held_out, probabilities, config.evaluate.resamples
    )
    write_table(REPORTS / "leakage.csv", table)
    facts = {"stamp": study_stamp(config, "leakage"), "copies": len(planned), "seeds": study.seeds}
    write_json(REPORTS / "leakage.json", facts | {"summary": pd.DataFrame(summary).round(6).to_dict("records")})


def _backbones(config: Config) -> dict[str, Backbone]:
    study = config.studies.leakage
    if not config.evaluate.test:
        raise InputError("The leakage study scores on the test part. Set evaluate.test to true in params.yaml.")
    missing = [name for name in study.backbones if name not in config.backbones]
    raise_all("Mend params.yaml:", [f"studies.leakage.backbones: {name} is not in backbones" for name in missing])
    backbones = {}
    for name in study.backbones:
        row = ARCHITECTURES[config.backbones[name].architecture]
        size = -(-max(study.input_size, row.min_size) // row.patch) * row.patch
        backbones[name] = config.backbones[name].model_copy(update={"input_size": size, "epochs": study.epochs})
    return backbones
