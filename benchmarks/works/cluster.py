"""What training through Ray costs."""

from collections.abc import Iterator

from benchmarks.inputs import Inputs
from benchmarks.measure import Row, run
from benchmarks.ray_nodes import two_nodes
from benchmarks.works.scale import BACKBONE


def cluster(inputs: Inputs) -> Iterator[Row]:
    recipe = BACKBONE | {"mode": "finetune", "heads": ["tl"], "epochs": 1, "batch_size": 32, "folds": 2}

    def train(where: str, address: str | None) -> Row:
        folder = inputs.workspace("cluster", {"resnet18": recipe}, cluster={"address": address})
        run("dvc", "repro", "augment", folder=folder)
        result = run("dvc", "repro", "--single-item", "train@resnet18", folder=folder).timed()
        return Row(f"Two short fine-tuning jobs, {where}", "s", {"DermAI": result})

    yield train("one process", None)
    with two_nodes() as (address, _):
        yield train("two Ray nodes of one core", address)
