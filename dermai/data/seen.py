"""Fingerprints of a model's images, to recognise later copies: renamed, resized, recoloured, turned or cropped.

Coarse descriptions propose a few stored thumbnails for each picture, each with a guess at how the copy was made. The
picture is then aligned to the thumbnail, and counts as its copy only if next to nothing of the fine detail differs.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
import pandas as pd

from dermai.parallel import map_images, single_threaded_libraries

STORED = 32
"""The side of a stored thumbnail: the whole picture in grey, squeezed to a square."""
GIVEN = 2 * STORED
COARSE = 12
CANDIDATES = 3
ANGLES = range(0, 360, 10)
CROPS = [(zoom, (0.0, 0.0)) for zoom in (1.0, 1.06, 1.12)]
CROPS += [(1.06, (right, down)) for right, down in product((-0.06, 0.06), repeat=2)]
"""The zoom and shift of the crops that are tried: around the centre, and towards each corner."""
BLACK = 12
SAME_DETAIL = 0.9  # the correlation of fine detail; different HAM10000 lesions reach 0.88, and most copies 0.98
FORMAT_1_SIDE = 8
FORMAT_1_DIFFERENCE = 1.5  # root mean square, in levels out of 255
# Other ids, such as 1 or IMG_0001, recur by chance in unrelated data sets.
PUBLIC_ID = re.compile(r"(?<![A-Za-z])(ISIC|HAM|IL|IP|BCN)_\d{7}(?!\d)", re.IGNORECASE)

Fingerprints = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Recognised:
    """For each picture, whether it or another photo of its lesion was in that part."""

    training: np.ndarray
    test: np.ndarray


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """GIVEN x GIVEN x 3. What is stored is made from this too."""
    return cv2.resize(pixels, (GIVEN, GIVEN), interpolation=cv2.INTER_AREA)


def stored_thumbnail(given: np.ndarray) -> np.ndarray:
    return cv2.resize(cv2.cvtColor(given, cv2.COLOR_RGB2GRAY), (STORED, STORED), interpolation=cv2.INTER_AREA)


def public_id(name: str) -> str:
    """The public id within a name, as in ISIC_0012345_flip, or nothing."""
    match = PUBLIC_ID.search(name)
    return match[0].upper() if match else ""


def fingerprints(table: pd.DataFrame, thumbnails: np.ndarray, is_training: np.ndarray) -> dict[str, np.ndarray]:
    """`table` is a manifest, and `thumbnails` its stored thumbnails."""

    def ids(rows: pd.DataFrame) -> np.ndarray:
        return _hashed(sorted({public_id(name) for name in (*rows["image_id"], *rows["lesion_id"])} - {""}))

    return {
        "ids": ids(table[is_training]),
        "test_ids": ids(table[~is_training]),
        "greys": thumbnails,
        "aspects": _aspects(table),
        "is_training": is_training,
    }


def recognise(seen: Fingerprints, table: pd.DataFrame, thumbnails: np.ndarray) -> Recognised:
    """`table` has a row for each of `thumbnails`, which `thumbnail` made."""

    def by_id(key: str) -> np.ndarray:
        known = seen.get(key, _hashed([]))
        return np.any([np.isin(_hashed(map(public_id, table[name])), known) for name in ("image_id", "lesion_id")], 0)

    def whole_lesions(found: np.ndarray) -> np.ndarray:
        return table["lesion_id"].isin(table["lesion_id"][found]).to_numpy()

    training = by_id("ids")
    test = by_id("test_ids")
    if "greys" in seen:
        unknown = np.flatnonzero(~training & ~test)
        originals = find_originals(seen["greys"], seen["aspects"], thumbnails[unknown], _aspects(table)[unknown])
        training[unknown] = (originals >= 0) & seen["is_training"][originals]
        test[unknown] = (originals >= 0) & ~seen["is_training"][originals]
    else:
        training |= _matches_format_1(seen["thumbnails"], thumbnails, _aspects(table))
    training = whole_lesions(training)
    return Recognised(training, whole_lesions(test) & ~training)


def _hashed(names: Iterable[str]) -> np.ndarray:
    return np.array([hashlib.sha256(name.encode()).hexdigest()[:16] for name in names], "S16")


def _aspects(table: pd.DataFrame) -> np.ndarray:
    return (table["width"].astype(float) / table["height"].astype(float)).to_numpy(np.float32)


def find_originals(greys: np.ndarray, aspects: np.ndarray, given: np.ndarray, given_aspects: np.ndarray) -> np.ndarray:
    """For each given thumbnail, the row of the stored one that it is a copy of, or -1. An aspect is width / height.

    Maps are 2 x 2 matrices between pictures, in coordinates that run from -1 to 1 along both sides. A third column
    is a shift.
    """
    greys = np.array([_without_black(grey) for grey in greys])
    whole_frames = np.array([_coarse(grey, np.eye(2)) for grey in greys])
    discs = np.array(
        [_coarse(grey, _to_square(aspect), disc=True) for grey, aspect in zip(greys, aspects, strict=True)]
    )
    flips = [np.diag(signs)[:, order] for signs in product((1.0, -1.0), repeat=2) for order in ([0, 1], [1, 0])]
    flips = [np.column_stack([flip * zoom, shift]) for flip in flips for zoom, shift in CROPS]
    turns = [cv2.getRotationMatrix2D((0, 0), angle, 1)[:, :2] * [mirror, 1] for angle in ANGLES for mirror in (1, -1)]

    def search(row: int) -> int:
        grey = cv2.cvtColor(given[row], cv2.COLOR_RGB2GRAY)
        small = _without_black(stored_thumbnail(given[row]))
        square = _to_square(given_aspects[row])
        # Either the whole frame was kept, perhaps squeezed and flipped; or the centre was, at any angle.
        guesses = [(stored, flips[way]) for stored, way in _best(whole_frames, [_coarse(small, way) for way in flips])]
        for stored, way in _best(discs, [_coarse(small, square @ way, disc=True) for way in turns]):
            guesses.append((stored, square @ turns[way] @ np.linalg.inv(_to_square(aspects[stored]))))
        return next((stored for stored, guess in guesses if _similarity(greys[stored], grey, guess) >= SAME_DETAIL), -1)

    with single_threaded_libraries():
        return np.array(list(map_images(search, range(len(given)))), int)


def _is_near_black(grey: np.ndarray) -> np.ndarray:
    return cv2.dilate((grey < BLACK).astype(np.uint8), np.ones((3, 3), np.uint8))


def _without_black(grey: np.ndarray) -> np.ndarray:
    """Turning a picture leaves black corners, whose edges would drown the lesion's. They are filled in."""
    black = _is_near_black(grey)
    return cv2.inpaint(grey, black, 2, cv2.INPAINT_NS) if 0 < black.mean() < 1 else grey


def _to_square(aspect: float) -> np.ndarray:
    """From the central square to the whole picture."""
    return np.diag([min(1, 1 / aspect), min(1, aspect)])


def _in_pixels(mapping: np.ndarray, source_side: int, target_side: int) -> np.ndarray:
    """The affine matrix that takes a pixel of one square picture to its place in another."""
    linear = mapping[:, :2] * target_side / source_side
    shift = (target_side - 1) / 2 - linear.sum(1) * (source_side - 1) / 2 + mapping[:, 2:].sum(1) * target_side / 2
    return np.column_stack([linear, shift]).astype(np.float32)


def _warp(picture: np.ndarray, matrix: np.ndarray, side: int, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
    return cv2.warpAffine(
        picture, matrix, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border
    )


def _detail(picture: np.ndarray, deviation: float) -> np.ndarray:
    return picture - cv2.GaussianBlur(picture, (0, 0), deviation)


def _unit(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean()
    return centred / (np.linalg.norm(centred) + 1e-6)


_DISC = np.hypot(*np.indices((COARSE, COARSE)) - (COARSE - 1) / 2) < COARSE / 2


def _coarse(grey: np.ndarray, mapping: np.ndarray, disc: bool = False) -> np.ndarray:
    view = _warp(grey.astype(np.float32), _in_pixels(mapping, 2 * COARSE, STORED), 2 * COARSE)
    values = _detail(cv2.resize(view, (COARSE, COARSE), interpolation=cv2.INTER_AREA), 1)
    values = np.sign(values) * np.sqrt(np.abs(values))  # so that the skin counts too, beside the lesion's strong edge
    return _unit(values[_DISC] if disc else values.ravel())


def _best(stored: np.ndarray, views: list[np.ndarray]) -> list[tuple[int, int]]:
    """The likeliest stored pictures, each with the view that fits it best."""
    scores = np.array(views) @ stored.T
    rows = np.argsort(-scores.max(0))[:CANDIDATES]
    return [(int(row), int(scores[:, row].argmax())) for row in rows]


def _similarity(stored: np.ndarray, given: np.ndarray, guess: np.ndarray) -> float:
    """Align the given picture to the stored one (Evangelidis and Psarakis 2008), and correlate their fine detail."""
    template = stored.astype(np.float32)
    start = _in_pixels(guess, GIVEN, GIVEN)
    has_content = 1 - _is_near_black(given)
    filled = _without_black(given).astype(np.float32)

    def as_stored(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The given picture in the stored one's frame, and where it has content."""
        moved = cv2.resize(_warp(filled, matrix, GIVEN), stored.shape, interpolation=cv2.INTER_AREA)
        content = _warp(has_content, matrix, GIVEN, cv2.BORDER_CONSTANT)
        return moved, cv2.erode(content, np.ones((7, 7), np.uint8))[::2, ::2].copy()

    moved, content = as_stored(start)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4)
    try:
        _, refinement = cv2.findTransformECC(
            _detail(template, 3),
            _detail(moved, 3),
            np.eye(2, 3, dtype=np.float32),
            cv2.MOTION_AFFINE,
            criteria,
            content,
            3,
        )
    except cv2.error:  # they do not align
        return 0.0
    refinement[:, 2] = 2 * refinement[:, 2] + 0.5 - refinement[:, :2].sum(1) / 2  # for twice as many pixels
    moved, content = as_stored(start @ np.vstack([refinement, [0, 0, 1]]).astype(np.float32))
    if content.mean() < 0.25:
        return 0.0
    first, second = (_unit(_detail(picture, 0.7)[content > 0]) for picture in (template, moved))
    return float(first @ second)


def _matches_format_1(stored: np.ndarray, given: np.ndarray, aspects: np.ndarray) -> np.ndarray:
    """Format 1 kept 8 x 8 colour thumbnails of the central square. They show resized and flipped copies, no more."""
    known = stored.reshape(len(stored), -1).astype(float)
    lengths = (known**2).sum(1)

    def is_known(row: int) -> bool:
        views = []
        for aspect in (aspects[row], 4 / 3):  # a squeezed copy most likely had the usual shape
            margin_x, margin_y = GIVEN * (1 - np.diag(_to_square(aspect))) / 2
            fine = cv2.resize(given[row], (8 * GIVEN, 8 * GIVEN), interpolation=cv2.INTER_NEAREST)
            left, top = round(8 * margin_x), round(8 * margin_y)
            square = fine[top : len(fine) - top, left : len(fine) - left]
            small = cv2.resize(square, (FORMAT_1_SIDE, FORMAT_1_SIDE), interpolation=cv2.INTER_AREA).astype(float)
            views += [np.rot90(side, turns).ravel() for side in (small, small[::-1]) for turns in range(4)]
        flat = np.array(views)
        distances = (flat**2).sum(1) + (lengths - 2 * flat @ known.T).min(1)
        return bool(distances.min() <= FORMAT_1_DIFFERENCE**2 * known.shape[1])

    return np.array([is_known(row) for row in range(len(given))])
