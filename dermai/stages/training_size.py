"""The training-size study: every network's out-of-fold scores with 2, 4, 5 and 10 folds."""

import numpy as np
import pandas as pd

from dermai.config import Config
from dermai.data.pack import Pack
from dermai.data.split import TEST_FOLD, deal, read_split
from dermai.data.tables import write_table
from dermai.ensembles.building import Builder
from dermai.ensembles.scored import Predictions, Scored
from dermai.errors import InputError
from dermai.estimate import announce
from dermai.evaluation.metrics import HEADLINE, measure
from dermai.files import write_json
from dermai.models.jobs import plan
from dermai.models.task import Task
from dermai.models.training import train
from dermai.stamps import study_stamp
from dermai.workspace import AUGMENTED, NETWORKS, RAW, REPORTS, SPLIT


def run(config: Config) -> None:
    split, counts = read_split(SPLIT), sorted(set(config.studies.training_size.folds))
    builder, raw, copies = Builder(split, config.decision), Pack(RAW), Pack(AUGMENTED)
    scores: dict[tuple[str, int], Predictions] = {}
    for name, settings in config.backbones.items():
        done = [config.split.folds] if settings.folds in (None, config.split.folds) else []
        for count in set(done) & set(counts):  # the main run trained these very folds
            scores |= {
                (f"{head}-{name}", count): Scored.read(NETWORKS, f"{head}-{name}").val for head in settings.heads
            }
        columns = [
            (count, mask) for count in counts if count not in done for mask in _folds(split, count, config.split.seed)
        ]
        task = Task.of_folds(raw, copies, split, [mask for _, mask in columns])
        announce(plan(name, settings, task), task)
        for head, fitted in train(name, settings, task):
            for count in set(counts) - set(done):
                rows, column = np.nonzero(task.validates & [number == count for number, _ in columns])
                logits = fitted.logits[rows, column]
                scores[f"{head}-{name}", count] = builder.network(
                    rows, logits, fitted.logits[task.test_rows][:, column[:1]]
                )[1]
    table = []
    for model in config.networks:
        for count in counts:
            item = scores[model, count]
            values = measure(builder.labels[item.rows], item.probabilities, item.predicted)
            row = {"model": model, "family": config.networks[model][0], "folds": count}
            table.append(row | {f"val_{key}": values[key][0] for key in HEADLINE})
    write_table(REPORTS / "training_size.csv", pd.DataFrame(table))
    write_json(REPORTS / "training_size.json", {"stamp": study_stamp(config, "training_size")})


def _folds(split: pd.DataFrame, count: int, seed: int) -> list[np.ndarray]:
    training = (split["fold"] != TEST_FOLD).to_numpy()
    folds = np.full(len(split), TEST_FOLD)
    folds[training] = deal(split["group"].to_numpy()[training], split["label"].to_numpy()[training], [1] * count, seed)
    if folds.max() < count - 1:
        raise InputError(
            f"There are too few lesions for {count} folds. Mend studies.training_size.folds in params.yaml."
        )
    return [folds == fold for fold in range(count)]
