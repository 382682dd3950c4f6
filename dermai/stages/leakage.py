"""The leakage study: the same networks, split by lesion, by image, and as the paper does."""

from dermai.config import Config
from dermai.data.tables import write_table
from dermai.evaluation.studies import leakage_study
from dermai.files import write_json
from dermai.workspace.paths import REPORTS
from dermai.workspace.stamps import study_stamp


def run(config: Config) -> None:
    table, facts = leakage_study(config)
    write_table(REPORTS / "leakage.csv", table)
    write_json(REPORTS / "leakage.json", {"stamp": study_stamp(config, "leakage")} | facts)
