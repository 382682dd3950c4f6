"""The HTTP API's replies. Their descriptions make up its documentation."""

import base64
from typing import Any

from pydantic import BaseModel, Field

from dermai import NOTICE
from dermai.data.diagnoses import full_name, malignancy, match_classes
from dermai.inference.answer import Answer
from dermai.inference.predictor import Predictor


class Evaluation(BaseModel):
    source: str
    images: int
    verdict: str
    reason: str


class About(BaseModel):
    model: str = Field(description="The name of the model that answers.")
    version: str = Field(description="Its registered version.")
    evaluations: list[Evaluation] = Field(
        description="Its results on outside data: source, images, verdict and reason."
    )


class Health(About):
    status: str = Field(description="ok, or degraded if there is a problem.")
    problem: str = Field(description="Why the champion cannot be loaded, or why the last prediction failed; or empty.")


class ModelFacts(About):
    names: dict[str, str] = Field(description="Each class's full name, by its code.")
    malignant: list[str] = Field(description="The classes that are known to be malignant.")
    generated: bool = Field(description="It was trained on generated pictures.")
    training_images: dict[str, int] = Field(description="By source. Of an adapted model, the local images.")
    parent: str | None = Field(description="The model that it was adapted from.")
    sensitivity: dict[str, float] = Field(description="Of each critical class, on validation.")
    specificity: dict[str, float] = Field(description="The same, where the model records it.")


class Prediction(About):
    file: str = Field(description="The upload's name. Of a joint answer, the names joined by commas.")
    unfamiliar: bool = Field(description="The picture is unlike the training images. Show this before the rest.")
    unusable: str = Field(description="Why no answer should rest on this photo, or empty.")
    warning: str = Field(description="Text to show with the answer, or empty.")
    predicted: str = Field(description="The class under the model's decision rule. It need not be the likeliest.")
    probabilities: dict[str, float] = Field(description="By class, calibrated to the training data's class mix.")
    malignancy: float | None = Field(description="The summed probability of the malignant classes, if there are any.")
    not_ruled_out: list[str] = Field(description="The conformal set, likeliest first.")
    names: dict[str, str] = Field(description="Each class's full name, by its code.")
    malignant: list[str] = Field(description="The classes that are known to be malignant.")
    heatmap: str | None = Field(description="A PNG as a data URL, if explain=true.")
    mask: str | None = Field(description="The lesion's mask, as a PNG data URL, if mask=true.")
    previews: dict[str, str] | None = Field(description="JPEG data URLs of photo, outline and input, if previews=true.")
    notice: str = Field(NOTICE, description="The limit of this software's use.")


class Failure(BaseModel):
    """Stands for a file that got no answer, among several."""

    file: str
    status: int
    detail: str


def about(predictor: Predictor) -> dict[str, Any]:
    return {"model": predictor.model.name, "version": predictor.version, "evaluations": predictor.stored.evaluations}


def model_facts(predictor: Predictor) -> ModelFacts:
    model = predictor.model
    critical = [model.classes[index] for index in match_classes(model.settings.get("critical", []), model.classes)]

    def of_critical(score: str) -> dict[str, float]:
        return {name: model.validation[key] for name in critical if (key := f"{score}_{name}") in model.validation}

    unnamed_source = "its own data" if model.data.source == "other" else model.data.source
    return ModelFacts(
        **about(predictor),
        **_classes(predictor),
        generated=model.generated,
        training_images=model.data.sources or {unnamed_source: sum(model.data.images.values())},
        parent=model.parent.name if model.parent else None,
        sensitivity=of_critical("sensitivity"),
        specificity=of_critical("specificity"),
    )


def prediction(predictor: Predictor, file: str, answer: Answer) -> Prediction:
    classes = _classes(predictor)
    malignant = [answer.probabilities[name] for name in classes["malignant"]]
    previews = {name: _data_url("jpeg", jpeg) for name, jpeg in (answer.previews or {}).items()}
    return Prediction(
        **answer.record(),
        **about(predictor),
        **classes,
        file=file,
        malignancy=sum(malignant) if malignant else None,
        heatmap=_data_url("png", answer.heat) if answer.heat else None,
        mask=_data_url("png", answer.mask) if answer.mask else None,
        previews=previews or None,
    )


def _classes(predictor: Predictor) -> dict[str, Any]:
    return {
        "names": {name: full_name(name) for name in predictor.classes},
        "malignant": [name for name in predictor.classes if malignancy(name) == "malignant"],
    }


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
