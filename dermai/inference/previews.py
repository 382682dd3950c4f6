"""Small pictures for a page: the photo, its lesion's outline, and what the model saw."""

import cv2
import numpy as np

from dermai.data.images import encode_jpeg
from dermai.inference.framing import Outline
from dermai.inference.heatmaps import shown_size

OUTLINE_COLOUR = (0, 255, 200)


def draw_previews(pixels: np.ndarray, outline: Outline, model_input: np.ndarray) -> dict[str, bytes]:
    """JPEG files. Browsers show neither TIFF nor HEIC, so the plain photo is among them."""
    scale, height, width = shown_size(pixels)
    photo = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    contours, _ = cv2.findContours(outline.mask(height, width), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outlined = cv2.drawContours(photo.copy(), contours, -1, OUTLINE_COLOUR, 3, cv2.LINE_AA)
    pictures = {"photo": photo, "outline": outlined, "input": model_input.astype(np.uint8)}
    return {name: encode_jpeg(picture, 88) for name, picture in pictures.items()}
