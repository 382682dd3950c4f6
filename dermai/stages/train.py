"""Trains one backbone's networks on every fold, and stores them with their held-out logits."""

from dermai.config import Config
from dermai.console import notice
from dermai.files import write_json
from dermai.tracking.live import LiveCurves
from dermai.training.cluster import run_on_cluster
from dermai.training.estimate import announce
from dermai.training.jobs import discard, plan
from dermai.training.parents import check_parent_never_learned_held_out
from dermai.training.task import backbone_tasks
from dermai.training.timing import timed
from dermai.training.trained import holds_results, result_key, write_trained
from dermai.workspace.kept import RECIPE_FILE, kept_folder, link_files
from dermai.workspace.paths import TRAINED


def run(config: Config, name: str) -> None:
    tasks = backbone_tasks(config)
    keys = {key: result_key(config, key, task) for key, task in tasks.items()}

    def is_kept(key: str) -> bool:
        return holds_results(kept_folder(key), keys[key], config.backbones[key])

    def is_trained(key: str) -> bool:
        return holds_results(TRAINED / key, keys[key], config.backbones[key]) or is_kept(key)

    if is_kept(name):
        link_files(kept_folder(name), TRAINED / name)
        notice(f"{name} is not trained again: nothing that shapes its results has changed.")
        return

    check_parent_never_learned_held_out(name, config.backbones[name], tasks[name])
    jobs = {
        key: plan(key, row, tasks[key]) for key, row in config.backbones.items() if key == name or not is_trained(key)
    }
    waiting = [job for planned in jobs.values() for job in planned if not job.done]
    announce(waiting, tasks[name], on_cluster=bool(config.cluster.address))
    if config.cluster.address and waiting:  # DVC runs one stage at a time, so the first one sends the jobs of all
        every_fold = max(tasks.values(), key=lambda task: task.trains.shape[1])
        run_on_cluster(config.cluster.address, waiting, every_fold)

    from dermai.training.runner import train  # only a backbone that trains pays for importing Keras

    with timed(name):
        results = train(name, config.backbones[name], tasks[name], LiveCurves())
    for head, fitted in results.items():
        write_trained(TRAINED / name, head, config.backbones[name], tasks[name], fitted)
    write_json(TRAINED / name / RECIPE_FILE, {"key": keys[name]})
    discard(jobs[name])
