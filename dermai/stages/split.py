"""Writes data/split.csv, and adds it to the record in data/places.csv."""

from dermai.config import Config
from dermai.console import notice
from dermai.data.diagnoses import check_class_lists
from dermai.data.pack import read_manifest
from dermai.data.placement import place_images
from dermai.data.places import no_places, read_places, with_split
from dermai.data.tables import read_table, write_table
from dermai.workspace.paths import DUPLICATES, PLACES, RAW, SPLIT


def run(config: Config) -> None:
    table = read_manifest(RAW)
    check_class_lists(sorted(table["label"].unique()), config.decision.critical, config.evaluate.malignant)
    confident = read_table(DUPLICATES).query("confident == 'True'")
    duplicates = list(zip(confident["image_a"], confident["image_b"], strict=True))
    places = read_places() if PLACES.exists() else no_places()
    placement = place_images(table, config.split, duplicates, places)
    write_table(PLACES, with_split(places, table, placement.split, config.split.folds))
    write_table(SPLIT, placement.split)
    for remark in placement.remarks:
        notice(remark)
