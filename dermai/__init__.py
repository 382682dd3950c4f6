"""DermAI: train, compare, promote and use skin-lesion classifiers."""

from __future__ import annotations

import importlib
import os
import warnings
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dermai.api import Model, Result, load, train

__all__ = ["NOTICE", "Model", "Result", "load", "train"]

NOTICE = "Research software, not a medical device. Do not use it to diagnose or treat anyone."

# The libraries read these as they are imported, so they are set before any other module runs.
for _name, _value in {
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",  # or its server fetches a price list
    "MLFLOW_UV_AUTO_DETECT": "false",  # or a model would require all of the checkout's lock file
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # the default takes minutes to report a server that is down
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or under `uv run` Ray uploads the whole workspace
    "RAY_USAGE_STATS_ENABLED": "0",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "1",  # TensorFlow leaves it off without AVX-512, yet it speeds up convolutions there too
}.items():
    os.environ.setdefault(_name, _value)

warnings.filterwarnings("ignore", "IProgress not found")  # in a notebook, from a progress bar that is never shown


def __getattr__(name: str) -> Any:
    """The Python API is imported on first use, so that the command line starts at once."""
    if name in __all__:
        return getattr(importlib.import_module("dermai.api"), name)
    raise AttributeError(f"module 'dermai' has no attribute {name!r}")
