"""Writes a timm model as an ONNX trunk. It runs as a process of its own, since PyTorch and TensorFlow can crash in one.

The file takes RGB from 0 to 255, channels first. It gives up to four feature maps, and last timm's own pooled features.
"""

import inspect
import sys
import warnings
from typing import Any

import numpy as np
import timm
import torch

from dermai.catalogue import TIMM_PREFIX
from dermai.config import Backbone
from dermai.inference.saved import probe_input
from dermai.workspace.stamps import local_weights

MAPS = 4


def create_model(settings: Backbone) -> Any:
    name = settings.architecture.removeprefix(TIMM_PREFIX)
    options: dict[str, Any] = {"pretrained": settings.weights != "random", "num_classes": 0, "exportable": True}
    if path := local_weights(settings):
        options["pretrained_cfg_overlay"] = {"file": str(path)}
    elif settings.revision:
        options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{settings.architecture}@{settings.revision}"}
    torch.manual_seed(settings.seed)
    try:
        return timm.create_model(name, img_size=settings.input_size, **options).eval()
    except TypeError:  # a convolutional network takes any size, and no such argument
        return timm.create_model(name, **options).eval()


class Trunk(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.mean = 255 * torch.tensor(model.pretrained_cfg["mean"]).reshape(-1, 1, 1)
        self.deviation = 255 * torch.tensor(model.pretrained_cfg["std"]).reshape(-1, 1, 1)

    def forward(self, pixels: Any) -> list[Any]:
        scaled = (pixels - self.mean) / self.deviation
        if not hasattr(self.model, "forward_intermediates"):
            last = self.model.forward_features(scaled)
            is_map = last.ndim == 4 and last.shape[2] == last.shape[3]
            return [last, self.model.forward_head(last)] if is_map else [self.model.forward_head(last)]
        options = {"norm": True} if "norm" in inspect.signature(self.model.forward_intermediates).parameters else {}
        last, maps = self.model.forward_intermediates(scaled, **options)
        # The ends of four equal runs of blocks, or the last four stages.
        step = max(1, len(maps) // MAPS)
        return [*maps[::-step][:MAPS][::-1], self.model.forward_head(last)]


def export(settings: Backbone, path: str) -> None:
    """Beside the file, it leaves timm's own features of the probe image to check it against."""
    trunk = Trunk(create_model(settings)).eval()
    probe = torch.from_numpy(probe_input(settings.input_size)).permute(0, 3, 1, 2).contiguous()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        np.save(f"{path}.npy", trunk.model((probe - trunk.mean) / trunk.deviation).numpy())
        torch.onnx.export(trunk, (probe,), path, opset_version=18, dynamo=False)


if __name__ == "__main__":
    export(Backbone.model_validate_json(sys.argv[1]), sys.argv[2])
