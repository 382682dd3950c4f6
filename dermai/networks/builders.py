"""Networks that `keras.applications` lacks. Layers carry the names of their published weights."""

from typing import Any

from dermai.catalogue import Architecture
from dermai.networks.framework import keras, layers, ops


def resnet(x: Any, architecture: Architecture) -> Any:
    """ResNet v1.5, as in torchvision and timm."""

    def convolve(x: Any, filters: int, kernel: int, stride: int, name: str, norm: str) -> Any:
        if kernel > 1:
            x = layers.ZeroPadding2D(kernel // 2)(x)
        x = layers.Conv2D(filters, kernel, stride, use_bias=False, name=name)(x)
        return layers.BatchNormalization(epsilon=1e-5, momentum=0.9, name=norm)(x)

    x = layers.ReLU()(convolve(x, 64, 7, 2, "conv1", "bn1"))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, count in enumerate(architecture.blocks, 1):
        filters = 32 * 2**stage
        for block in range(count):
            name = f"layer{stage}.{block}"
            shortcut = x
            stride = 2 if stage > 1 and block == 0 else 1
            steps = [(filters, 3, stride), (filters, 3, 1)]
            if architecture.expansion > 1:
                steps = [(filters, 1, 1), (filters, 3, stride), (filters * architecture.expansion, 1, 1)]
            for number, step in enumerate(steps, 1):
                x = convolve(x, *step, f"{name}.conv{number}", f"{name}.bn{number}")
                if number < len(steps):
                    x = layers.ReLU()(x)
            if shortcut.shape != x.shape:
                names = f"{name}.downsample.0", f"{name}.downsample.1"
                shortcut = convolve(shortcut, x.shape[-1], 1, stride, *names)
            x = layers.ReLU(name=f"layer{stage}" if block == count - 1 else None)(layers.Add()([x, shortcut]))
    return [x]


def convnext(x: Any, architecture: Architecture) -> Any:
    def normalise(x: Any, name: str) -> Any:
        return layers.LayerNormalization(epsilon=1e-6, name=name)(x)

    x = normalise(layers.Conv2D(architecture.width, 4, 4, name="stem.0")(x), "stem.1")
    for stage, count in enumerate(architecture.blocks):
        width = architecture.width * 2**stage
        if stage:
            x = normalise(x, f"stages.{stage}.downsample.0")
            x = layers.Conv2D(width, 2, 2, name=f"stages.{stage}.downsample.1")(x)
        for name in (f"stages.{stage}.blocks.{block}" for block in range(count)):
            y = normalise(layers.DepthwiseConv2D(7, padding="same", name=f"{name}.conv_dw")(x), f"{name}.norm")
            y = layers.Dense(4 * width, activation="gelu", name=f"{name}.mlp.fc1")(y)
            x = layers.Add(name=name)([x, layers.Dense(width, name=f"{name}.mlp.fc2")(y)])
    return [x]


class Tokens(keras.Layer):
    """Turns a map of patches into a sequence with a class token in front, and adds the positions."""

    def build(self, shape: tuple[int, ...]) -> None:
        _, height, width, channels = shape
        # Row 0 holds the class token plus its position.
        self.positions = self.add_weight(shape=(1 + height * width, channels), initializer="random_normal")

    def call(self, patches: Any) -> Any:
        count, channels = self.positions.shape
        return ops.pad(ops.reshape(patches, (-1, count - 1, channels)), [(0, 0), (1, 0), (0, 0)]) + self.positions


def transformer(x: Any, architecture: Architecture) -> Any:
    """ViT and DINOv2. Every tapped block gives a map of its patches and a 1 x 1 map of its class token."""
    width = architecture.width
    epsilon = 1e-6 if architecture.family == "dinov2" else 1e-12

    def normalise(x: Any, name: str) -> Any:
        return layers.LayerNormalization(epsilon=epsilon, name=name)(x)

    x = layers.Conv2D(width, architecture.patch, architecture.patch, name="projection")(x)
    side = x.shape[1]
    x = Tokens(name="tokens")(x)
    maps = []
    for block in range(architecture.blocks[0]):
        y = normalise(x, f"{block}.norm1")
        x = layers.Add()([x, layers.MultiHeadAttention(width // 64, 64, name=f"{block}.attention")(y, y)])
        y = layers.Dense(4 * width, activation="gelu", name=f"{block}.fc1")(normalise(x, f"{block}.norm2"))
        x = layers.Add()([x, layers.Dense(width, name=f"{block}.fc2")(y)])
        if (tap := f"patches{block + 1}") in architecture.taps:
            y = normalise(x, f"{block}.final")
            maps.append(layers.Reshape((1, 1, width), name=f"{tap}.class")(layers.Cropping1D((0, side**2))(y)))
            maps.append(layers.Reshape((side, side, width), name=tap)(layers.Cropping1D((1, 0))(y)))
    return maps


def count_padding_in_averages(model: Any) -> Any:
    """Keras's InceptionV3 with torchvision's pooling, which counts the zeros past the edge."""

    def copy(layer: Any) -> Any:
        return type(layer).from_config(layer.get_config())

    def call(layer: Any, *inputs: Any, **options: Any) -> Any:
        if isinstance(layer, layers.AveragePooling2D):
            return layers.AveragePooling2D(3, 1)(layers.ZeroPadding2D(1)(*inputs))
        return layer(*inputs, **options)

    return keras.models.clone_model(model, clone_function=copy, call_function=call)


BUILDERS = {"resnet": resnet, "convnext": convnext, "vit": transformer, "dinov2": transformer}
"""By family. Each takes scaled pixels, batch x size x size x 3, and returns the network's last maps."""
