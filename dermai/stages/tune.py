"""Builds `tuned`, whose members and weights Optuna picks from all networks."""

from dermai.config import Config
from dermai.data.split import read_split
from dermai.ensembles.building import Builder
from dermai.stages.ensemble import build
from dermai.workspace import SPLIT, TUNED


def run(config: Config) -> None:
    build(config, Builder(read_split(SPLIT), config.decision), "tuned", "weighted", list(config.networks), TUNED)
