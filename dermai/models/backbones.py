"""The table of backbones. A new one is one row."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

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


class Cost(NamedTuple):
    """For the estimate of time and disk."""

    gigaflops: float
    """For one image of 224 pixels."""
    megabytes: int
    channels: int
    """Of all taps together."""


@dataclass(frozen=True)
class Architecture:
    family: Literal["application", "convnext", "densenet", "efficientnet", "inception", "resnet", "vit", "dinov2"]
    scaling: Scaling
    taps: tuple[str, ...]
    """Layers whose outputs are the features, shallow to deep; `output` is the last layer.

    Attention looks at the last but one.
    """
    cost: Cost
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

    @property
    def is_transformer(self) -> bool:
        return self.family in ("vit", "dinov2")


def _densenet(depth: int, cost: Cost) -> Architecture:
    taps = ("pool2_relu", "pool3_relu", "pool4_relu", "relu")
    hub = f"timm/densenet{depth}.tv_in1k"
    return Architecture("densenet", IMAGENET, taps, cost, f"DenseNet{depth}", hub, "BSD-3-Clause")


def _efficientnet(number: int, cost: Cost) -> Architecture:
    taps = (*(f"block{stage}a_expand_activation" for stage in (3, 4, 6)), "top_activation")
    hub = f"timm/tf_efficientnet_b{number}.ns_jft_in1k"
    return Architecture("efficientnet", BUILT_IN, taps, cost, f"EfficientNetB{number}", hub)


def _resnet(depth: int, blocks: tuple[int, ...], expansion: int, cost: Cost) -> Architecture:
    taps = ("layer1", "layer2", "layer3", "layer4")
    hub = f"timm/resnet{depth}.a1_in1k"
    return Architecture("resnet", IMAGENET, taps, cost, hub=hub, blocks=blocks, width=expansion)


def _dinov2(size: str, width: int, cost: Cost) -> Architecture:
    hub = f"facebook/dinov2-{size}"
    return Architecture("dinov2", IMAGENET, _TRANSFORMER_TAPS, cost, hub=hub, blocks=(12,), width=width, patch=14)


_TRANSFORMER_TAPS = ("patches3", "patches6", "patches9", "patches12")
_CONVNEXT_TAPS = tuple(f"stages.{stage}.blocks.{block}" for stage, block in ((1, 2), (2, 2), (2, 5), (2, 8), (3, 2)))
_V2_TAPS = ("block4a_expand_activation", "block5a_expand_activation", "block6a_expand_activation", "top_activation")
_RESNET101_TAPS = ("conv2_block3_out", "conv3_block4_out", "conv4_block23_out", "conv5_block3_out")
_MOBILENET_TAPS = ("conv_pw_3_relu", "conv_pw_5_relu", "conv_pw_11_relu", "conv_pw_13_relu")
_NASNET_TAPS = ("reduction_concat_stem_1", "normal_concat_3", "normal_concat_8", "output")

ARCHITECTURES = {
    "resnet101": Architecture("application", CAFFE, _RESNET101_TAPS, Cost(15.1, 171, 3840), "ResNet101", licence="MIT"),
    "mobilenet": Architecture("application", SYMMETRIC, _MOBILENET_TAPS, Cost(1.1, 13, 1920), "MobileNet"),
    "nasnet_mobile": Architecture("application", SYMMETRIC, _NASNET_TAPS, Cost(1.1, 17, 1892), "NASNetMobile"),
    "densenet201": _densenet(201, Cost(8.6, 73, 4480)),
    "inception_v3": Architecture(
        "inception",
        SYMMETRIC,
        ("mixed0", "mixed2", "mixed7", "mixed10"),
        Cost(5.7, 87, 3360),
        "InceptionV3",
        "timm/inception_v3.tv_in1k",
        min_size=75,
    ),
    "efficientnet_b0": _efficientnet(0, Cost(0.8, 16, 2336)),
    "efficientnet_b3": _efficientnet(3, Cost(1.9, 43, 2832)),
    "efficientnet_b7": _efficientnet(7, Cost(10.3, 256, 4672)),
    "efficientnetv2_s": Architecture(
        "efficientnet", BUILT_IN, _V2_TAPS, Cost(5.7, 81, 3264), "EfficientNetV2S", "timm/tf_efficientnetv2_s.in21k"
    ),
    "resnet18": _resnet(18, (2, 2, 2, 2), 1, Cost(3.6, 45, 960)),
    "resnet50": _resnet(50, (3, 4, 6, 3), 4, Cost(8.2, 94, 3840)),
    "convnext_tiny": Architecture(
        "convnext",
        IMAGENET,
        _CONVNEXT_TAPS,
        Cost(8.9, 111, 2112),
        hub="timm/convnext_tiny.fb_in22k",
        blocks=(3, 3, 9, 3),
        width=96,
    ),
    "dinov2_small": _dinov2("small", 384, Cost(12.3, 86, 3072)),
    "dinov2_base": _dinov2("base", 768, Cost(46.3, 343, 6144)),
    "vit_base": Architecture(
        "vit",
        SYMMETRIC,
        _TRANSFORMER_TAPS,
        Cost(35.1, 343, 6144),
        hub="google/vit-base-patch16-224",
        blocks=(12,),
        width=768,
        patch=16,
    ),
    # A miniature with no published weights, for tests and for trying a pipeline in seconds.
    "tiny": Architecture(
        "resnet", IMAGENET, ("layer1", "layer2"), Cost(1.1, 1, 192), blocks=(1, 1), width=1, min_size=16
    ),
}
