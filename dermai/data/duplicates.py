"""Finds photos of one lesion from their content alone, with no network or weights.

Two cheap descriptions propose a few neighbours for each image. A pair counts only if many keypoints agree on one
rotation, zoom and shift, and the aligned pictures look alike: dust on a lens passes the first test, not the second.
"""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd

from dermai.data.images import model_input
from dermai.data.pack import Pack
from dermai.data.row_cache import cached_rows
from dermai.workspace.stamps import code_stamp

COLUMNS = ["image_a", "image_b", "matches", "similarity", "confident"]
SIZE = 160
KEYPOINTS = 160
WORDS = 24
NEIGHBOURS = 4
SAMPLE = 4096
# (matching keypoints, similarity after alignment)
LIKELY = (7, 0.3)
CONFIDENT = (12, 0.4)
MOST_KEYPOINTS = KEYPOINTS + 8  # SIFT gives a few more where their strengths tie
RECORD = np.dtype(
    [
        ("count", np.int32),
        ("grey", np.uint8, (SIZE // 2, SIZE // 2)),
        ("points", np.float32, (MOST_KEYPOINTS, 2)),
        ("descriptors", np.uint8, (MOST_KEYPOINTS, 128)),
    ]
)
SCORE = np.dtype([("matches", int), ("similarity", float)])


@dataclass(frozen=True)
class Description:
    grey: np.ndarray
    points: np.ndarray
    descriptors: np.ndarray

    @property
    def record(self) -> tuple[Any, ...]:
        count = min(len(self.points), MOST_KEYPOINTS)
        padded = (np.resize(values, (MOST_KEYPOINTS, values.shape[1])) for values in (self.points, self.descriptors))
        return count, self.grey, *padded

    @classmethod
    def of_record(cls, record: Any) -> Self:
        count = record["count"]
        return cls(record["grey"], record["points"][:count], record["descriptors"][:count])


def describe(pixels: np.ndarray) -> Description:
    grey = cv2.cvtColor(model_input(pixels, SIZE), cv2.COLOR_RGB2GRAY)
    grey = cv2.normalize(grey, grey, 0, 255, cv2.NORM_MINMAX)
    sift = cv2.SIFT.create(KEYPOINTS, 3, 0.005, 10, 1.6)
    points, descriptors = sift.detectAndCompute(grey, None)
    return Description(
        cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
        np.array([point.pt for point in points], np.float32).reshape(-1, 2) / 2,
        descriptors.astype(np.uint8) if len(points) else np.zeros((0, 128), np.uint8),  # whole numbers below 256
    )


def find_duplicates(pack: Pack) -> pd.DataFrame:
    """Likely pairs with different lesion ids, the surest first."""
    image_ids = pack.manifest["image_id"].tolist()
    lesions = pack.manifest["lesion_id"].to_numpy()
    files = pack.manifest["file"].tolist()
    stamp = code_stamp("data.duplicates.find_duplicates")
    records = cached_rows("Describing", stamp, files, RECORD, lambda row: describe(pack.pixels(image_ids[row])).record)
    images = [Description.of_record(record) for record in records]
    pairs = [(first, second) for first, second in propose(images) if lesions[first] != lesions[second]]
    keys = [files[first] + files[second] for first, second in pairs]
    scores = cached_rows("Comparing", stamp, keys, SCORE, lambda at: compare(*(images[row] for row in pairs[at])))
    rows = [
        (image_ids[first], image_ids[second], *score, min(np.subtract(score, CONFIDENT)) >= 0)
        for (first, second), score in zip(pairs, scores.tolist(), strict=True)
        if min(np.subtract(score, LIKELY)) >= 0
    ]
    return pd.DataFrame(rows, columns=COLUMNS).sort_values(["confident", "matches"], ascending=False, kind="stable")


def propose(images: list[Description]) -> list[tuple[int, int]]:
    views = [np.stack([_outline(image.grey) for image in images])]
    sample = np.concatenate([_roots(image) for image in images[:: len(images) // 200 + 1]])
    if len(sample) > 10 * WORDS:
        words = KMeans(WORDS, n_init=1, max_iter=20, random_state=0).fit(sample).cluster_centers_
        views.append(np.stack([_texture(image, words) for image in images]))
    return sorted({pair for view in views for pair in _nearest(view)})


def compare(first: Description, second: Description) -> tuple[int, float]:
    """How many keypoints agree on an alignment, and the correlation of the aligned pictures' detail."""
    if min(len(first.points), len(second.points)) < LIKELY[0]:
        return 0, 0.0
    cosines = _roots(first) @ _roots(second).T
    best = cosines.argmax(1)
    mutual = np.flatnonzero((cosines.argmax(0)[best] == np.arange(len(best))) & (cosines.max(1) > 0.88))
    if len(mutual) < LIKELY[0]:
        return 0, 0.0
    warp, agree = cv2.estimateAffinePartial2D(
        first.points[mutual], second.points[best[mutual]], ransacReprojThreshold=1.5, maxIters=300
    )
    if warp is None or not 0.4 < np.hypot(*warp[0, :2]) < 2.5:
        return 0, 0.0
    matches = len(np.unique(first.points[mutual][agree[:, 0] > 0], axis=0))  # SIFT repeats a point for each angle
    if matches < LIKELY[0]:
        return matches, 0.0
    side = len(second.grey)
    moved = cv2.warpAffine(first.grey, warp, (side, side), borderMode=cv2.BORDER_REPLICATE)
    centre = cv2.circle(np.zeros((side, side), np.uint8), (side // 2, side // 2), side // 2 - 2, 1, -1)
    shared = cv2.warpAffine(centre, warp, (side, side)) * centre > 0  # the corners may hold the lens's rim
    if shared.mean() < 0.1:
        return matches, 0.0
    details = (_unit(_band(grey, 0.8, 2.0)[shared]) for grey in (moved, second.grey))
    return matches, round(float(np.dot(*details)), 3)


def _unit(values: np.ndarray) -> np.ndarray:
    return values / (np.linalg.norm(values, axis=-1, keepdims=True) + 1e-9)


def _band(grey: np.ndarray, fine: float, coarse: float) -> np.ndarray:
    values = grey.astype(np.float32)
    return cv2.GaussianBlur(values, (0, 0), fine) - cv2.GaussianBlur(values, (0, 0), coarse)


def _roots(image: Description) -> np.ndarray:
    return _unit(np.sqrt(image.descriptors, dtype=np.float32))


def _outline(grey: np.ndarray) -> np.ndarray:
    """The picture around its dark centre. It finds shifted photos, even smooth ones, but not rotated ones."""
    moments = cv2.moments(np.maximum(-_band(grey, 3, 16), 0) ** 2 * cv2.createHanningWindow(grey.shape, cv2.CV_32F))
    centre = [moments[key] / (moments["m00"] + 1e-9) for key in ("m10", "m01")]
    patch = cv2.getRectSubPix(_band(grey, 1, 5), (60, 60), centre)
    return _unit(cv2.resize(patch, (30, 30), interpolation=cv2.INTER_AREA).ravel())


def _texture(image: Description, words: np.ndarray) -> np.ndarray:
    """VLAD: how the keypoints differ from their nearest visual words. It ignores rotation and zoom."""
    roots = _roots(image)
    nearest = (roots @ words.T - (words**2).sum(1) / 2).argmax(1)
    residuals = np.eye(len(words), dtype=np.float32)[nearest].T @ _unit(roots - words[nearest])
    return _unit(_unit(residuals).ravel()).astype(np.float16)


def _nearest(vectors: np.ndarray) -> list[tuple[int, int]]:
    """Each row's neighbours after whitening, which plays down what all lesions share."""
    sample = vectors[:: len(vectors) // SAMPLE + 1].astype(np.float32)
    mean = sample.mean(0)
    _, singular, axes = randomized_svd(sample - mean, min(512, len(sample)), n_iter=1, random_state=0)
    whitening = axes.T / np.sqrt(singular + 0.01 * singular[0] + 1e-9)
    starts = range(0, len(vectors), 512)
    whitened = np.concatenate([_unit((vectors[start : start + 512] - mean) @ whitening) for start in starts])
    count, pairs = min(NEIGHBOURS + 1, len(vectors)), []
    for start in starts:
        nearest = np.argpartition(whitened[start : start + 512] @ whitened.T, -count)[:, -count:]
        for row, others in enumerate(nearest.tolist(), start):
            pairs += [(min(row, other), max(row, other)) for other in others if other != row]
    return pairs
