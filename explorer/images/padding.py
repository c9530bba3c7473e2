"""Padding of an image to a square, for a model of fixed size that must see all of it."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

BLUR_GRID_SIZE = 6  # The padding retains this many colours along each side.
BLEND_FRACTION = 1 / 24  # Of the side: the distance over which the edge fades into the blur.


def pad_to_square(image: Tensor) -> Tensor:
    """Return the float `image` (C, H, W) in a square that a blur of its edge pixels fills.

    Two thirds of the vertical padding are above the image, where a close-up of a head lacks most.
    """
    height, width = image.shape[1:]
    side = max(height, width)
    top, left = 2 * (side - height) // 3, (side - width) // 2
    padded = pad(image[None], (left, side - width - left, top, side - height - top), "replicate")
    coarse = interpolate(padded, BLUR_GRID_SIZE, mode="area")
    blurred = interpolate(coarse, side, mode="bilinear")
    index = torch.arange(side)
    row_distance = (index - index.clamp(top, top + height - 1)).abs()
    column_distance = (index - index.clamp(left, left + width - 1)).abs()
    weight = (row_distance[:, None] + column_distance) / (BLEND_FRACTION * side)
    return padded.lerp(blurred, weight.clamp(max=1))[0]
