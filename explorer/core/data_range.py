"""The interval that a model's data lies in, and the affine map between it and [-1, 1]."""

from torch import Tensor

from explorer.core.validation import convert_to_tensor
from explorer.errors import InputError

DataRange = tuple[float, float]  # The minimum and the maximum.

UNIT_RANGE: DataRange = (-1.0, 1.0)


def parse_data_range(value: object) -> DataRange:
    """`value` as two finite, increasing floats."""
    error = InputError("data_range", value=repr(value)[:40])
    limits = convert_to_tensor(value, error)
    if limits.shape != (2,) or not limits.isfinite().all() or limits[0] >= limits[1]:
        raise error
    return float(limits[0]), float(limits[1])


def get_half_width(data_range: DataRange) -> float:
    return (data_range[1] - data_range[0]) / 2


def to_unit_range(x: Tensor, data_range: DataRange) -> Tensor:
    """Map `data_range` to [-1, 1]."""
    return (x - sum(data_range) / 2) / get_half_width(data_range)


def from_unit_range(x: Tensor, data_range: DataRange) -> Tensor:
    """Map [-1, 1] to `data_range`."""
    return x * get_half_width(data_range) + sum(data_range) / 2
