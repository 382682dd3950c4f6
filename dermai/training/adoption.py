"""Takes over the networks that version 0.2.1 trained, so that an upgrade does not train them again."""

import hashlib

from dermai.config import PARAMS, Backbone, Config, read_yaml
from dermai.files import read_json, value_digest, write_json
from dermai.training.task import Task, backbone_tasks
from dermai.training.trained import result_key
from dermai.workspace.kept import RECIPE_FILE, kept_folder
from dermai.workspace.stamps import weights_stamp

RELEASED_CODE = "0c1971627c3069734cea5ec22001b3a6add5434fa13a33449cce8b5ec7febf0b"
"""Its hash of its own training code."""
LATER_SETTINGS = {
    "revision",
    "scaling",
    "framing",
    "white_balance",
    "view_range",
    "int8",
    "name",
    "feature_noise",
    "kernel_share",
    "source_weight_power",
}


def adopt_released_results(config: Config, names: list[str]) -> None:
    """Give today's key to kept results whose own key shows that they came from the present data and settings."""
    last_run = read_yaml(PARAMS.with_name("dvc.lock"))["stages"].get("augment", {}).get("params", {})
    if last_run.get(str(PARAMS), {}).get("augment") != config.augment.model_dump():
        return
    tasks = backbone_tasks(config)
    for name in names:
        path = kept_folder(name) / RECIPE_FILE
        settings = config.backbones[name]
        is_as_released = not settings.model_dump(include=LATER_SETTINGS, exclude_defaults=True)
        if is_as_released and read_json(path) == f"{name}-{_released_key(settings, tasks[name])}":
            write_json(path, {"key": result_key(config, name, tasks[name])})


def _released_key(settings: Backbone, task: Task) -> str:
    arrays = task.labels, task.trains, task.validates, task.test_rows
    return value_digest(
        settings.model_dump(exclude=LATER_SETTINGS),
        [pack.manifest["file"].tolist() for pack in (task.raw, task.copies)],
        [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays],
        RELEASED_CODE,
        weights_stamp(settings),
    )[:16]
