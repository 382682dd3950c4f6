"""Outlines the lesion in a photo, with a small U-Net that scripts/train_segmenter.py trains."""

from pathlib import Path

import cv2
import numpy as np

FILE = "segmenter-252fc512fd5fb8a5.onnx"
PACKAGED = Path(__file__).with_name(FILE)
SIZE = 96
"""The network sees any photo squeezed to this many pixels a side."""


def segmenter_input(pixels: np.ndarray) -> np.ndarray:
    """SIZE x SIZE x 6: the colours as they are, and standardised within the photo so that faint lesions stand out."""
    small = cv2.resize(pixels, (SIZE, SIZE), interpolation=cv2.INTER_AREA)
    mean, deviation = (values.ravel().astype(np.float32) for values in cv2.meanStdDev(small))
    colours = small.astype(np.float32)
    return np.concatenate([colours / 128 - 1, (colours - mean) / (deviation + 4)], axis=-1)
