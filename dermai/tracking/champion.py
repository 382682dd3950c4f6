"""Moves `models:/dermai@champion`: forward through a gate, or back."""

import getpass
import json
from collections.abc import Callable
from datetime import UTC, datetime

import pandas as pd
from mlflow import MlflowClient

from dermai import NOTICE
from dermai.config import PARAMS, Config, load_config
from dermai.console import notice
from dermai.data.diagnoses import match_classes
from dermai.data.tables import read_table
from dermai.errors import Refusal
from dermai.evaluation.bootstrap import estimate, lesion_weights
from dermai.inference.saved import SavedModel
from dermai.scores import confusion, label_metrics, rank_key
from dermai.tracking.models import add_version
from dermai.tracking.registry import (
    CHAMPION,
    CHAMPION_MODEL,
    VALIDATION_FILE,
    Registered,
    aliased,
    current_models,
    find,
)
from dermai.tracking.store import git_value, writing
from dermai.workspace.paths import require_root

HISTORY = "champions"

Say = Callable[[str], None]


def promote(ref: str | None, reason: str | None, new_data: bool, say: Say) -> None:
    config = load_config(require_root() / PARAMS)
    with writing() as client:
        candidate, champion = find(client, ref) if ref else _best(client), aliased(client, CHAMPION_MODEL, CHAMPION)
        model = candidate.model
        if champion and champion.model.digest == model.digest:
            say(f"{model.name} is already the champion, {champion.uri}. Nothing changed.")
            return
        say(f"Candidate: {model.name}, {candidate.uri}" + ", trained on generated data" * model.generated)
        notice(NOTICE)
        _check_floor(model, config, say)
        evidence = _check_against(candidate, champion, config, new_data, say) if champion else "first champion"
        history = _history(client, champion)
        tags = _record("promoted", reason or evidence) | {
            "model": model.name,
            "data": model.data.source,
            "gate": evidence,
        }
        version = add_version(client, CHAMPION_MODEL, candidate.model_id, candidate.version.run_id, tags)
        _move(client, [*history, version])
    say(f"{model.name} is now the champion, models:/{CHAMPION_MODEL}/{version}. Next: dermai predict IMAGE")


def rollback(reason: str | None, say: Say) -> None:
    with writing() as client:
        champion = find(client, None)
        history = _history(client, champion)[:-1]
        if not history:
            raise Refusal(f"there was no champion before {champion.uri}.")
        previous = find(client, f"models:/{CHAMPION_MODEL}/{history[-1]}")
        _check_not_generated(previous.model, champion.model)
        for key, value in _record("rolled_back", reason or "not given").items():
            client.set_model_version_tag(CHAMPION_MODEL, champion.version.version, key, value)
        _move(client, history)
    say(f"{previous.model.name} is the champion again, {previous.uri}.")


def _best(client: MlflowClient) -> Registered:
    """As the leaderboard ranks them: on the validation images that all share, and the simpler model on a tie."""

    def rank(item: Registered) -> tuple[float, int, str]:
        score = client.get_run(str(item.version.run_id)).data.metrics["val_balanced_accuracy"]
        return rank_key(score, len(item.model.networks), item.model.name)

    return min(current_models(client).values(), key=rank, default=None) or find(client, None)


def _check_floor(model: SavedModel, config: Config, say: Say) -> None:
    floor = config.promote.sensitivity_floor
    critical = [model.classes[index] for index in match_classes(config.decision.critical, model.classes)]
    if not critical:
        say("None of its classes is in decision.critical, so there is no floor to pass.")
    for name in critical:
        sensitivity = model.validation.get(f"sensitivity_{name}", 0)
        say(f"Validation sensitivity for {name}: {sensitivity:.3f} (floor {floor:.3f})")
        if sensitivity < floor:
            raise Refusal(f"{model.name} finds too few cases of {name}: below promote.sensitivity_floor.")


def _check_not_generated(model: SavedModel, reigning: SavedModel) -> None:
    if model.generated and not reigning.generated:
        raise Refusal(f"{model.name} was trained on generated data, and never replaces a model of real data.")


def _check_against(candidate: Registered, champion: Registered, config: Config, new_data: bool, say: Say) -> str:
    model, reigning = candidate.model, champion.model
    say(f"Champion:  {reigning.name}, {champion.uri}")
    _check_not_generated(model, reigning)
    if (model.data.data_digest, model.data.split_digest) != (reigning.data.data_digest, reigning.data.split_digest):
        if not new_data and model.generated == reigning.generated:
            raise Refusal(
                "the two come from different data or splits, so their validation scores do not compare. Score both "
                "on an outside set with `dermai evaluate`, and pass --new-data if the candidate should take over."
            )
        say("They come from different data or splits, and were not compared.")
        return "different data or split; not compared"

    ours, theirs = (read_table(item.folder / VALIDATION_FILE) for item in (candidate, champion))
    shared = ours.merge(theirs[["image_id", "predicted"]], on="image_id", suffixes=("", "_champion"))
    weights, classes = lesion_weights(shared["group"].to_numpy(), config.evaluate.resamples), pd.Index(model.classes)
    labels = classes.get_indexer(shared["label"])
    new, old = (
        label_metrics(confusion(labels, classes.get_indexer(shared[column]), len(classes), weights))
        for column in ("predicted", "predicted_champion")
    )
    say(f"On {len(shared):,} validation images that neither trained on:")
    say(f"{'':<19}{'candidate':>10}{'champion':>10}   difference (95% interval)")
    for metric in ("balanced_accuracy", "accuracy"):
        gain = "{value:+.3f} ({low:+.3f} to {high:+.3f})".format(**estimate(new[metric] - old[metric]))
        say(f"{metric:<19}{new[metric][0]:>10.3f}{old[metric][0]:>10.3f}   {gain}")
    difference = new["balanced_accuracy"][0] - old["balanced_accuracy"][0]
    if difference < -config.promote.margin - 1e-9:
        raise Refusal(
            f"{model.name}'s balanced accuracy is {-difference:.2g} below the champion's, "
            f"and promote.margin allows {config.promote.margin:g}."
        )
    return f"validation balanced accuracy {difference:+.4f} against {champion.uri}"


def _record(event: str, reason: str) -> dict[str, str]:
    who, when = git_value("config", "user.name") or getpass.getuser(), datetime.now(UTC).isoformat(timespec="seconds")
    return {f"{event}_by": who, f"{event}_at": when, f"{event}_because": reason}


def _history(client: MlflowClient, champion: Registered | None) -> list[str]:
    """Champions that still exist, oldest first. One that was set in the MLflow UI comes last."""
    if champion is None:
        return []
    existing = {str(item.version) for item in client.search_model_versions(f"name = '{CHAMPION_MODEL}'")}
    recorded = json.loads(client.get_registered_model(CHAMPION_MODEL).tags.get(HISTORY, "[]"))
    history, reigning = [version for version in recorded if version in existing], str(champion.version.version)
    return history if history[-1:] == [reigning] else [*history, reigning]


def _move(client: MlflowClient, history: list[str]) -> None:
    client.set_registered_model_alias(CHAMPION_MODEL, CHAMPION, history[-1])
    client.set_registered_model_tag(CHAMPION_MODEL, HISTORY, json.dumps(history[-200:]))
