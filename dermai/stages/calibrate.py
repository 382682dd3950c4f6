"""Gives each trained network its calibration, decision rule and conformal thresholds."""

from dermai.config import Config
from dermai.ensembles.roster import calibrated_networks
from dermai.workspace.paths import NETWORKS


def run(config: Config) -> None:
    for network in calibrated_networks(config):
        network.write(NETWORKS)
