"""Says at `dermai init` what training will make of the labels. It opens no image, so it takes a moment."""

from contextlib import ExitStack
from pathlib import Path

from dermai.config import NAMED_SOURCES, Config
from dermai.console import notice
from dermai.data.diagnoses import warn_if_none_is_critical
from dermai.data.sources.reading import read_labels
from dermai.errors import InputError, some_of


def preview_labels(config: Config, workspace: Path) -> None:
    sources = [source.with_paths(lambda text: workspace / Path(text).expanduser()) for source in config.data.sources]
    if any(source.source in NAMED_SOURCES for source in sources):  # it would have to be downloaded or drawn
        return
    try:
        with ExitStack() as stack:
            labelled = read_labels(sources, stack)
    except InputError as error:
        notice(f"`dvc repro` will stop until this is mended. {error}")
        return
    notice(f"{len(labelled.rows):,} labelled images, in the classes {some_of(labelled.classes, 20)}.")
    warn_if_none_is_critical(labelled.classes, config.decision.critical)
