"""Writes stamps/, whose files dvc.yaml lists as the stages' dependencies."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from dermai.config import Config
from dermai.console import notice
from dermai.errors import InputError
from dermai.files import read_json, value_digest, write_json
from dermai.workspace.paths import PACKAGE, REPORTS, STAMPS, STUDIES
from dermai.workspace.stamps import code_stamp, content_stamp, recipe_stamp

# The sections of params.yaml that each stage reads. DVC watches the file, but not the defaults of keys that it lacks.
STAGE_SETTINGS: dict[str, Any] = {
    "ingest": {"data"},
    "duplicates": {"split": {"find_duplicates"}},
    "split": {"split"},
    "augment": {"augment"},
    "calibrate": {"decision"},
    "ensemble": {"decision", "tune"},
    "tune": {"decision", "tune"},
    "evaluate": {"evaluate"},
    "report": {"studies"},
    **{stage: {"studies": {stage}} for stage in STUDIES.values()},
}


def write_stamps(config: Config, source_stamp: Callable[[], str], weights_stamp: Callable[[str], str]) -> None:
    """`weights_stamp` is asked for each backbone, by its name."""
    templates = PACKAGE / "report/templates"
    for stage, sections in STAGE_SETTINGS.items():
        parts: list[Any] = [code_stamp(f"stages.{stage}.run"), config.model_dump(include=sections)]
        if stage == "augment":
            parts.append(config.copies_follow_lesion)
        if stage == "report":
            parts.append(content_stamp(sorted(templates.iterdir()), templates))
        write_json(STAMPS / "code" / stage, value_digest(parts))
    # The code that trains is in each backbone's own stamp, since a frozen one does not depend on fine-tuning.
    write_json(STAMPS / "code/train", code_stamp("training.trained.write_trained"))
    places = [text for source in config.data.sources for text in (source.source, source.labels)]
    _stamp_files(STAMPS / "source", places, source_stamp)
    for name, backbone in config.backbones.items():
        path = STAMPS / "weights" / name
        _stamp_files(path, backbone.weights, partial(weights_stamp, name), recipe=recipe_stamp(backbone))
    results = [REPORTS / f"{study}{suffix}" for study in STUDIES.values() for suffix in (".csv", ".json")]
    write_json(STAMPS / "studies", content_stamp(results, REPORTS))


def _stamp_files(path: Path, setting: object, compute: Callable[[], str], **more: str) -> None:
    """A clone has the results but perhaps not the user's files, and then their recorded stamp stands."""
    try:
        content = compute()
    except InputError as error:
        recorded = {}
        with suppress(OSError, ValueError):
            recorded = read_json(path)
        if not isinstance(recorded, dict) or recorded.get("setting") != setting:
            raise
        notice(f"{error} Going on with the results that came from it.")
        content = recorded["content"]
    write_json(path, {"setting": setting, "content": content} | more)
