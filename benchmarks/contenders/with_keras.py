"""The plain Keras peer: `keras.applications`, `tf.data` and `predict`. It uses no DermAI code."""

import csv
import json
import sys
import time
from pathlib import Path

import keras
import tensorflow as tf

# Each application, and the module that holds its `preprocess_input`.
APPLICATIONS = {
    "resnet101": ("ResNet101", "resnet"),
    "resnet50": ("ResNet50", "resnet"),
    "mobilenet": ("MobileNet", "mobilenet"),
    "nasnet_mobile": ("NASNetMobile", "nasnet"),
    "densenet201": ("DenseNet201", "densenet"),
    "inception_v3": ("InceptionV3", "inception_v3"),
    "efficientnet_b0": ("EfficientNetB0", "efficientnet"),
    "efficientnet_b3": ("EfficientNetB3", "efficientnet"),
    "efficientnet_b7": ("EfficientNetB7", "efficientnet"),
    "efficientnetv2_s": ("EfficientNetV2S", "efficientnet_v2"),
    "convnext_tiny": ("ConvNeXtTiny", "convnext"),
}
BATCH = 32
CLASSES = 7


def pictures(files: list, size: int, backbone: str) -> tf.data.Dataset:
    scale = getattr(keras.applications, APPLICATIONS[backbone][1]).preprocess_input

    def read(path: tf.Tensor) -> tf.Tensor:
        pixels = tf.io.decode_jpeg(tf.io.read_file(path), 3)
        side = tf.reduce_min(tf.shape(pixels)[:2])
        return scale(tf.image.resize(tf.image.resize_with_crop_or_pad(pixels, side, side), (size, size), "area"))

    return tf.data.Dataset.from_tensor_slices(list(map(str, files))).map(read, tf.data.AUTOTUNE)


def trunk(backbone: str, size: int) -> keras.Model:
    weights, build = Path(f"{backbone}.weights.h5"), getattr(keras.applications, APPLICATIONS[backbone][0])
    source = str(weights) if weights.exists() else None
    return build(include_top=False, weights=source, input_shape=(size, size, 3), pooling="avg")


def features(counts: dict[str, int], random: list[str], size: int) -> dict[str, float]:
    files, rates = sorted(Path("images").iterdir()), {}
    for name in counts.keys() & APPLICATIONS.keys():
        model = trunk(name, size)
        for chosen in (files[:8], files[-counts[name] :]):  # the first pass warms up
            batches = pictures(chosen, size, name).batch(8).prefetch(tf.data.AUTOTUNE)
            start = time.perf_counter()
            model.predict(batches, verbose=0)
        rates[name] = counts[name] / (time.perf_counter() - start)
        keras.utils.clear_session()
    return rates


def save(backbone: str, size: int) -> None:
    """A model to predict and serve with. It is untrained, which costs the same."""
    body = trunk(backbone, size)
    keras.Model(body.input, keras.layers.Dense(CLASSES, "softmax")(body.output)).save(f"{backbone}.keras")


def predict(path: str, backbone: str, size: int) -> None:
    files = sorted(Path(path).iterdir()) if Path(path).is_dir() else [path]
    batches = pictures(files, size, backbone).batch(BATCH).prefetch(tf.data.AUTOTUNE)
    answers = keras.saving.load_model(f"{backbone}.keras").predict(batches, verbose=0)
    csv.writer(sys.stdout).writerows([file, *row] for file, row in zip(files, answers, strict=True))


print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
