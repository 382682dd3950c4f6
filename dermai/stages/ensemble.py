"""Builds the ensembles that params.yaml lists."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from dermai.config import Config, Rule
from dermai.console import progress
from dermai.data.split import read_split
from dermai.ensembles.building import BLOCKS, Builder, RuleFitter
from dermai.ensembles.learned import fit_attention, fit_stack
from dermai.ensembles.rules import Parameters
from dermai.ensembles.scored import Scored
from dermai.ensembles.tuning import search, trial_weights
from dermai.files import write_json
from dermai.workspace import ENSEMBLES, NETWORKS, SPLIT

FITTERS: dict[str, RuleFitter] = {"stack": fit_stack, "attention": fit_attention}


def run(config: Config) -> None:
    ENSEMBLES.mkdir(parents=True, exist_ok=True)
    builder = Builder(read_split(SPLIT), config.decision)
    for name, ensemble in progress("Ensembles", config.ensembles.items()):
        build(config, builder, name, ensemble.rule, ensemble.members, ENSEMBLES)


def build(config: Config, builder: Builder, name: str, rule: Rule, members: Sequence[str], folder: Path) -> None:
    studies = []

    def tune(inputs: np.ndarray, labels: np.ndarray) -> Parameters:
        studies.append(search(inputs, labels, members, config.tune, config.decision.prior_power, name == "tuned"))
        bar.update()
        return {"weights": trial_weights(studies[-1].best_params, members).tolist()}

    family = "tuned" if name == "tuned" else "aeebdl" if rule.endswith("attention") else "ebdl"
    fit_rule = tune if rule == "weighted" else FITTERS.get(rule, lambda inputs, labels: {})
    with progress(name, total=BLOCKS + 1, unit="search", leave=False, disable=rule != "weighted") as bar:
        builder.ensemble(name, family, rule, [Scored.read(NETWORKS, member) for member in members], fit_rule).write(
            folder
        )
    if studies:  # the last search is the one on every validation image
        storage = JournalStorage(JournalFileBackend(str(folder / "optuna.journal")))
        optuna.create_study(storage=storage, study_name=name).add_trials(studies[-1].trials)
        trials = [{"trial": trial.number, "loss": trial.value} | trial.params for trial in studies[-1].trials]
        write_json(folder / f"{name}.trials.json", trials)
