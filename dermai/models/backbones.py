"""The table of backbones. A new one is one row."""

from dataclasses import dataclass
from typing import Literal

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Scaling:
    """What a set of weights expects: (pixel - mean) / deviation, on pixels from 0 to 255."""

    mean: Triple
    deviation: Triple
    bgr: bool = False


IMAGENET = Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
SYMMETRIC = Scaling((127.5, 127.5, 127.5), (127.5, 127.5, 127.5))
CAFFE = Scaling((123.68, 116.779, 103.939), (1, 1, 1), bgr=True)
BUILT_IN = Scaling((0, 0, 0), (1, 1, 1))  # Keras's EfficientNets hold their own scaling layers


@dataclass(frozen=True)
class Architecture:
    family: Literal["application", "densenet", "efficientnet", "inception", "resnet", "vit", "dinov2"]
    scaling: Scaling
    taps: tuple[str, ...]
    """Layers whose outputs are the features, shallow to deep; `output` is the last layer.

    Attention looks at the last but one.
    """
    application: str | None = None
    """Its name in `keras.applications`, which also means that Keras has ImageNet weights for it."""
    hub: str | None = None
    """The Hugging Face repository of its weights."""
    licence: str = "Apache-2.0"
    blocks: tuple[int, ...] = ()
    width: int = 0
    """A transformer's channels, or by how much a ResNet's blocks expand."""
    patch: int = 1
    min_size: int = 32


def _densenet(depth: int) -> Architecture:
    taps = ("pool2_relu", "pool3_relu", "pool4_relu", "relu")
    hub = f"timm/densenet{depth}.tv_in1k"
    return Architecture("densenet", IMAGENET, taps, f"DenseNet{depth}", hub, "BSD-3-Clause")


def _efficientnet(number: int) -> Architecture:
    taps = (*(f"block{stage}a_expand_activation" for stage in (3, 4, 6)), "top_activation")
    hub = f"timm/tf_efficientnet_b{number}.ns_jft_in1k"
    return Architecture("efficientnet", BUILT_IN, taps, f"EfficientNetB{number}", hub)


def _resnet(depth: int, blocks: tuple[int, ...], expansion: int) -> Architecture:
    taps = ("layer1", "layer2", "layer3", "layer4")
    hub = f"timm/resnet{depth}.a1_in1k"
    return Architecture("resnet", IMAGENET, taps, hub=hub, blocks=blocks, width=expansion)


_TRANSFORMER_TAPS = ("patches3", "patches6", "patches9", "patches12")
_RESNET101_TAPS = ("conv2_block3_out", "conv3_block4_out", "conv4_block23_out", "conv5_block3_out")
_MOBILENET_TAPS = ("conv_pw_3_relu", "conv_pw_5_relu", "conv_pw_11_relu", "conv_pw_13_relu")
_NASNET_TAPS = ("reduction_concat_stem_1", "normal_concat_3", "normal_concat_8", "output")

ARCHITECTURES = {
    "resnet101": Architecture("application", CAFFE, _RESNET101_TAPS, "ResNet101", licence="MIT"),
    "mobilenet": Architecture("application", SYMMETRIC, _MOBILENET_TAPS, "MobileNet"),
    "nasnet_mobile": Architecture("application", SYMMETRIC, _NASNET_TAPS, "NASNetMobile"),
    "densenet201": _densenet(201),
    "inception_v3": Architecture(
        "inception",
        SYMMETRIC,
        ("mixed0", "mixed2", "mixed7", "mixed10"),
        "InceptionV3",
        "timm/inception_v3.tv_in1k",
        min_size=75,
    ),
    "efficientnet_b7": _efficientnet(7),
    "efficientnet_b3": _efficientnet(3),
    "resnet18": _resnet(18, (2, 2, 2, 2), expansion=1),
    "resnet50": _resnet(50, (3, 4, 6, 3), expansion=4),
    "dinov2_small": Architecture(
        "dinov2", IMAGENET, _TRANSFORMER_TAPS, hub="facebook/dinov2-small", blocks=(12,), width=384, patch=14
    ),
    "vit_base": Architecture(
        "vit", SYMMETRIC, _TRANSFORMER_TAPS, hub="google/vit-base-patch16-224", blocks=(12,), width=768, patch=16
    ),
    # A miniature with no published weights, for tests and for trying a pipeline in seconds.
    "tiny": Architecture("resnet", IMAGENET, ("layer1", "layer2"), blocks=(1, 1), width=1, min_size=16),
}
