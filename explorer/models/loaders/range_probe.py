"""Testing whether a network that has no declared data range generates data outside [-1, 1]."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from explorer.core.noise import NoiseStream

Denoise = Callable[[Tensor, float], Tensor]

START_LEVEL, END_LEVEL = 80.0, 0.1
LOW_START_LEVEL = 10.0  # For a network whose error in ε̂ is magnified too much above it.
LEVEL_RATIO = 1.7  # Between consecutive calls.
MAX_MAGNITUDE = 1.25  # Samples of an accurate network for [-1, 1] stay below this,
MAX_OUTLIER_FRACTION = 0.01  # except for this fraction of their values.
OVERSHOOT_PER_ERROR = 3.0  # The RMS error of ε̂, times this, is added to MAX_MAGNITUDE.
MAX_EPS_ERROR = 0.25  # Above it the network is too untrained for its samples to show a range.


@dataclass(frozen=True)
class RangeProbe:
    """The result for one state of a network's weights."""

    top_x0_hat: Tensor  # For fixed noise at the top level. Training changes it, so it is the key.
    max_magnitude: float  # Infinite if the network is too untrained to test.
    is_exceeded: bool


def exceeds_magnitude(x0: Tensor, max_magnitude: float = MAX_MAGNITUDE) -> bool:
    return bool((x0.abs() > max_magnitude).float().mean() > MAX_OUTLIER_FRACTION)


def probe_range(
    denoise: Denoise, shape: tuple[int, ...], level: float, top_y: Tensor, top_x0_hat: Tensor
) -> RangeProbe:
    """Sample a batch of `shape` from `level`. `top_x0_hat` is the output for the noise `top_y`."""
    if (top_x0_hat * top_y).sum().abs() > MAX_EPS_ERROR * top_y.square().sum():
        return RangeProbe(top_x0_hat, math.inf, is_exceeded=False)  # x̂₀ keeps the noise.
    samples = sample_unclipped(
        denoise, level * NoiseStream(0, "prior", shape).sample_normal(), level
    )
    # A posterior mean is no larger than the data, so any excess is the level times ε̂'s error.
    eps_error = max(0, _compute_rms(top_x0_hat) - _compute_rms(samples)) / _compute_rms(top_y)
    if eps_error > MAX_EPS_ERROR:
        return RangeProbe(top_x0_hat, math.inf, is_exceeded=False)
    max_magnitude = MAX_MAGNITUDE + OVERSHOOT_PER_ERROR * eps_error
    return RangeProbe(top_x0_hat, max_magnitude, exceeds_magnitude(samples, max_magnitude))


def sample_unclipped(denoise: Denoise, y: Tensor, level: float) -> Tensor:
    """A short DDPM run with fixed noise, from y = x₀ + level·ε."""
    if level <= END_LEVEL:
        return denoise(y, level) if level else y
    noise = NoiseStream(0, "range probe", y.shape)
    step_count = math.ceil(math.log(level / END_LEVEL, LEVEL_RATIO))
    for lower in np.geomspace(level, END_LEVEL, step_count + 1)[1:].tolist():
        ratio = (lower / level) ** 2
        mean = torch.lerp(denoise(y, level), y, ratio)
        y, level = mean + lower * math.sqrt(1 - ratio) * noise.sample_normal().to(y), lower
    return denoise(y, level)


def _compute_rms(x: Tensor) -> float:
    return float(x.square().mean().sqrt())
