"""Finds the file behind a backbone's `weights` setting."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from dermai.config import Backbone
from dermai.errors import InputError
from dermai.workspace.paths import user_cache
from dermai.workspace.stamps import local_weights

HUB_FILE = "model.safetensors"


def weights_file(settings: Backbone) -> Path | None:
    """None for random weights, and for those that Keras or timm fetch themselves."""
    hub = settings.catalogue_row.hub
    if settings.weights == "hub" and hub:
        return _download(hub.repository, settings.revision or hub.revision)
    return local_weights(settings)


def _download(repository: str, revision: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, HUB_FILE, revision=revision)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, HUB_FILE, revision=revision))
    except Exception as error:
        raise InputError(
            f"Could not download {repository} from Hugging Face ({error}). "
            f"Fetch its {HUB_FILE} another way and give the path as `weights` in params.yaml."
        ) from error


def with_kerass_download(build: Callable[[str], Any]) -> Any:
    """Build an application with the weights that Keras fetches, one process at a time.

    Keras writes straight to the file's final name, and trusts whatever it finds there. So a file that a killed
    download left is removed first, and fetched again.
    """
    import h5py

    folder = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser() / "models"
    with FileLock(user_cache("locks") / "keras"):
        for path in folder.glob("*.h5"):
            try:
                h5py.File(path).close()
            except OSError as error:
                if "truncated file" in str(error) or not path.stat().st_size:
                    path.unlink()
        return build("imagenet")
