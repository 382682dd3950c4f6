"""Moves `models:/dermai@champion`: forward through a gate, or back."""

import getpass
import json
from datetime import UTC, datetime

from mlflow import MlflowClient

from dermai import NOTICE
from dermai.config import PARAMS, load_config
from dermai.console import notice
from dermai.data.tables import read_table
from dermai.errors import InputError, Refusal
from dermai.inference.saved import DamagedModel, SavedModel
from dermai.tracking.evaluations import evaluation_tags
from dermai.tracking.gate import Say, check_against, check_floor, check_it_answers, check_not_generated
from dermai.tracking.models import add_version
from dermai.tracking.registry import (
    CHAMPION,
    CHAMPION_MODEL,
    Registered,
    aliased,
    find,
    misplaced_champions,
    registered_name,
)
from dermai.tracking.store import git_value, writing
from dermai.workspace.paths import LEADERBOARD, require_root

HISTORY = "champions"


def promote(ref: str | None, reason: str | None, new_data: bool, say: Say) -> None:
    config = load_config(require_root() / PARAMS)
    with writing() as client:
        candidate = _candidate(client, ref)
        model = candidate.model
        check_it_answers(candidate)
        champion = aliased(client, CHAMPION_MODEL, CHAMPION)
        reigning = _readable(champion)
        if champion and reigning and reigning.digest == model.digest and _answers(champion):
            _clear_misplaced(client, say)
            say(f"{model.name} is already the champion, {champion.uri}. Nothing changed.")
            return
        say(f"Candidate: {model.name}, {candidate.uri}{', trained on generated data' if model.generated else ''}")
        notice(NOTICE)
        check_floor(model, config, say)
        if champion is None:
            evidence = "first champion"
        elif reigning is None:
            evidence = "the champion could not be read; not compared"
            say(f"The champion, {champion.uri}, cannot be read, so the two were not compared.")
        else:
            evidence = check_against(candidate, champion, config, new_data, say)
        history = _history(client, champion)
        facts = {"model": model.name, "data": model.data.source, "gate": evidence}
        tags = _record("promoted", reason or evidence) | facts | evaluation_tags(client, candidate.version.run_id)
        version = add_version(client, CHAMPION_MODEL, model, candidate.model_id, candidate.version.run_id, tags)
        _move(client, [*history, version])
        _clear_misplaced(client, say)
    say(f"{model.name} is now the champion, models:/{CHAMPION_MODEL}/{version}. Next: dermai predict IMAGE")


def rollback(reason: str | None, say: Say) -> None:
    with writing() as client:
        champion = find(client, None)
        history = _history(client, champion)[:-1]
        if not history:
            raise Refusal(f"there was no champion before {champion.uri}.")
        previous = find(client, f"models:/{CHAMPION_MODEL}/{history[-1]}")
        check_it_answers(previous)
        if reigning := _readable(champion):
            check_not_generated(previous.model, reigning)
        earlier = sum(key.startswith("rolled_back") and key.endswith("_at") for key in champion.version.tags)
        event = f"rolled_back_{earlier + 1}" if earlier else "rolled_back"
        for key, value in _record(event, reason or "not given").items():
            client.set_model_version_tag(CHAMPION_MODEL, champion.version.version, key, value)
        _move(client, history)
        _clear_misplaced(client, say)
    say(f"{previous.model.name} is the champion again, {previous.uri}.")


def _candidate(client: MlflowClient, ref: str | None) -> Registered:
    """A model of the leaderboard, by default its first, in the very version that it lists.

    The leaderboard is in git, so this follows a checkout of another commit, which the store knows nothing of.
    """
    path = require_root() / LEADERBOARD
    rows = {row["model"]: row for row in read_table(path).to_dict("records")} if path.exists() else {}
    name = ref or next(iter(rows), None)
    if name is None:
        raise InputError("There is no leaderboard yet. Run `dvc repro` first.")
    digest = rows.get(name, {}).get("model_hash")
    if not digest:
        return find(client, name)
    versions = client.search_model_versions(f"name = '{registered_name(name)}'", order_by=["version_number DESC"])
    for version in versions:
        model = _readable(candidate := Registered(client, version))
        if model and model.digest == digest:
            return candidate
    raise InputError(
        f"The leaderboard's {name} is not in the MLflow store, or is damaged there. Run `dvc repro` first."
    )


def _readable(registered: Registered | None) -> SavedModel | None:
    try:
        return registered.model if registered else None
    except DamagedModel:
        return None


def _answers(registered: Registered) -> bool:
    try:
        check_it_answers(registered)
    except DamagedModel:
        return False
    return True


def _record(event: str, reason: str) -> dict[str, str]:
    who, when = git_value("config", "user.name") or getpass.getuser(), datetime.now(UTC).isoformat(timespec="seconds")
    return {f"{event}_by": who, f"{event}_at": when, f"{event}_because": reason}


def _history(client: MlflowClient, champion: Registered | None) -> list[str]:
    """The line of champions that still exist, oldest first.

    MLflow does not record an alias's moves. So one that was moved by hand to an earlier champion counts as a rollback
    to it, and one that was moved to any other version as a promotion.
    """
    existing = {str(item.version) for item in client.search_model_versions(f"name = '{CHAMPION_MODEL}'")}
    if not existing:
        return []
    recorded = json.loads(client.get_registered_model(CHAMPION_MODEL).tags.get(HISTORY, "[]"))
    history = [version for version in recorded if version in existing]
    if champion is None:
        return history
    reigning = str(champion.version.version)
    if reigning in history:
        return history[: history.index(reigning) + 1]
    return [*history, reigning]


def _clear_misplaced(client: MlflowClient, say: Say) -> None:
    for item in misplaced_champions(client):
        client.delete_registered_model_alias(item.version.name, CHAMPION)
        say(f"Removed the alias {CHAMPION} from {item.uri}: it belongs on `{CHAMPION_MODEL}` alone.")


def _move(client: MlflowClient, history: list[str]) -> None:
    client.set_registered_model_alias(CHAMPION_MODEL, CHAMPION, history[-1])
    client.set_registered_model_tag(CHAMPION_MODEL, HISTORY, json.dumps(history[-200:]))
