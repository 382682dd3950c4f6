"""Writes data/split.csv."""

from dermai.config import Config
from dermai.data.diagnoses import check_class_lists
from dermai.data.pack import read_manifest
from dermai.data.split import make_split
from dermai.data.tables import read_table, write_table
from dermai.workspace.paths import DUPLICATES, RAW, SPLIT


def run(config: Config) -> None:
    table, pairs = read_manifest(RAW), read_table(DUPLICATES)
    check_class_lists(
        sorted(table["label"].unique()),
        {"decision.critical": config.decision.critical, "evaluate.malignant": config.evaluate.malignant},
    )
    confident = pairs[pairs["confident"] == "True"]
    duplicates = list(zip(confident["image_a"], confident["image_b"], strict=True))
    write_table(SPLIT, make_split(table, config.split.test_share, config.split.folds, config.split.seed, duplicates))
