"""The clinics study: each source or clinic is held out in turn."""

from dermai.config import Config
from dermai.data.tables import write_table
from dermai.evaluation.clinics import clinics_study
from dermai.files import write_json
from dermai.workspace.paths import REPORTS
from dermai.workspace.stamps import study_stamp


def run(config: Config) -> None:
    write_table(REPORTS / "clinics.csv", clinics_study(config))
    write_json(REPORTS / "clinics.json", {"stamp": study_stamp(config, "clinics")})
