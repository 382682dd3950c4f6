import numpy as np
import pytest
from support import picture

from dermai.data.augmentation import random_view


@pytest.mark.parametrize("seed", range(20))
def test_a_view_of_any_picture_is_a_model_input_that_its_seed_fixes(seed):
    width, height, size = np.random.default_rng(seed).integers([1, 1, 16], [300, 300, 64]).tolist()
    pixels = np.asarray(picture(seed, (width, height)))
    first, again, other = (random_view(pixels, size, np.random.default_rng(key)) for key in (seed, seed, seed + 1))
    assert (first.shape, first.dtype) == ((size, size, 3), np.uint8)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("seed", range(20))
def test_a_view_keeps_a_central_lesion_and_its_colour_order(seed):
    pixels = np.full((150, 200, 3), (220, 170, 120), np.uint8)
    pixels[45:105, 70:130] = (110, 60, 20)
    red, green, blue = random_view(pixels, 32, np.random.default_rng(seed))[15:17, 15:17].mean((0, 1))
    assert 150 > red > green > blue
