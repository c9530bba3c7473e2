"""Each public image function takes an image in any common form, or raises InputError."""

import contextlib
import io
import math
import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import explorer as ex
from explorer.images import normalize_pixels, quantize_pixels

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
IMAGE = torch.from_numpy(PIXELS).permute(2, 0, 1) / 127.5 - 1
FILE = ex.png_bytes(IMAGE)
FORMS = {
    "tensor": lambda: IMAGE,
    "batch of one": lambda: IMAGE[None],
    "float64 with a gradient": lambda: IMAGE.double().requires_grad_(),
    "float array": IMAGE.numpy,
    "uint8 tensor": lambda: quantize_pixels(IMAGE),
    "uint8 tensor, channels last": lambda: torch.from_numpy(PIXELS),
    "uint8 array": lambda: PIXELS,
    "uint8 array, channels first": lambda: PIXELS.transpose(2, 0, 1),
    "uint8 array, reversed in memory": lambda: PIXELS[..., ::-1].copy()[..., ::-1],
    "uint8 array with alpha": lambda: np.dstack([PIXELS, np.full((6, 8), 255, np.uint8)]),
    "Pillow": lambda: Image.fromarray(PIXELS),
    "bytes": lambda: FILE,
    "open file": lambda: io.BytesIO(FILE),
}
FUNCTIONS = [
    ex.load_image,
    ex.png_bytes,
    lambda x: ex.fit_image(x, (3, 4, 4)),
    lambda x: ex.psnr(x, IMAGE[None]),
    lambda x: ex.psnr(IMAGE[None], x),
]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_is_the_same_image(form):
    assert np.array_equal(Image.open(io.BytesIO(ex.png_bytes(form()))), PIXELS)
    assert torch.equal(ex.load_image(form()), IMAGE)
    assert torch.equal(ex.load_image(form(), 4), ex.load_image(FILE, 4))
    assert torch.equal(ex.fit_image(form(), (3, 6, 6)).squeeze(0), IMAGE[..., 1:7])
    grey, expected = torch.zeros(1, 3, 6, 8), 10 * math.log10(4 / IMAGE.square().mean())
    for decibels in (ex.psnr(form(), grey), ex.psnr(grey, form())):
        assert decibels.tolist() == pytest.approx([expected], abs=1e-4)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_what_is_ambiguous_or_no_image_is_refused(function):
    for wrong, cause in [
        (quantize_pixels(IMAGE).float(), "pixel values"),
        (quantize_pixels(IMAGE) + torch.linspace(-20, 20, 8), "pixel values"),
        (torch.full((3, 1, 1), 200.0), "pixel values"),
        (PIXELS / 127.5 - 1, r"got float64 \(6, 8, 3\)"),
        (PIXELS.astype(np.int64), "got int64"),
        (None, "got NoneType"),
        ([IMAGE], "got list"),
        (io.StringIO("text"), "got StringIO"),
        (b"text", "not an image"),
        (Image.new("I", (8, 6)), "int32"),
        (Image.new("RGB", (0, 0)), "empty"),
    ]:
        with pytest.raises(ex.InputError, match=cause):
            function(wrong)


@given(
    arrays.arrays(
        st.sampled_from(["u1", "u2", "i8", "f2", "f4", ">f4", "f8", "?", "c8", "U1"]),
        arrays.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=4),
    )
)
def test_any_array_gives_a_result_or_an_input_error(array):
    for function in (*FUNCTIONS, lambda x: ex.psnr(x, x)):
        with contextlib.suppress(ex.InputError):
            assert isinstance(function(array), bytes | torch.Tensor)


def test_a_batch_is_fitted_one_by_one_and_saved_as_a_grid():
    batch = torch.stack([IMAGE, -IMAGE, IMAGE.flip(2)])
    fitted = ex.fit_image(batch, (1, 4, 4))
    assert torch.equal(fitted, torch.stack([ex.fit_image(x, (1, 4, 4)) for x in batch]))
    grid = ex.load_image(ex.png_bytes(batch))
    assert grid.shape == (3, 12, 16)
    assert torch.equal(grid[:, 6:, :8], batch[2])
    with pytest.raises(ex.InputError, match="batch size 3"):
        ex.load_image(batch)


@pytest.mark.parametrize("side", [1, 2, 4, 32])
def test_heavy_noise_is_not_taken_for_pixel_values(side):
    x0 = torch.zeros(1, 3, side, side)
    for seed in range(50):
        x_t = ex.add_noise(x0, 1000, ex.schedule("ve"), seed)
        assert 6 < ex.psnr(x_t, x0) < 12  # Nearly all is clipped to ±1, which gives 6.02 dB.
        assert torch.equal(
            ex.load_image(ex.png_bytes(x_t)), normalize_pixels(quantize_pixels(x_t[0]))
        )


def test_psnr_scores_chosen_pixels_and_refuses_other_sizes():
    chosen = torch.zeros(2, 3, 7)
    assert ex.psnr(chosen + 0.2, chosen[..., :1]).tolist() == pytest.approx([20, 20])
    with pytest.raises(ex.InputError, match="matching shapes"):
        ex.psnr(IMAGE, IMAGE[:, :4])


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGBA", "RGBa", "CMYK", "HSV", "F"])
def test_a_pillow_image_of_any_mode_is_read_and_not_modified(mode):
    white = Image.new("RGBA", (8, 6), "white")
    picture = Image.new("F", (8, 6), 1) if mode == "F" else white.convert(mode)
    picture.getexif()[274] = 6
    assert ex.load_image(picture, 4).equal(torch.ones(3, 4, 3))
    assert (picture.size, picture.mode, picture.getexif()[274]) == ((8, 6), mode, 6)


def test_an_arrays_alpha_lies_over_white_as_a_files_does():
    pixel = np.array([[[255, 0, 0, 51]]], np.uint8)
    assert quantize_pixels(ex.load_image(pixel)).flatten().tolist() == [255, 204, 204]


def test_a_stream_that_cannot_seek_is_read():
    reader, writer = os.pipe()
    os.write(writer, FILE)
    os.close(writer)
    with open(reader, "rb") as stream:
        assert torch.equal(ex.load_image(stream), IMAGE)


def test_strokes_may_be_lists_arrays_or_tensors():
    across = [[(0, 0.25), (1, 0.25)]]
    expected = torch.ones(6, 8, dtype=torch.bool)
    expected[:3] = False
    for strokes in (across, np.array(across), torch.tensor(across), [[], *across]):
        for shape in ((6, 8), IMAGE.shape, IMAGE[None].shape, np.array([6, 8])):
            assert torch.equal(ex.mask_of_strokes(strokes, shape, 3 / 8), expected)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ex.mask_of_strokes([(0, 0), (1, 1)], (6, 8), 0.1), "list of lists"),
        (lambda: ex.mask_of_strokes([[(0, 0), (120, 40)]], (6, 8), 0.1), "fractions"),
        (lambda: ex.mask_of_strokes([[(0, math.nan)]], (6, 8), 0.1), "fractions"),
        (lambda: ex.mask_of_strokes(None, (6, 8), 0.1), "list of lists"),
        (lambda: ex.mask_of_strokes([], PIXELS.shape, 0.1), r"got \(6, 8, 3\)"),
        (lambda: ex.mask_of_strokes([], IMAGE, 0.1), "shape must be"),
        (lambda: ex.mask_of_strokes([], (6, 8), 5), "width"),
        (lambda: ex.fit_image(IMAGE, 32), "shape must be"),
        (lambda: ex.fit_image(IMAGE, (32, 32, 3)), "shape must be"),
        (lambda: ex.fit_image(IMAGE, (3, 0, 4)), "shape"),
        (lambda: ex.example_file(IMAGE), "astronaut"),
    ],
)
def test_other_bad_arguments_name_the_cause(call, cause):
    with pytest.raises(ex.InputError, match=cause):
        call()
