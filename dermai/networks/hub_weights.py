"""Loads timm's and Transformers' safetensors files into our Keras networks."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from safetensors.numpy import load_file

from dermai.catalogue import IMAGENET, Architecture
from dermai.networks.framework import layers

Tensors = dict[str, np.ndarray]


def load_safetensors(model: Any, architecture: Architecture, path: Path) -> None:
    tensors = load_file(path)
    if architecture.is_transformer:
        _load_transformer(model, {name.removeprefix("vit."): value for name, value in tensors.items()})
    elif architecture.family == "inception":
        _load_inception(model, tensors)
    elif "blocks.0.0.conv.weight" in tensors:
        _load_by_name(model, tensors, _efficientnet_v2_name)
    else:
        _load_by_name(model, tensors, _SOURCE_NAMES[architecture.family])


def _convolution(tensors: Tensors, name: str, depthwise: bool = False) -> list[np.ndarray]:
    kernel = tensors[f"{name}.weight"].transpose((2, 3, 0, 1) if depthwise else (2, 3, 1, 0))
    return [kernel, tensors[f"{name}.bias"]] if f"{name}.bias" in tensors else [kernel]


def _affine(tensors: Tensors, name: str, layer_scale: str = "") -> list[np.ndarray]:
    """A layer scale, where there is one, folds into the weights."""
    scale = tensors.get(layer_scale, 1)
    return [tensors[f"{name}.weight"].T * scale, tensors[f"{name}.bias"] * scale]


def _batch_norm(tensors: Tensors, name: str) -> list[np.ndarray]:
    return [tensors[f"{name}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]


def _load_by_name(model: Any, tensors: Tensors, source_name: Callable[[str], str]) -> None:
    for layer in model.layers:
        if isinstance(layer, layers.Normalization):  # EfficientNet's own scaling, on pixels from 0 to 1
            mean, deviation = np.array(IMAGENET.mean) / 255, np.array(IMAGENET.deviation) / 255
            layer.set_weights([mean, deviation**2, np.array(0)])
            layer.finalize_state()
        elif isinstance(layer, layers.BatchNormalization):
            layer.set_weights(_batch_norm(tensors, source_name(layer.name)))
        elif isinstance(layer, layers.LayerNormalization):
            layer.set_weights([tensors[f"{layer.name}.{part}"] for part in ("weight", "bias")])
        elif isinstance(layer, layers.Dense):
            layer.set_weights(_affine(tensors, layer.name, layer.name.replace("mlp.fc2", "gamma")))
        elif layer.weights:
            depthwise = isinstance(layer, layers.DepthwiseConv2D)
            layer.set_weights(_convolution(tensors, source_name(layer.name), depthwise))


def _densenet_name(name: str) -> str:
    if match := re.fullmatch(r"conv(\d)_block(\d+)_(\d)_(bn|conv)", name):
        stage, block, index = map(int, match.groups()[:3])
        part = f"norm{index + 1}" if match[4] == "bn" else f"conv{index}"
        return f"features.denseblock{stage - 1}.denselayer{block}.{part}"
    if match := re.fullmatch(r"pool(\d)_(bn|conv)", name):
        return f"features.transition{int(match[1]) - 1}.{match[2].replace('bn', 'norm')}"
    return "features." + {"conv1_conv": "conv0", "conv1_bn": "norm0", "bn": "norm5"}[name]


def _efficientnet_name(name: str) -> str:
    match = re.fullmatch(r"block(\d)([a-z])_(.+)", name)
    if not match:
        return {"stem_conv": "conv_stem", "stem_bn": "bn1", "top_conv": "conv_head", "top_bn": "bn2"}[name]
    parts = {"dwconv": "conv_dw", "se_reduce": "se.conv_reduce", "se_expand": "se.conv_expand"}
    if match[1] == "1":  # the first stage has no expansion
        parts |= {"bn": "bn1", "project_conv": "conv_pw", "project_bn": "bn2"}
    else:
        parts |= {"expand_conv": "conv_pw", "expand_bn": "bn1", "bn": "bn2"}
        parts |= {"project_conv": "conv_pwl", "project_bn": "bn3"}
    return f"blocks.{int(match[1]) - 1}.{ord(match[2]) - ord('a')}.{parts[match[3]]}"


def _efficientnet_v2_name(name: str) -> str:
    """Its first three stages fuse the expansion with the spatial convolution."""
    name = _efficientnet_name(name.replace("dwconv2", "dwconv"))
    if name.startswith("blocks.0"):
        return name.replace("conv_pw", "conv").replace("bn2", "bn1")
    if name.startswith(("blocks.1", "blocks.2")):
        return re.sub("conv_pw$", "conv_exp", name).replace("bn3", "bn2")
    return name


_SOURCE_NAMES: dict[str, Callable[[str], str]] = {
    "resnet": str,
    "convnext": str,
    "densenet": _densenet_name,
    "efficientnet": _efficientnet_name,
}


def _load_inception(model: Any, tensors: Tensors) -> None:
    """Keras numbers these layers as it makes them, which is also the order of torchvision's branches."""

    def source_order(name: str) -> tuple[str, bool, bool, str]:
        block, _, branch = name.partition(".")
        return block, "pool" in branch, block.startswith("Mixed_5") and "dbl" in branch, branch

    def numbered(kind: type) -> list[Any]:
        found = [layer for layer in model.layers if isinstance(layer, kind)]
        return sorted(found, key=lambda layer: (len(layer.name), layer.name))

    units = [name.removesuffix(".conv.weight") for name in tensors if name.endswith(".conv.weight")]
    units = sorted((name for name in units if not name.startswith("AuxLogits")), key=source_order)
    pairs = zip(numbered(layers.Conv2D), numbered(layers.BatchNormalization), strict=True)
    for unit, (convolution, norm) in zip(units, pairs, strict=True):
        scale, offset, mean, variance = _batch_norm(tensors, f"{unit}.bn")
        # Keras's batch norm has no scale here, so the kernel takes it.
        convolution.set_weights([_convolution(tensors, f"{unit}.conv")[0] * scale])
        norm.set_weights([offset, mean * scale, variance])


def _load_transformer(model: Any, tensors: Tensors) -> None:
    dinov2 = "encoder.layer.0.mlp.fc1.weight" in tensors
    parts = ["norm1", "norm2", "mlp.fc1", "mlp.fc2"]
    if not dinov2:
        parts = ["layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"]
    sources = dict(zip(("norm1", "norm2", "fc1", "fc2"), parts, strict=True))

    def affine(name: str, layer_scale: str = "") -> list[np.ndarray]:
        return _affine(tensors, name, f"{layer_scale}.lambda1")

    for layer in model.layers:
        number, _, part = layer.name.partition(".")
        block = f"encoder.layer.{number}"
        if layer.name == "projection":
            values = _convolution(tensors, "embeddings.patch_embeddings.projection")
        elif layer.name == "tokens":
            values = [_positions(tensors, layer.input.shape[1])]
        elif part == "attention":
            names = (f"{block}.attention.attention.{name}" for name in ("query", "key", "value"))
            values = [value for name in names for value in affine(name)]
            values += affine(f"{block}.attention.output.dense", f"{block}.layer_scale1")
            values = [value.reshape(weight.shape) for value, weight in zip(values, layer.weights, strict=True)]
        elif part == "final":
            values = affine("layernorm")
        elif part in sources:
            values = affine(f"{block}.{sources[part]}", f"{block}.layer_scale2" if part == "fc2" else "")
        else:
            continue
        layer.set_weights(values)


def _positions(tensors: Tensors, side: int) -> np.ndarray:
    stored = tensors["embeddings.position_embeddings"][0]
    stored_side = round((len(stored) - 1) ** 0.5)
    planes = np.ascontiguousarray(stored[1:].T).reshape(-1, stored_side, stored_side)
    resized = [cv2.resize(plane, (side, side), interpolation=cv2.INTER_CUBIC).ravel() for plane in planes]
    return np.vstack([stored[:1] + tensors["embeddings.cls_token"][0], np.array(resized).T])
