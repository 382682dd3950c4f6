"""Checks the source and packs its images, byte for byte, into data/raw."""

import numpy as np

from dermai.config import Config
from dermai.console import notice, progress
from dermai.data.diagnoses import warn_if_none_is_critical
from dermai.data.pack import write_pack
from dermai.data.seen import stored_thumbnail
from dermai.data.sources.dataset import open_dataset
from dermai.data.sources.exclusions import counting_exclusions
from dermai.files import require_room, write_json
from dermai.workspace.paths import EXCLUSIONS, RAW, THUMBNAILS, user_path


def run(config: Config) -> None:
    sources = [source.with_paths(user_path) for source in config.data.sources]
    with counting_exclusions() as exclusions, open_dataset(sources, config.data.generated_lesions) as dataset:
        table = dataset.table
        require_room(dataset.size, "Packing the images")
        rows = progress("Packing", table.to_dict("records"), unit="image")
        images = ((row, dataset.files[row["image_id"]].read()) for row in rows)
        write_pack(RAW, images, list(table.columns), dataset.masks)
    write_json(EXCLUSIONS, dict(exclusions))
    np.save(THUMBNAILS, [stored_thumbnail(thumbnail) for thumbnail in dataset.thumbnails])
    classes = sorted(table["label"].unique())
    notice(f"{len(table):,} images of {table['lesion_id'].nunique():,} lesions in {len(classes)} classes")
    warn_if_none_is_critical(classes, config.decision.critical)
