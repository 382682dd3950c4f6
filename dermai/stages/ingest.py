"""Checks the source and packs its images, byte for byte, into data/raw."""

import numpy as np

from dermai.config import NAMED_SOURCES, Config
from dermai.console import notice, progress
from dermai.data.diagnoses import is_ham10000
from dermai.data.pack import write_pack
from dermai.data.sources.dataset import open_dataset
from dermai.files import require_room
from dermai.workspace.paths import RAW, THUMBNAILS, user_path


def run(config: Config) -> None:
    data = config.data
    source = data.source if data.source in NAMED_SOURCES else user_path(data.source)
    with open_dataset(source, user_path(data.labels) if data.labels else None, data.generated_lesions) as dataset:
        origin = "ham10000" if is_ham10000(dataset.table["image_id"]) else "other"
        table = dataset.table.assign(origin="generated" if source == "generated" else origin)
        require_room(dataset.size, "Packing the images")
        rows = progress("Packing", table.to_dict("records"), unit="image")
        write_pack(RAW, ((row, dataset.files[row["image_id"]].read()) for row in rows), list(table.columns))
    np.save(THUMBNAILS, dataset.thumbnails)
    notice(f"{len(table):,} images of {table['lesion_id'].nunique():,} lesions in {table['label'].nunique()} classes")
