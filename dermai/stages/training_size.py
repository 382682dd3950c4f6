"""The training-size study: every network's out-of-fold scores with 2, 4, 5 and 10 folds."""

from dermai.config import Config
from dermai.data.tables import write_table
from dermai.evaluation.studies import training_size_study
from dermai.files import write_json
from dermai.workspace.paths import REPORTS
from dermai.workspace.stamps import study_stamp


def run(config: Config) -> None:
    write_table(REPORTS / "training_size.csv", training_size_study(config))
    write_json(REPORTS / "training_size.json", {"stamp": study_stamp(config, "training_size")})
