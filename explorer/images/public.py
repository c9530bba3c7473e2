"""The image functions of the Python API, which take an image in any common form."""

import io
import math
import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from explorer.core.validation import PIXEL_MAGNITUDE_LIMIT
from explorer.errors import InputError, describe_type, validate_integer
from explorer.images.pixels import (
    convert_to_pillow,
    encode_png,
    fit_pixels,
    make_image_grid,
    normalize_pixels,
    quantize_pixels,
)
from explorer.images.reading import WORKING_SIZE, Source, read_pixels
from explorer.images.value_range import (
    SIGNED_RANGE,
    UNIT_RANGE,
    DataRange,
    check_data_range,
    infer_data_range,
    rescale_to_signed,
)

MIN_VALUES_FOR_SCALE_CHECK = 48  # Fewer values of pure noise may all be positive by chance.
MAX_IMAGE_SIZE = 2**14

ImageLike = Tensor | np.ndarray | Image.Image | Source


def load_image(
    source: ImageLike, size: int | None = WORKING_SIZE, *, data_range: DataRange | None = None
) -> Tensor:
    """Return the image as (3, H, W) float32 in [-1, 1], with its longer side at most `size`.

    `data_range` is (black, white) of a float input. If it is None and ambiguous, this raises.
    """
    if _is_file_or_pillow(source):
        return normalize_pixels(read_pixels(source, size))  # type: ignore[arg-type]
    first, *rest = _ensure_batch(_convert_to_images(source, data_range))
    if rest:
        raise InputError("one_picture", count=1 + len(rest))
    return normalize_pixels(read_pixels(convert_to_pillow(quantize_pixels(first)), size))


def fit_image(
    image: ImageLike, shape: Sequence[int], *, data_range: DataRange | None = None
) -> Tensor:
    """Crops an image, or each of a batch, around the centre, and resizes it to (C, H, W)."""
    expected = "(1, H, W), (3, H, W)"
    target_shape = validate_image_shape(shape, (3,), expected)
    if target_shape[0] not in (1, 3):
        raise InputError("image_shape", expected=expected, given=target_shape)
    images = _convert_to_images(image, data_range)
    fitted = torch.stack(
        [fit_pixels(pixels, target_shape) for pixels in quantize_pixels(_ensure_batch(images))]
    )
    return normalize_pixels(fitted if images.ndim == 4 else fitted[0])


def png_bytes(
    image: ImageLike, smallest: bool = False, *, data_range: DataRange | None = None
) -> bytes:
    """Encode an image as a PNG without metadata. A batch becomes a square grid."""
    batch = _ensure_batch(_convert_to_images(image, data_range, if_ambiguous=SIGNED_RANGE))
    grid = make_image_grid(batch, columns=math.ceil(math.sqrt(len(batch))))
    return encode_png(quantize_pixels(grid), smallest)


def psnr(
    estimate: ImageLike, original: ImageLike, *, data_range: DataRange | None = None
) -> Tensor:
    """10·log₁₀(2²/MSE) in dB for each image of a batch, the estimate clipped as it is shown.

    Floats may also be a batch of chosen pixels, such as `images[..., mask]`. `data_range` is
    (black, white) of both float inputs, and is required for (0, 1).
    """
    x, x0 = (
        _convert_to_psnr_batch(estimate, data_range),
        _convert_to_psnr_batch(original, data_range),
    )
    try:
        np.broadcast_shapes(x.shape, x0.shape)
    except ValueError as error:
        shapes = {"estimate": tuple(x.shape), "original": tuple(x0.shape)}
        raise InputError("shapes_differ", **shapes) from error
    if x0.device != x.device:
        x0 = x0.cpu().to(x.dtype).to(x.device)
    return 10 * torch.log10(4 / (x.clamp(-1, 1) - x0).square().flatten(1).mean(1))


def validate_image_shape(shape: Any, lengths: Collection[int], expected: str) -> tuple[int, ...]:
    """`shape` as a tuple of positive integers, if it has one of these lengths."""
    sides = shape.tolist() if isinstance(shape, Tensor | np.ndarray) and shape.ndim == 1 else shape
    if not isinstance(sides, tuple | list):
        raise InputError("image_shape", expected=expected, given=describe_type(shape))
    if len(sides) not in lengths:
        raise InputError("image_shape", expected=expected, given=tuple(sides[:8]))
    return tuple(validate_integer("shape", side, 1, MAX_IMAGE_SIZE) for side in sides)


def _is_file_or_pillow(value: object) -> bool:
    source_types = (str, os.PathLike, bytes, bytearray, memoryview, Image.Image)
    binary_file = hasattr(value, "read") and not isinstance(value, io.TextIOBase)
    return isinstance(value, source_types) or binary_file


def _create_image_type_error(value: object) -> InputError:
    return InputError("not_a_picture", given=describe_type(value))


def _convert_to_tensor(value: Any) -> Tensor:
    """A tensor or an array as a tensor: uint8, or floating-point in at least float32."""
    try:
        x = value if isinstance(value, Tensor) else torch.from_numpy(value.copy())
    except (AttributeError, TypeError, ValueError) as error:
        raise _create_image_type_error(value) from error
    if not x.is_floating_point() and x.dtype not in (torch.uint8, torch.bool):
        raise _create_image_type_error(value)
    if x.is_floating_point():
        return x.to(torch.promote_types(x.dtype, torch.float32))
    return x.byte() * 255 if x.dtype == torch.bool else x


def _convert_to_floats(
    value: Any, data_range: DataRange | None, if_ambiguous: DataRange | None
) -> Tensor:
    """Any image in [-1, 1], with its channels first. Floats in [-1, 1] keep their axes."""
    if _is_file_or_pillow(value):
        return normalize_pixels(read_pixels(value, None))
    x = _convert_to_tensor(value)
    if x.ndim not in (2, 3, 4) or (not x.numel() and not x.is_floating_point()):
        raise _create_image_type_error(value)
    if not x.is_floating_point():
        return normalize_pixels(_normalize_channels(x, value))
    if data_range is None:
        data_range = infer_data_range(_validate_scale(x)) or if_ambiguous
    if data_range is None:
        raise _create_range_error(x)
    if (data_range := check_data_range(data_range)) == SIGNED_RANGE:
        return x
    return _normalize_channels(127.5 * (rescale_to_signed(x, data_range) + 1), value) / 127.5 - 1


def _create_range_error(x: Tensor) -> InputError:
    low, high = float(x.detach().min()), float(x.detach().max())
    return InputError("float_image_range", low=low, high=high)


def _normalize_channels(x: Tensor, value: object) -> Tensor:
    """Pixels in 0..255 with their channel axis before H and W, and any alpha over white."""
    pixels = x[None] if x.ndim == 2 else x
    first, last = (pixels.shape[axis] in (1, 3, 4) for axis in (-3, -1))
    if last and (not first or isinstance(value, np.ndarray)) and x.ndim > 2:  # NumPy's default.
        pixels = pixels.movedim(-1, -3)
    elif not first:
        raise _create_image_type_error(value)
    if pixels.shape[-3] == 4:
        colours, alpha = pixels.float().split(3, dim=-3)
        pixels = (255 - (255 - colours) * alpha / 255).round()
    return pixels


def _validate_scale(x: Tensor) -> Tensor:
    """Refuses floats on the scale 0..255. Heavy noise goes as high, but also as far below zero."""
    if x.numel():
        low, high = float(x.detach().min()), float(x.detach().max())
        is_one_sided = PIXEL_MAGNITUDE_LIMIT < high < math.inf and low > -high / 4
        if is_one_sided and (x.numel() >= MIN_VALUES_FOR_SCALE_CHECK or torch.equal(x, x.round())):
            raise InputError("float_pixels", high=high)
    return x


def _convert_to_images(
    value: object, data_range: DataRange | None, if_ambiguous: DataRange | None = None
) -> Tensor:
    """(C, H, W) or (N, C, H, W) in [-1, 1], with one or three channels."""
    x = _convert_to_floats(value, data_range, if_ambiguous)
    if x.ndim not in (3, 4) or x.shape[-3] not in (1, 3) or not x.numel():
        raise _create_image_type_error(value)
    return x.detach()


def _ensure_batch(images: Tensor) -> Tensor:
    return images if images.ndim == 4 else images[None]


def _convert_to_psnr_batch(value: object, data_range: DataRange | None) -> Tensor:
    """A batch for `psnr`. Three axes of floats are (N, C, chosen pixels) if C is 1 or 3."""
    if "float" in str(getattr(value, "dtype", "")):
        x = _convert_to_tensor(value)
        # A noisy estimate does not reveal its range, so (0, 1) must be stated for both inputs.
        if data_range is None and infer_data_range(_validate_scale(x)) == UNIT_RANGE:
            raise _create_range_error(x)
        data_range = SIGNED_RANGE if data_range is None else check_data_range(data_range)
        if (x.ndim == 3 and x.shape[1] in (1, 3)) or (isinstance(value, Tensor) and x.ndim == 2):
            return rescale_to_signed(x, data_range)
    x = _convert_to_floats(value, data_range, None)
    if x.ndim not in (3, 4) or x.shape[-3] not in (1, 3):
        raise _create_image_type_error(value)
    return _ensure_batch(x)
