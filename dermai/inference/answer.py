"""What a model says about a picture, or about several pictures of one lesion."""

from dataclasses import dataclass
from typing import Any

from dermai.data.tables import ANSWER_COLUMNS

GENERATED = "This model was trained on generated pictures, so its answers say nothing about real skin."
UNFAMILIAR = "This picture is unlike the training images. Do not rely on the answer."


@dataclass(frozen=True)
class Pictures:
    """Which pictures to draw beside an answer."""

    heat: bool = False
    mask: bool = False
    previews: bool = False


NO_PICTURES = Pictures()


@dataclass(frozen=True, kw_only=True)
class Answer:
    predicted: str
    probabilities: dict[str, float]
    not_ruled_out: list[str]
    """The conformal set, likeliest first."""
    unfamiliar: bool
    unusable: str
    """Why no answer should rest on this photo, or nothing."""
    warning: str
    heat: bytes | None = None
    """A PNG of the image under its heat map."""
    mask: bytes | None = None
    """A PNG of the image's size, with the lesion in white."""
    previews: dict[str, bytes] | None = None
    """JPEG files: the `photo`, its `outline`, and the model's `input`."""

    def row(self) -> dict[str, Any]:
        """For a table, with a column for each class."""
        rest = {name: getattr(self, name) for name in ANSWER_COLUMNS}
        rest["not_ruled_out"] = "|".join(self.not_ruled_out)
        return {"predicted": self.predicted, **self.probabilities, **rest}

    def record(self) -> dict[str, Any]:
        """For JSON, with the flag ahead of the diagnosis."""
        keys = ("unfamiliar", "unusable", "warning", "predicted", "probabilities", "not_ruled_out")
        return {key: getattr(self, key) for key in keys}
