"""Masks for inpainting, drawn from brush strokes."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from explorer.errors import InputError, validate_number
from explorer.images.public import validate_image_shape


def mask_of_strokes(
    strokes: Sequence[Sequence[Sequence[float]]], shape: Sequence[int], width: float
) -> Tensor:
    """Return a bool mask (H, W) that is False under the strokes.

    A point (x, y) is in fractions of the sides, from the top left. `shape` ends in H and W, and
    `width` is a fraction of the longer side.
    """
    expected = "(H, W), (C, H, W), (N, C, H, W)"
    *leading, rows, columns = validate_image_shape(shape, (2, 3, 4), expected)
    if leading and leading[-1] not in (1, 3) and columns in (1, 3, 4):  # Channels last.
        raise InputError("image_shape", expected=expected, given=tuple(shape))
    thickness = max(1, round(validate_number("width", width, 0, 1) * max(rows, columns)))
    mask = Image.new("1", (columns, rows), 1)
    canvas = ImageDraw.Draw(mask)
    for stroke in _validate_strokes(strokes):
        points = [(x * columns - 0.5, y * rows - 0.5) for x, y in stroke.tolist()]
        canvas.line(points, fill=0, width=thickness)
        for point in points:
            canvas.circle(point, max(0.5, (thickness - 1) / 2), fill=0)
    return torch.from_numpy(np.array(mask.convert("L")) > 0)


def _validate_strokes(strokes: Sequence[Sequence[Sequence[float]]]) -> list[np.ndarray]:
    """Return each stroke as (N, 2). Values outside [-1, 2] are taken for pixels, and refused."""
    try:
        arrays = [np.asarray(stroke, float) for stroke in strokes if len(stroke)]
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError("stroke_points") from error
    if not all(a.shape[1:] == (2,) and ((a >= -1) & (a <= 2)).all() for a in arrays):
        raise InputError("stroke_points")
    return arrays
