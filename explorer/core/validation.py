"""Validation of the batches and arrays that public functions receive."""

import numpy as np
import torch
from torch import Tensor

from explorer.errors import (
    InputError,
    describe_type,
    describe_value,
    validate_integer,
    validate_number,
)

# Noise exceeds [-1, 1] slightly. A magnitude above this indicates another scale, such as 0..255.
PIXEL_MAGNITUDE_LIMIT = 16


def validate_batch(x: object, name: str = "x") -> Tensor:
    """Return the argument `name` in at least float32, if it is a finite float batch (N, ...)."""
    if not isinstance(x, Tensor) or not x.is_floating_point() or x.ndim < 2 or not x.numel():
        raise InputError("not_a_batch", name=name, value=describe_type(x))
    if not x.isfinite().all():
        raise InputError("not_finite", name=name, count=int((~x.isfinite()).sum()))
    return x.to(torch.promote_types(x.dtype, torch.float32))


def validate_pixel_range(images: Tensor, sigma: float = 0, magnitude: float = 1) -> Tensor:
    """Return `images`, unless their scale is like 0..255. `sigma` is the std of their noise.

    `magnitude` is the largest absolute value of the data range.
    A diverged state is also large, but it has both signs, and is accepted.
    """
    max_magnitude = float(images.detach().abs().max())
    if max_magnitude > PIXEL_MAGNITUDE_LIMIT * (magnitude + sigma) and (
        sigma == 0 or images.min() >= 0
    ):
        raise InputError("not_pixels", largest=max_magnitude)
    return images


def validate_clean_batch(x0: object, name: str = "x0") -> Tensor:
    """Validate a clean batch. Points (N, D) may have any scale; more axes mean pixels."""
    x0 = validate_batch(x0, name)
    return validate_pixel_range(x0) if x0.ndim > 2 else x0


def convert_to_tensor(
    values: object, input_error: InputError, dtype: torch.dtype | None = torch.float64
) -> Tensor:
    """Return nested lists, an array or a tensor as a CPU tensor, or raise `input_error`."""
    try:
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise input_error from error
    return tensor.cpu().to(dtype=dtype)  # Moved first: MPS copies nothing into the CPU's float64.


def validate_sample_shape(shape: object) -> tuple[int, ...]:
    """Return the sizes of one sample as a tuple of positive integers."""
    error = InputError("not_a_shape", value=describe_value(shape))
    tensor = convert_to_tensor(shape, error, dtype=None)
    if tensor.ndim != 1 or not len(tensor):
        raise error
    return tuple(validate_integer("shape", size, 1, 2**16) for size in tensor.tolist())


def validate_times(t: object, count: int, T: int) -> float | Tensor:
    """Return `t` as one float for the batch, or as a float64 tensor of shape (count,)."""
    if not isinstance(t, Tensor | np.ndarray | list | tuple):
        return validate_number("t", t, 0, T)
    error = InputError("times_for_each", count=count, T=T)
    times = convert_to_tensor(t, error).detach()
    if times.numel() == 1:
        return validate_number("t", times.item(), 0, T)
    if times.shape[0] != count or times.numel() != count or not times.clamp(0, T).equal(times):
        raise error
    return times.flatten()
