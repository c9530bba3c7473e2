"""Inferring the range of a float image, and stating it with `data_range`."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import explorer as ex
from explorer.images import normalize_pixels

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 4), dtype=np.uint8)
RGB = torch.from_numpy(PIXELS[..., :3]).permute(2, 0, 1)
LAYOUTS = {
    "ToTensor": RGB,
    "ToTensor, RGBA": torch.from_numpy(PIXELS).permute(2, 0, 1),
    "DataLoader": RGB[None],
    "imread": PIXELS[..., :3],
    "imread, RGBA": PIXELS,
    "imread, grey": PIXELS[..., 0],
}


@pytest.mark.parametrize("pixels", LAYOUTS.values(), ids=LAYOUTS)
def test_floats_in_the_unit_range_equal_their_uint8_pixels(pixels):
    assert torch.equal(ex.load_image(pixels / 255), ex.load_image(pixels))
    assert torch.equal(ex.fit_image(pixels / 255, (3, 4, 4)), ex.fit_image(pixels, (3, 4, 4)))
    assert ex.png_bytes(pixels / 255) == ex.png_bytes(pixels)


@given(st.lists(st.integers(110, 255), min_size=1, max_size=20))
def test_a_bright_image_in_the_signed_range_is_unchanged(levels):
    image = normalize_pixels(torch.tensor(levels)).expand(3, 2, -1)
    assert torch.equal(ex.load_image(image), image)
    assert torch.equal(ex.fit_image(image, image.shape), image)


@pytest.mark.parametrize("image", [(RGB + 0.3) / 255, (RGB - 9.3) / 240, torch.zeros(3, 6, 8)])
def test_an_ambiguous_range_is_refused_on_import_and_signed_on_export(image):
    with pytest.raises(ex.InputError, match=r"data_range=\(0, 1\)"):
        ex.load_image(image)
    with pytest.raises(ex.InputError, match=r"data_range=\(0, 1\)"):
        ex.fit_image(image, (3, 4, 4))
    expected = ex.load_image(image, data_range=(-1, 1))
    assert torch.equal(ex.load_image(ex.png_bytes(image)), expected)
    torch.testing.assert_close(expected, image.clamp(-1, 1), atol=1.01 / 255, rtol=0)


@pytest.mark.parametrize(("black", "white"), [(0, 1), (-1, 1), (0, 255), (-2.1, 2.6)])
def test_data_range_states_black_and_white(black, white):
    image, options = black + (white - black) * (RGB + 0.3) / 255, {"data_range": (black, white)}
    assert torch.equal(ex.load_image(image, **options), normalize_pixels(RGB))
    assert torch.equal(ex.fit_image(image, (3, 6, 8), **options), normalize_pixels(RGB))
    assert ex.png_bytes(image, **options) == ex.png_bytes(RGB)


def test_psnr_in_the_unit_range_requires_data_range():
    original = (RGB // 2 / 255)[None]
    with pytest.raises(ex.InputError, match="data_range"):
        ex.psnr(original + 0.1, original)
    for values in (original, original.flatten(2)):  # An MSE of 0.01 at a peak of 1 is 20 dB.
        assert ex.psnr(values + 0.1, values, data_range=(0, 1)).item() == pytest.approx(20)


@pytest.mark.parametrize("data_range", [1, (1, 0), (0, 0), (0, math.inf), (0, 1, 2), "01"])
def test_an_invalid_data_range_is_refused(data_range):
    with pytest.raises(ex.InputError, match="data_range"):
        ex.load_image(RGB / 255, data_range=data_range)
