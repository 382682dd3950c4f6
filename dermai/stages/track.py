"""Brings MLflow up to date with the workspace. Runs are found by content hash, so a rerun adds nothing."""

from pathlib import Path

from dermai.config import PARAMS, Config
from dermai.console import notice
from dermai.files import read_json
from dermai.tracking.memo import logged_files_stamp, recall, remember, store_stamp
from dermai.workspace.paths import ENSEMBLES, NETWORKS, REPORT, REPORTS, SUMMARY, TUNED_FOLDER
from dermai.workspace.stamps import content_stamp


def run(config: Config) -> None:
    files = [PARAMS, *(path for folder in (NETWORKS, ENSEMBLES, TUNED_FOLDER, REPORTS) for path in folder.rglob("*"))]
    state = [str(Path.cwd()), content_stamp(files, Path())]
    if recall("tracked", store_stamp()) != [*state, logged_files_stamp()]:
        from dermai.tracking.reports import track_report, track_studies
        from dermai.tracking.roster import track_models
        from dermai.tracking.store import writing

        with writing() as client:
            track_models(config, client)
            track_report(config, client)
            track_studies(config, client)
            remember("tracked", store_stamp(), [*state, logged_files_stamp()])
    best = read_json(SUMMARY)["best"]
    notice(f"Best on validation: {best}. Next: open {REPORT}, compare with `dermai ui`, then `dermai promote`.")
