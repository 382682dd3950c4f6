"""Trains the lesion segmenter on ISIC 2017's images and masks (CC-0; Codella et al., arXiv 1710.05006).

    python scripts/train_segmenter.py FOLDER dermai/inference

FOLDER holds the challenge's training and validation images, and their `*_segmentation.png` masks. No diagnosis is read.
It takes about ten minutes on two cores, and ends with the Dice on masks that it did not train on. To use the new
file, put its name into dermai/inference/segmenter.py and delete the old one.
"""

import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from dermai.data.images import decode
from dermai.inference.runtime import Session
from dermai.inference.saved import store
from dermai.inference.segmenter import SIZE, segmenter_input
from dermai.networks.framework import keras, layers, ops
from dermai.networks.norms import fuse_norms
from dermai.networks.onnx_graph import to_onnx
from dermai.parallel import map_images, single_threaded_libraries

STEPS = 5000
BATCH = 24
HOLD_OUT_EVERY = 10
STORED_SIZE = 144
ENCODER_WIDTHS = (16, 32, 48, 64)
DECODER_WIDTHS = (48, 24, 12)

Example = tuple[np.ndarray, np.ndarray]
"""A photo, and its mask from 0 to 1."""


def read_examples(folder: Path) -> dict[Path, Example]:
    photos = {path.stem: path for path in folder.rglob("*.jpg")}
    examples = {}
    for mask_path in sorted(folder.rglob("*_segmentation.png")):
        path = photos[mask_path.stem.removesuffix("_segmentation")]
        photo, mask = (
            cv2.resize(decode(file.read_bytes()), (STORED_SIZE, STORED_SIZE), interpolation=cv2.INTER_AREA)
            for file in (path, mask_path)
        )
        examples[path] = photo, mask[..., 0].astype(np.float32) / 255
    return examples


def build_unet() -> Any:
    def convolve(x: Any, filters: int, stride: int = 1) -> Any:
        x = layers.Conv2D(filters, 3, stride, "same", use_bias=False)(x)
        return layers.ReLU()(layers.BatchNormalization(momentum=0.95)(x))

    inputs = x = keras.Input((SIZE, SIZE, 6))
    skips = []
    for filters in ENCODER_WIDTHS:
        x = convolve(convolve(x, filters, stride=2), filters)
        skips.append(x)
    x = convolve(skips.pop(), ENCODER_WIDTHS[-1])
    for filters in DECODER_WIDTHS:
        x = layers.UpSampling2D()(layers.Conv2D(filters, 1)(x))
        x = convolve(layers.Concatenate()([x, skips.pop()]), filters)
    return keras.Model(inputs, {"logits": layers.Conv2D(1, 1)(x)})  # at half the input's size


def augment(example: Example, random: np.random.Generator) -> Example:
    """The example as another camera would show it: off centre, faint, tinted, in a black ring, or as bare skin."""
    photo, mask = example
    skin = np.array(cv2.mean(photo, (mask < 0.5).astype(np.uint8))[:3], np.float32)
    if random.random() < 0.3 and mask.mean() < 0.8:
        photo = cv2.convertScaleAbs(skin + (photo - skin) * np.float32(random.uniform(0.3, 1)))

    zoom = np.exp(random.uniform(-0.3, 0.5))
    centre = STORED_SIZE * (0.5 + random.normal(0, 0.1, 2))
    if random.random() < 0.08:  # a corner, which is mostly bare skin
        zoom = random.uniform(2.5, 4)
        centre = STORED_SIZE * random.choice([0.15, 0.85], 2)
    angle = 90 * random.integers(4) + random.normal(0, 12)
    stretch = np.exp(random.normal(0, 0.15, 2)) * [random.choice([-1, 1]), 1]
    matrix = stretch[:, None] * cv2.getRotationMatrix2D((0, 0), angle, zoom * SIZE / STORED_SIZE)
    matrix[:, 2] = SIZE / 2 - matrix[:, :2] @ centre
    photo, mask = (
        cv2.warpAffine(picture, matrix, (SIZE, SIZE), borderMode=cv2.BORDER_REFLECT) for picture in (photo, mask)
    )

    gamma = np.exp(random.normal(0, 0.2))
    gains = np.exp(random.normal(0, 0.1) + random.normal(0, 0.07, 3))
    curves = np.clip(255 * (np.arange(256)[:, None] / 255) ** gamma * gains, 0, 255)
    photo = cv2.LUT(photo, curves.astype(np.uint8)[None])

    if random.random() < 0.25:
        radii = SIZE * random.uniform(0.42, 0.7) * np.array([random.uniform(0.75, 1), 1])
        rows, columns = np.indices((SIZE, SIZE), np.float32) - SIZE / 2
        distance = np.hypot(columns / radii[0], rows / radii[1])
        light = np.clip((1 - distance) / random.uniform(0.02, 0.25), 0, 1)
        photo = (photo * light[..., None]).astype(np.uint8)
        mask = mask * (light > 0.2)
    return segmenter_input(photo), cv2.resize(mask, (SIZE // 2, SIZE // 2), interpolation=cv2.INTER_AREA)[..., None]


def loss(masks: Any, logits: Any) -> Any:
    """Cross-entropy plus soft Dice, for each image."""
    found = ops.sigmoid(logits)
    pixel_axes = (1, 2, 3)
    dice = (2 * ops.sum(found * masks, pixel_axes) + 5) / (ops.sum(found + masks, pixel_axes) + 5)
    return ops.mean(ops.binary_crossentropy(masks, logits, from_logits=True), pixel_axes) + 1 - dice


def train(examples: list[Example]) -> bytes:
    def draw_batch(step: int) -> list[np.ndarray]:
        random = np.random.default_rng(step)
        drawn = [augment(examples[index], random) for index in random.integers(len(examples), size=BATCH)]
        return [np.stack(arrays) for arrays in zip(*drawn, strict=True)]

    keras.utils.set_random_seed(0)
    unet = build_unet()
    fuse_norms(unet)
    model = keras.Model(unet.input, unet.output["logits"])
    rate = keras.optimizers.schedules.CosineDecay(0.0, STEPS - 100, warmup_target=0.005, warmup_steps=100)
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.05), loss)
    with single_threaded_libraries():
        for step, batch in enumerate(map_images(draw_batch, range(STEPS)), 1):
            value = model.train_on_batch(*batch)
            if step % 250 == 0:
                print(f"Step {step} of {STEPS}: loss {value:.3f}")
    return to_onnx(unet)


def dice(session: Session, example: Example) -> float:
    photo, mask = example
    logits = session.run(["logits"], input=segmenter_input(photo)[None])["logits"][0]
    found = cv2.resize(logits, mask.shape) > 0
    return 2 * np.sum(found & (mask > 0.5)) / (found.sum() + np.sum(mask > 0.5))


def main(folder: Path, output: Path) -> None:
    examples = read_examples(folder)
    validation = [path for path in examples if "validation" in path.parent.name.lower()]
    training = [path for path in examples if path not in validation]
    held_out = training[::HOLD_OUT_EVERY]
    content = train([examples[path] for path in training if path not in held_out])
    print(f"Wrote {output / store(output, 'segmenter.onnx', content)}")
    session = Session(content)
    for title, paths in {"held-out training images": held_out, "validation images": validation}.items():
        print(f"Mean Dice on {len(paths)} {title}: {np.mean([dice(session, examples[path]) for path in paths]):.3f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
