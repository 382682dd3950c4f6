"""A trunk as the ONNX file that is saved, checked against Keras before any time is spent on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dermai.config import Backbone
from dermai.data.clutter import cluttered_inputs
from dermai.errors import InputError
from dermai.inference.runtime import TOLERANCE, Session, relative_gap
from dermai.inference.saved import OUTPUTS, probe_input
from dermai.networks.framework import HAS_GPU, keras, ops
from dermai.networks.imported import imported_trunk
from dermai.networks.onnx_graph import to_onnx
from dermai.networks.precision import runs_in_half, runs_in_int8
from dermai.networks.quantisation import quantise
from dermai.networks.trunk import build_trunk

CALIBRATION_PICTURES = 16
INT8_TOLERANCE = 0.3  # well above rounding noise, and far below what a faulty kernel gives

Extractor = Callable[[np.ndarray], dict[str, np.ndarray]]
"""From model inputs, images x size x size x 3, to a trunk's `OUTPUTS`."""


@dataclass(frozen=True)
class ExportedTrunk:
    content: bytes
    probe_features: dict[str, np.ndarray]
    """What it gives for `probe_input`, in full precision."""
    keras_model: Any = None

    @cached_property
    def extract(self) -> Extractor:
        if HAS_GPU and self.keras_model is not None:
            return keras_extractor(self.keras_model)
        session = Session(self.content)
        return lambda images: session.run_images(OUTPUTS, images)


def frozen_trunk(settings: Backbone) -> ExportedTrunk:
    """A trunk is quantised before it sees an image, since a head must learn from the very features it will get."""
    if settings.catalogue_row.is_imported:
        trunk = _as_it_runs(imported_trunk(settings, runs_in_half(settings)), settings)
    else:
        trunk = export_trunk(build_trunk(settings), settings)
    if not runs_in_int8(settings):
        return trunk
    pictures = cluttered_inputs(settings.input_size, CALIBRATION_PICTURES)
    quantised = _as_it_runs(quantise(trunk.content, pictures), settings)
    found = quantised.extract(probe_input(settings.input_size))["pooled"]
    if not (gap := relative_gap(found, quantised.probe_features["pooled"])) <= INT8_TOLERANCE:
        raise InputError(f"{settings.architecture} is off by {gap:.0%} in int8. Give its row `int8: false`.")
    return quantised


def _as_it_runs(content: bytes, settings: Backbone) -> ExportedTrunk:
    """For a trunk that Keras has no model of."""
    return ExportedTrunk(content, Session(content, exact=True).run(OUTPUTS, input=probe_input(settings.input_size)))


def export_trunk(trunk: Any, settings: Backbone) -> ExportedTrunk:
    content = to_onnx(trunk, runs_in_half(settings))
    probe = probe_input(settings.input_size)
    expected = {name: ops.convert_to_numpy(values) for name, values in trunk(probe).items() if name in OUTPUTS}
    found = Session(content, exact=True).run(OUTPUTS, input=probe)
    gap = max(relative_gap(found[name], expected[name]) for name in OUTPUTS)
    if not gap <= TOLERANCE:
        raise InputError(f"{settings.architecture} does not convert to ONNX: its features are off by {gap:.1%}.")
    return ExportedTrunk(content, expected, trunk)


def keras_extractor(trunk: Any) -> Extractor:
    model = keras.Model(trunk.input, {key: trunk.output[key] for key in OUTPUTS})
    return lambda images: model.predict(images.astype(np.float32), batch_size=64, verbose=0)
