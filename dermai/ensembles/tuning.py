"""Optuna's search for an ensemble's weights, and optionally its members."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from dermai.config import Tune
from dermai.ensembles.calibration import class_shares
from dermai.files import write_json

optuna.logging.set_verbosity(optuna.logging.WARNING)

# An average is less sure than its members, and calibration mends that afterwards. Scoring each trial at the
# best of these powers keeps the search from dropping members merely to sharpen the average.
SHARPENING = (1.0, 1.15, 1.3)


def search(
    members: np.ndarray, labels: np.ndarray, names: Sequence[str], settings: Tune, *, prior_power: float, choose: bool
) -> optuna.Study:
    """Minimise the log loss under the class weights of the decision rule, a smooth stand-in for its errors."""
    class_weights = class_shares(labels, members.shape[2]) ** -prior_power
    by_member = np.ascontiguousarray(members.transpose(1, 2, 0), np.float32)  # classes before images sums faster
    log_weights = np.log(class_weights, dtype=np.float32)[:, None]
    images = np.arange(len(labels))

    def loss(weights: np.ndarray) -> float:
        logs = np.log(np.tensordot(weights.astype(np.float32), by_member, 1) + 1e-6) + log_weights
        losses = (np.log(np.exp(logs * power).sum(0)) - power * logs[labels, images] for power in SHARPENING)
        return min(float(np.average(values, weights=class_weights[labels])) for values in losses)

    def objective(trial: optuna.Trial) -> float:
        for name in names:
            if not choose or trial.suggest_categorical(f"use {name}", [False, True]):
                trial.suggest_float(f"weight {name}", 0, 1)
        return loss(trial_weights(trial.params, names))

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=settings.seed))
    ranked = np.argsort([loss(alone) for alone in np.eye(len(names))])
    for count in range(1, len(names) + 1):  # the best member, the best two, and so on to the plain mean
        chosen = {name: bool(index in ranked[:count]) for index, name in enumerate(names)}
        start: dict[str, Any] = {}
        for name, used in chosen.items():
            if choose:
                start[f"use {name}"] = used
            if used or not choose:
                start[f"weight {name}"] = 0.5 if used else 0.0
        study.enqueue_trial(start)
    study.optimize(objective, max(settings.trials, len(names)))
    return study


def trial_weights(parameters: Mapping[str, Any], names: Sequence[str]) -> np.ndarray:
    weights = np.array([parameters.get(f"weight {name}", 0.0) for name in names])
    return weights / weights.sum() if weights.any() else np.full(len(names), 1 / len(names))


def write_study(study: optuna.Study, name: str, folder: Path) -> None:
    """For Optuna's dashboard, and as a table for MLflow."""
    storage = JournalStorage(JournalFileBackend(str(folder / "optuna.journal")))
    optuna.create_study(storage=storage, study_name=name).add_trials(study.trials)
    trials = [{"trial": trial.number, "loss": trial.value} | trial.params for trial in study.trials]
    write_json(folder / f"{name}.trials.json", trials)
