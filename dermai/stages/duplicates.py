"""Lists photos that look like one lesion but have different lesion ids."""

import pandas as pd

from dermai.config import Config
from dermai.data.duplicates import COLUMNS, find_duplicates
from dermai.data.pack import Pack
from dermai.data.tables import write_table
from dermai.workspace.paths import DUPLICATES, RAW


def run(config: Config) -> None:
    write_table(
        DUPLICATES, find_duplicates(Pack(RAW)) if config.split.find_duplicates else pd.DataFrame(columns=COLUMNS)
    )
