"""The plain Keras peer: `keras.applications`, `tf.data`, `fit` and `predict`. It uses no DermAI code."""

import csv
import json
import sys
import time
from pathlib import Path

import keras
import numpy as np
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
VALIDATION_IMAGES = 32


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


def classifier(body: keras.Model) -> keras.Model:
    return keras.Model(body.input, keras.layers.Dense(CLASSES, "softmax")(keras.layers.Dropout(0.2)(body.output)))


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


def fine_tune(backbone: str, size: int, epochs: int, top_only: bool = False, images: int = 0) -> dict[str, float]:
    """With `images`, it times the best epoch on that many. Otherwise it trains on all and scores the held-out part."""
    keras.utils.set_random_seed(0)
    with Path("labels.csv").open() as stream:
        rows = list(csv.DictReader(stream))[: images + VALIDATION_IMAGES if images else None]
    files = np.array([f"images/{row['image_id']}.jpg" for row in rows])
    labels = np.unique([row["label"] for row in rows], return_inverse=True)[1]
    held_out = np.arange(len(rows)) >= images if images else np.array([row["split"] == "test" for row in rows])

    def labelled(mask: np.ndarray) -> tf.data.Dataset:
        return tf.data.Dataset.zip(
            pictures(files[mask], size, backbone), tf.data.Dataset.from_tensor_slices(labels[mask])
        ).cache()

    def flip(pixels: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.image.random_flip_left_right(tf.image.random_flip_up_down(pixels)), label

    body, count = trunk(backbone, size), int((~held_out).sum())
    if top_only:
        keras.Model(body.input, body.get_layer("block6a_expand_activation").output).trainable = False
    for layer in body.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.9  # Keras's 0.99 lags too far behind in a short run
    model, ends = classifier(body), []
    rate = keras.optimizers.schedules.CosineDecay(0.001, epochs * -(-count // BATCH))
    model.compile(keras.optimizers.AdamW(rate), "sparse_categorical_crossentropy")
    weights = np.bincount(labels[~held_out]) ** -0.5
    validation = labelled(held_out).batch(BATCH)
    model.fit(
        labelled(~held_out).shuffle(count).map(flip).batch(BATCH).prefetch(tf.data.AUTOTUNE),
        epochs=epochs,
        validation_data=validation if images else None,
        class_weight=dict(enumerate(weights / weights.mean())),
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))],
        verbose=0,
    )
    truth, predicted = labels[held_out], model.predict(validation, verbose=0).argmax(1)
    recalls = [np.mean(predicted[truth == label] == label) for label in set(truth)]
    return {"rate": count / np.diff(ends).min(), "balanced_accuracy": float(np.mean(recalls))}


def save(backbones: list[str], size: int) -> None:
    """Models to predict and serve with. Their last layer is untrained, which costs the same."""
    import mlflow.tensorflow
    from mlflow.models import infer_signature

    models = [classifier(trunk(name, size)) for name in backbones]
    for name, model in zip(backbones, models, strict=True):
        model.save(f"{name}.keras")
    signature = infer_signature(np.zeros((1, size, size, 3), np.float32))
    mlflow.tensorflow.save_model(models[0], "served", signature=signature, pip_requirements=["tensorflow"])


def predict(path: str, backbones: list[str], size: int) -> None:
    files = sorted(Path(path).iterdir()) if Path(path).is_dir() else [path]
    batches = pictures(files, size, backbones[0]).batch(BATCH).cache().prefetch(tf.data.AUTOTUNE)
    answers = [keras.saving.load_model(f"{name}.keras").predict(batches, verbose=0) for name in backbones]
    csv.writer(sys.stdout).writerows([file, *row] for file, row in zip(files, np.mean(answers, 0), strict=True))


print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
