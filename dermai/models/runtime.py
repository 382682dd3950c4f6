"""Runs saved networks with ONNX Runtime, so that predicting never imports TensorFlow."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from dermai.data.images import map_images
from dermai.errors import InputError
from dermai.models.saved import Locator, Network, probe_input

BATCH = 4  # larger batches fall out of the processor's cache and run slower
TOLERANCE = 0.02


class Session:
    def __init__(self, model: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a batch a core keeps the cores busier than one shared batch
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self.inputs = [item.name for item in self._session.get_inputs()]
        self.outputs = [item.name for item in self._session.get_outputs()]

    def run(self, outputs: Sequence[str], **inputs: np.ndarray) -> dict[str, np.ndarray]:
        feed = {name: np.asarray(inputs[name], np.float32) for name in self.inputs}
        return dict(zip(outputs, self._session.run(list(outputs), feed), strict=True))

    def run_images(self, outputs: Sequence[str], images: np.ndarray) -> dict[str, np.ndarray]:
        """Run a trunk on any number of model inputs, on every core."""
        batches = (images[start : start + BATCH] for start in range(0, len(images), BATCH))
        results = list(map_images(lambda batch: self.run(outputs, input=batch), batches))
        return {name: np.concatenate([result[name] for result in results]) for name in outputs}


def check_against_keras(network: Network, locate: Locator) -> float:
    """The largest gap between the ONNX files' logits and those Keras gave, relative to the largest logit."""
    gaps = []
    for part in network.parts:
        trunk, head = Session(locate(part.trunk)), Session(locate(part.head))
        logits = head.run(["logits"], **trunk.run(head.inputs, input=probe_input(network.input_size)))["logits"][0]
        gaps.append(float(np.abs(logits - part.keras_logits).max() / max(np.abs(part.keras_logits).max(), 1)))
        if not gaps[-1] <= TOLERANCE:
            raise InputError(f"{part.trunk} and {part.head} do not compute what Keras did (off by {gaps[-1]:.1%}).")
    return max(gaps)
