"""Writes altered copies of training images to data/augmented."""

from dermai.config import Config
from dermai.data.copies import COLUMNS, draw_copies, plan_copies
from dermai.data.pack import Pack, write_pack
from dermai.data.split import read_split
from dermai.training.inputs import copies_frame
from dermai.workspace.paths import AUGMENTED, RAW, SPLIT


def run(config: Config) -> None:
    settings = config.augment
    split = read_split(SPLIT)
    plan = plan_copies(split[split["part"] == "train"], settings.per_class, settings.seed)
    write_pack(AUGMENTED, draw_copies(plan, Pack(RAW), settings.size, settings.seed, copies_frame(config)), COLUMNS)
