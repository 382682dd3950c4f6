"""Runs saved networks with OpenVINO, so that predicting never imports TensorFlow."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

from dermai.errors import InputError
from dermai.inference.saved import HALF_MARK, INT8_MARK, OUTPUTS, Locator, Network, probe_input
from dermai.parallel import CORES, WORKERS, map_images

# OpenVINO's model converter reports each import to its makers, and OpenVINO does without it if it cannot be imported.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
import openvino  # noqa: E402

TOLERANCE = 0.02
_CORE = openvino.Core()
# These variables hold OpenVINO to an older set of instructions, which its list of capabilities does not show.
_IS_CAPPED = any(os.environ.get(f"{name}_MAX_CPU_ISA", "ALL").upper() != "ALL" for name in ("ONEDNN", "DNNL"))
HAS_BFLOAT16 = (
    "BF16" in _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    and not _IS_CAPPED
    and os.environ.get("DERMAI_BFLOAT16") != "0"
)
HAS_VNNI = bool(__cpu_features__.get("AVX512VNNI")) and not _IS_CAPPED
# An image on each core keeps the cores busier than a shared batch.
_THREADS = {"NUM_STREAMS": WORKERS, "INFERENCE_NUM_THREADS": CORES, "ENABLE_CPU_PINNING": False}


def _warm_up() -> None:
    """OpenVINO's bindings fill their tables in the first inference, and deadlock if two threads do that at once."""
    value = openvino.opset13.parameter([1], np.float32)
    compiled = _CORE.compile_model(openvino.Model([openvino.opset13.relu(value)], [value]), "CPU", _THREADS)
    compiled.create_infer_request().infer([np.zeros(1, np.float32)])


_warm_up()


class Session:
    """Safe to share between threads. A file marked for bfloat16 or int8 runs in it where it can, unless `exact`."""

    def __init__(self, model: Path | bytes, exact: bool = False) -> None:
        content = model.read_bytes() if isinstance(model, Path) else model
        self._lock = Lock()
        self._open(content, exact)
        if self._model.has_rt_info(["framework", INT8_MARK]) and (exact or not HAS_VNNI or not self._is_all_integer()):
            from dermai.inference.dequantisation import dequantise  # ONNX is slow to import

            self._open(dequantise(content), exact)

    def _open(self, content: bytes, exact: bool) -> None:
        self._model = _CORE.read_model(content)
        self.half = HAS_BFLOAT16 and not exact and self._model.has_rt_info(["framework", HALF_MARK])
        self.inputs = [item.any_name for item in self._model.inputs]
        self._ends = {item.node.friendly_name.split("/")[0]: item for item in self._model.outputs}
        self.outputs = list(self._ends)
        if self.inputs == ["input"]:  # a trunk is faster in a fixed shape
            self._model.reshape([1, *list(self._model.input().partial_shape)[1:]])
        self._compiled: dict[tuple[str, ...], tuple[Any, list[Any]]] = {}

    def _is_all_integer(self) -> bool:
        """Where OpenVINO turns 8-bit weights back into floats itself, one compilation in a hundred gets them wrong."""
        compiled, _ = self.compile(OUTPUTS)
        steps = (step.get_rt_info() for step in compiled.get_runtime_model().get_ops())
        return not any(step["layerType"] == "Convert" and step["runtimePrecision"] == "i8" for step in steps)

    def compile(self, outputs: Sequence[str]) -> tuple[Any, list[Any]]:
        """The network that gives these outputs, and its requests that no thread is using."""
        with self._lock:
            if (key := tuple(outputs)) not in self._compiled:
                part = openvino.Model([self._ends[name].node for name in key], self._model.get_parameters())
                options = _THREADS | {"INFERENCE_PRECISION_HINT": "bf16" if self.half else "f32"}
                self._compiled[key] = _CORE.compile_model(part, "CPU", options), []
            return self._compiled[key]

    def run(self, outputs: Sequence[str], **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """A trunk takes one image at a time."""
        compiled, idle = self.compile(outputs)
        try:
            request = idle.pop()
        except IndexError:
            request = compiled.create_infer_request()
        values = request.infer([np.asarray(inputs[name], np.float32) for name in self.inputs]).to_tuple()
        idle.append(request)
        return dict(zip(outputs, values, strict=True))

    def run_images(self, outputs: Sequence[str], images: np.ndarray) -> dict[str, np.ndarray]:
        """Run a trunk on any number of model inputs, on every core."""
        results = list(map_images(lambda image: self.run(outputs, input=image[None]), images))
        return {name: np.concatenate([result[name] for result in results]) for name in outputs}


def relative_gap(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1))


def check_against_keras(network: Network, locate: Locator) -> float:
    """The largest gap between the ONNX files' logits and those that training gave, relative to the largest logit."""
    gaps = []
    for part in network.parts:
        trunk = Session(locate(part.trunk), exact=True)
        head = Session(locate(part.head))
        features = trunk.run(head.inputs, input=probe_input(network.input_size))
        gap = relative_gap(head.run(["logits"], **features)["logits"][0], np.array(part.keras_logits))
        if not gap <= TOLERANCE:
            raise InputError(f"{part.trunk} and {part.head} do not compute what Keras did (off by {gap:.1%}).")
        gaps.append(gap)
    return max(gaps)
