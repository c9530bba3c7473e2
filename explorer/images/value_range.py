"""The values of black and white in a floating-point image: (-1, 1), (0, 1), or as stated."""

import math
from collections.abc import Sequence

from torch import Tensor

from explorer.errors import InputError, validate_number

DataRange = tuple[float, float]

SIGNED_RANGE, UNIT_RANGE = (-1.0, 1.0), (0.0, 1.0)
RESAMPLING_OVERSHOOT = 0.1  # Bicubic resizing leaves values slightly outside 0..1.
LEVEL_TOLERANCE = 1e-3  # In units of 1/255; float32 rounding is below 1e-4.


def check_data_range(data_range: object) -> DataRange:
    """Returns `data_range` as two floats, if it is an increasing pair of finite numbers."""
    if not isinstance(data_range, Sequence) or len(data_range) != 2:
        raise InputError("image_data_range", given=repr(data_range)[:40])
    low, high = (validate_number("data_range", value, -math.inf, math.inf) for value in data_range)
    if not 0 < high - low < math.inf:
        raise InputError("image_data_range", given=(low, high))
    return low, high


def infer_data_range(image: Tensor) -> DataRange | None:
    """Returns the range that the values imply, or None if both (-1, 1) and (0, 1) are plausible.

    The 8-bit level k is k/255 in (0, 1), and (2k − 255)/255 in (-1, 1). So a bright image in
    (-1, 1) has only odd multiples of 1/255, and an image in (0, 1) has even multiples too.
    """
    if not image.numel():
        return SIGNED_RANGE
    image = image.detach()
    low, high = float(image.min()), float(image.max())
    if not -RESAMPLING_OVERSHOOT <= low <= high <= 1 + RESAMPLING_OVERSHOOT:
        return SIGNED_RANGE
    levels = (255 * image).round()
    if (255 * image - levels).abs().max() > LEVEL_TOLERANCE:
        return None
    is_odd = levels % 2 == 1
    if is_odd.all():
        return SIGNED_RANGE
    return UNIT_RANGE if is_odd.any() and low >= 0 else None


def rescale_to_signed(image: Tensor, data_range: DataRange) -> Tensor:
    """Maps `data_range` linearly to (-1, 1)."""
    low, high = data_range
    return image if data_range == SIGNED_RANGE else (image - low) * (2 / (high - low)) - 1
