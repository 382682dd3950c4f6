"""Finds the file behind a backbone's `weights` setting."""

from pathlib import Path

from dermai.errors import InputError
from dermai.models.backbones import ARCHITECTURES
from dermai.workspace import user_path

NAMED_SOURCES = ("random", "keras", "hub")


def weights_file(architecture: str, weights: str) -> Path | None:
    """None for random weights and for Keras's, which Keras fetches itself."""
    if weights == "hub":
        return _download(str(ARCHITECTURES[architecture].hub))
    if weights in NAMED_SOURCES:
        return None
    path = user_path(weights)
    if not path.is_file():
        raise InputError(f"{architecture}: there is no weights file {path}. Mend `weights` in params.yaml.")
    return path


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, "model.safetensors")
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, "model.safetensors"))
    except Exception as error:
        raise InputError(
            f"Could not download {repository} from Hugging Face ({error}). "
            "Fetch its model.safetensors another way and give the path as `weights` in params.yaml."
        ) from error
