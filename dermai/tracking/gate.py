"""The checks that a model passes to become the champion."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from dermai.config import Config
from dermai.data.diagnoses import match_classes
from dermai.data.tables import read_table
from dermai.errors import Refusal
from dermai.evaluation.bootstrap import estimate, lesion_weights
from dermai.inference.predictor import Predictor, StoredModel
from dermai.inference.saved import DamagedModel, SavedModel, probe_input
from dermai.scores import confusion, label_metrics
from dermai.tracking.registry import VALIDATION_FILE, Registered, with_members
from dermai.workspace.paths import LEADERBOARD, SPLIT, require_root

MIN_SHARED_IMAGES = 30
MIN_AGREEMENT = 0.8

Say = Callable[[str], None]


def check_it_answers(candidate: Registered) -> None:
    """Load the model from the store and try it, so that damage shows now and not when it serves."""
    predictor = Predictor(StoredModel(candidate.model, with_members(candidate.folder, candidate.client), candidate.uri))
    predictor.locate(candidate.model.data.seen)
    answer = predictor.answer(probe_input(224)[0].astype(np.uint8))
    if not np.isfinite(list(answer.probabilities.values())).all():
        raise DamagedModel(f"{candidate.uri} gives no probabilities.")


def check_floor(model: SavedModel, config: Config, say: Say) -> None:
    floor = config.promote.sensitivity_floor
    critical = [model.classes[index] for index in match_classes(config.decision.critical, model.classes)]
    if not critical:
        say("None of its classes is in decision.critical, so there is no floor to pass.")
    for name in critical:
        sensitivity = model.validation.get(f"sensitivity_{name}", 0)
        say(f"Validation sensitivity for {name}: {sensitivity:.3f} (floor {floor:.3f})")
        if sensitivity < floor:
            raise Refusal(f"{model.name} finds too few cases of {name}: below promote.sensitivity_floor.")


def check_not_generated(model: SavedModel, reigning: SavedModel) -> None:
    if model.generated and not reigning.generated:
        raise Refusal(f"{model.name} was trained on generated data, and never replaces a model of real data.")


def check_against(candidate: Registered, champion: Registered, config: Config, new_data: bool, say: Say) -> str:
    """Returns the evidence, for the record."""
    model = candidate.model
    reigning = champion.model
    say(f"Champion:  {reigning.name}, {champion.uri}")
    check_not_generated(model, reigning)
    is_same_data = (model.data.data_digest, model.data.split_digest) == (
        reigning.data.data_digest,
        reigning.data.split_digest,
    )
    if model.generated != reigning.generated or (new_data and not is_same_data):
        say("They come from different data or splits, and were not compared.")
        return "different data or split; not compared"

    shared = _held_out_by_both(candidate, champion)
    if not is_same_data and (len(shared) < MIN_SHARED_IMAGES or shared["label"].nunique() < 2):
        raise Refusal(
            f"the two come from different data or splits, and both held out only {len(shared)} validation images. "
            "Score both with `dermai evaluate`, and pass --new-data if the candidate should take over."
        )
    classes = pd.Index(sorted({*model.classes, *reigning.classes, *shared["label"]}))
    labels = classes.get_indexer(shared["label"])
    weights = lesion_weights(shared["group"].to_numpy(), config.evaluate.resamples)
    new, old = (
        label_metrics(confusion(labels, classes.get_indexer(shared[column]), len(classes), weights))
        for column in ("predicted", "predicted_champion")
    )
    say(f"On {len(shared):,} validation images that both held out, with today's labels:")
    say(f"{'':<19}{'candidate':>10}{'champion':>10}   difference (95% interval)")
    for metric in ("balanced_accuracy", "accuracy"):
        gain = "{value:+.3f} ({low:+.3f} to {high:+.3f})".format(**estimate(new[metric] - old[metric]))
        say(f"{metric:<19}{new[metric][0]:>10.3f}{old[metric][0]:>10.3f}   {gain}")
    difference = new["balanced_accuracy"][0] - old["balanced_accuracy"][0]
    evidence = f"validation balanced accuracy {difference:+.4f} against {champion.uri}, on {len(shared)} images"
    if difference >= -config.promote.margin - 1e-9:
        return evidence
    if _ranks_higher(model, reigning):
        say("The candidate is within noise of the best balanced accuracy, and ranks above the champion.")
        return f"{evidence}; ranked higher"
    raise Refusal(
        f"{model.name}'s balanced accuracy is {-difference:.2g} below the champion's, "
        f"and promote.margin allows {config.promote.margin:g}."
    )


def _ranks_higher(model: SavedModel, reigning: SavedModel) -> bool:
    """Whether the leaderboard lists these very versions, in this order."""
    path = require_root() / LEADERBOARD
    digests = list(read_table(path).get("model_hash", [])) if path.exists() else []
    return [digest for digest in digests if digest in (model.digest, reigning.digest)] == [
        model.digest,
        reigning.digest,
    ]


def _held_out_by_both(candidate: Registered, champion: Registered) -> pd.DataFrame:
    """The two models' out-of-fold labels side by side, with the true labels as the workspace has them today."""
    ours, theirs = (read_table(item.folder / VALIDATION_FILE) for item in (candidate, champion))
    parent = candidate.model.parent
    if parent and parent.model_dump() == champion.model.model_dump():
        return ours.rename(columns={"predicted_parent": "predicted_champion"})  # the parent never saw the local images
    key = "pixel_hash" if "pixel_hash" in ours and "pixel_hash" in theirs else "image_id"  # format 1 kept no hashes
    shared = ours.merge(theirs.drop_duplicates(key), on=key, suffixes=("", "_champion"))
    if (shared["label"] == shared["label_champion"]).mean() < MIN_AGREEMENT:
        return shared[:0]  # the names recur by chance, or the classes have changed
    if (path := require_root() / SPLIT).exists():
        today = read_table(path).set_index("image_id")["label"]
        shared["label"] = shared["image_id"].map(today).fillna(shared["label"])
    return shared
