"""Brings MLflow up to date with the workspace. Runs are found by content hash, so a rerun adds nothing."""

from dermai.config import Config
from dermai.console import notice
from dermai.files import read_json
from dermai.tracking.reports import track_report, track_studies
from dermai.tracking.roster import track_models
from dermai.tracking.store import writing
from dermai.workspace import REPORT, SUMMARY


def run(config: Config) -> None:
    with writing() as client:
        track_models(config, client)
        track_report(config, client)
        track_studies(config, client)
    best = read_json(SUMMARY)["best"]
    notice(f"Best on validation: {best}. Next: open {REPORT}, compare with `dermai ui`, then `dermai promote`.")
