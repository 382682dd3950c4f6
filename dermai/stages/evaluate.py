"""Scores every model from its stored predictions, and writes the leaderboard and the report's tables."""

from dermai.config import Config
from dermai.console import notice
from dermai.data.pack import read_manifest
from dermai.data.split import read_split
from dermai.ensembles.scored import read_roster
from dermai.evaluation.results import Results
from dermai.evaluation.summary import read_summary, write_results
from dermai.workspace.paths import RAW, SPLIT


def run(config: Config) -> None:
    split = read_split(SPLIT)
    images = split.join(read_manifest(RAW).drop(columns=split.columns, errors="ignore"))
    roster = read_roster(config)
    validation = Results(roster, "val", images, config.evaluate)
    test = Results(roster, "test", images, config.evaluate) if config.evaluate.test else None
    write_results(validation, test)
    for line in read_summary().critical_cost:
        notice(line)
