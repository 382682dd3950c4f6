"""The table of architectures. A new one is one row."""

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
UNIT = Scaling((0, 0, 0), (255, 255, 255))
BUILT_IN = Scaling((0, 0, 0), (1, 1, 1))  # the network holds its own scaling layers
SCALINGS = {"imagenet": IMAGENET, "symmetric": SYMMETRIC, "unit": UNIT, "none": BUILT_IN}
"""What a row of params.yaml can choose for a user's ONNX trunk."""


class Cost(NamedTuple):
    """For the estimate of time and disk."""

    gigaflops: float
    """For one image of 224 pixels."""
    megabytes: int
    channels: int
    """Of all taps together."""


class HubWeights(NamedTuple):
    repository: str
    revision: str
    """A commit, so that an upload to Hugging Face cannot change a result."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    family: Literal[
        "application", "convnext", "densenet", "efficientnet", "inception", "resnet", "vit", "dinov2", "timm", "onnx"
    ]
    scaling: Scaling = IMAGENET
    taps: tuple[str, ...] = ()
    """Layers whose outputs are the features, shallow to deep; `output` is the last layer.

    Attention looks at the last but one.
    """
    cost: Cost
    application: str | None = None
    """Its name in `keras.applications`, which also means that Keras has ImageNet weights for it."""
    hub: HubWeights | None = None
    licence: str = "Apache-2.0"
    blocks: tuple[int, ...] = ()
    """How many blocks each stage has."""
    width: int = 0
    """The channels of a transformer, or of a ConvNeXt's first stage."""
    expansion: int = 1
    """By how much a ResNet's blocks widen their output."""
    patch: int = 1
    min_size: int = 32
    gains_from_int8: bool = True
    """A network that spends its time in depthwise convolutions gains too little."""

    @property
    def is_transformer(self) -> bool:
        return self.family in ("vit", "dinov2")

    @property
    def is_imported(self) -> bool:
        """Whether it comes as a finished ONNX graph, which Keras cannot fine-tune."""
        return self.family in ("timm", "onnx")


def _efficientnet(number: int, revision: str, cost: Cost) -> Architecture:
    return Architecture(
        family="efficientnet",
        scaling=BUILT_IN,
        taps=(*(f"block{stage}a_expand_activation" for stage in (3, 4, 6)), "top_activation"),
        cost=cost,
        application=f"EfficientNetB{number}",
        gains_from_int8=False,
        hub=HubWeights(f"timm/tf_efficientnet_b{number}.ns_jft_in1k", revision),
    )


def _resnet(hub: HubWeights, blocks: tuple[int, ...], expansion: int, cost: Cost) -> Architecture:
    taps = ("layer1", "layer2", "layer3", "layer4")
    return Architecture(family="resnet", taps=taps, cost=cost, hub=hub, blocks=blocks, expansion=expansion)


def _dinov2(hub: HubWeights, width: int, cost: Cost, blocks: int = 12) -> Architecture:
    taps = tuple(f"patches{quarter * blocks // 4}" for quarter in (1, 2, 3, 4))
    return Architecture(family="dinov2", taps=taps, cost=cost, hub=hub, blocks=(blocks,), width=width, patch=14)


ARCHITECTURES = {
    "resnet101": Architecture(
        family="application",
        scaling=CAFFE,
        taps=("conv2_block3_out", "conv3_block4_out", "conv4_block23_out", "conv5_block3_out"),
        cost=Cost(15.1, 171, 3840),
        application="ResNet101",
        licence="MIT",
    ),
    "mobilenet": Architecture(
        family="application",
        scaling=SYMMETRIC,
        taps=("conv_pw_3_relu", "conv_pw_5_relu", "conv_pw_11_relu", "conv_pw_13_relu"),
        cost=Cost(1.1, 13, 1920),
        application="MobileNet",
        gains_from_int8=False,
    ),
    "nasnet_mobile": Architecture(
        family="application",
        scaling=SYMMETRIC,
        taps=("reduction_concat_stem_1", "normal_concat_3", "normal_concat_8", "output"),
        cost=Cost(1.1, 17, 1892),
        application="NASNetMobile",
        gains_from_int8=False,
    ),
    "densenet201": Architecture(
        family="densenet",
        taps=("pool2_relu", "pool3_relu", "pool4_relu", "relu"),
        cost=Cost(8.6, 73, 4480),
        application="DenseNet201",
        hub=HubWeights("timm/densenet201.tv_in1k", "8d2e0f14ef7363343a1a15d6535db01e161ab3a9"),
        licence="BSD-3-Clause",
    ),
    "inception_v3": Architecture(
        family="inception",
        scaling=SYMMETRIC,
        taps=("mixed0", "mixed2", "mixed7", "mixed10"),
        cost=Cost(5.7, 87, 3360),
        application="InceptionV3",
        hub=HubWeights("timm/inception_v3.tv_in1k", "393d84cc85c467d8fbc0dc81a65c04e87a32572c"),
        min_size=75,
    ),
    "efficientnet_b0": _efficientnet(0, "625afb926af7ee851c12bdfef4520d7b2ba679d5", Cost(0.8, 16, 2336)),
    "efficientnet_b3": _efficientnet(3, "c535b7f55accd867106cecfa1c96ac984b8348fe", Cost(1.9, 43, 2832)),
    # No commit of these weights has been checked. A row of params.yaml can pin one with `revision`.
    "efficientnet_b7": _efficientnet(7, "main", Cost(10.3, 256, 4672)),
    "efficientnetv2_s": Architecture(
        family="efficientnet",
        scaling=BUILT_IN,
        taps=(*(f"block{stage}a_expand_activation" for stage in (4, 5, 6)), "top_activation"),
        cost=Cost(5.7, 81, 3264),
        application="EfficientNetV2S",
        hub=HubWeights("timm/tf_efficientnetv2_s.in21k", "91e43067637cfaf6f3d55d927a7d6a96a481ff8c"),
    ),
    "resnet18": _resnet(
        HubWeights("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
        blocks=(2, 2, 2, 2),
        expansion=1,
        cost=Cost(3.6, 45, 960),
    ),
    "resnet50": _resnet(
        HubWeights("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
        blocks=(3, 4, 6, 3),
        expansion=4,
        cost=Cost(8.2, 94, 3840),
    ),
    "convnext_tiny": Architecture(
        family="convnext",
        taps=tuple(f"stages.{stage}.blocks.{block}" for stage, block in ((1, 2), (2, 2), (2, 5), (2, 8), (3, 2))),
        cost=Cost(8.9, 111, 2112),
        hub=HubWeights("timm/convnext_tiny.fb_in22k", "342f2588bb2ea79d793d0712c9be16ec6ae0149a"),
        blocks=(3, 3, 9, 3),
        width=96,
    ),
    "dinov2_small": _dinov2(
        HubWeights("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
        width=384,
        cost=Cost(12.3, 86, 3072),
    ),
    "dinov2_base": _dinov2(
        HubWeights("facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
        width=768,
        cost=Cost(46.3, 343, 6144),
    ),
    "dinov2_large": _dinov2(
        HubWeights("facebook/dinov2-large", "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c"),
        width=1024,
        cost=Cost(162.0, 1214, 8192),
        blocks=24,
    ),
    "vit_base": Architecture(
        family="vit",
        scaling=SYMMETRIC,
        taps=("patches3", "patches6", "patches9", "patches12"),
        cost=Cost(35.1, 343, 6144),
        hub=HubWeights("google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"),
        blocks=(12,),
        width=768,
        patch=16,
    ),
    # A miniature with no published weights, for tests and for trying a pipeline in seconds.
    "tiny": Architecture(
        family="resnet", taps=("layer1", "layer2"), cost=Cost(1.1, 1, 192), blocks=(1, 1), min_size=16
    ),
}

TIMM_PREFIX = "timm/"
_GUESSED_COST = Cost(12.3, 86, 3072)  # an imported trunk is estimated as if it were DINOv2-S


def find_architecture(name: str) -> Architecture:
    """A row of the table, `timm/NAME`, or the path of an ONNX file."""
    if name.lower().endswith(".onnx"):
        return Architecture(family="onnx", cost=_GUESSED_COST, min_size=16, gains_from_int8=False)
    if name.startswith(TIMM_PREFIX):
        return Architecture(family="timm", cost=_GUESSED_COST, gains_from_int8=False)
    if name not in ARCHITECTURES:
        raise ValueError(f"architecture {name!r} is not one of {', '.join(ARCHITECTURES)}, timm/NAME or FILE.onnx")
    return ARCHITECTURES[name]
