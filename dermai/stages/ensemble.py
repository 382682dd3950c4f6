"""Builds the ensembles that params.yaml lists."""

from dermai.config import Config
from dermai.files import write_json
from dermai.inference.rules import find_rule
from dermai.workspace.paths import ENSEMBLES, LISTING


def run(config: Config) -> None:
    write_json(ENSEMBLES / LISTING, list(config.ensembles))
    for name, row in config.ensembles.items():
        from dermai.ensembles.roster import EnsemblePlan, write_ensemble  # a roster without ensembles starts sooner

        plan = EnsemblePlan(name=name, rule=row.rule, members=row.members, family=find_rule(row.rule).family)
        write_ensemble(config, plan, ENSEMBLES)
