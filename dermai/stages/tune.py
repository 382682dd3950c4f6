"""Builds `tuned`, whose members and weights Optuna picks from all networks."""

from dermai.config import TUNED, Config
from dermai.files import write_json
from dermai.workspace.paths import LISTING, TUNED_FOLDER


def run(config: Config) -> None:
    write_json(TUNED_FOLDER / LISTING, [TUNED] if config.tune.trials else [])
    if config.tune.trials:
        from dermai.ensembles.roster import EnsemblePlan, write_ensemble  # a roster without it starts sooner

        networks = list(config.networks)
        plan = EnsemblePlan(name=TUNED, rule="weighted", members=networks, family=TUNED, chooses_members=True)
        write_ensemble(config, plan, TUNED_FOLDER)
