"""Grids: the times that a sampler visits. They are fractional, and independent of the sampler."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from explorer.core.schedule import Schedule
from explorer.core.validation import convert_to_tensor
from explorer.errors import (
    InputError,
    describe_value,
    validate_choice,
    validate_integer,
    validate_number,
)

MAX_STEPS = 10_000
# Above this noise level, the SNR of x_t is negligible. The cosine schedule reaches 20,000.
MAX_NOISE_LEVEL = 200.0
KARRAS_RHO = 7


def build_uniform_grid(schedule: Schedule, t_start: float, steps: int) -> np.ndarray:
    """Return `steps` + 1 times from `t_start` to 0, uniform in t."""
    return np.linspace(t_start, 0, steps + 1)


def build_quadratic_grid(schedule: Schedule, t_start: float, steps: int) -> np.ndarray:
    """Return times that are uniform in √t (Song et al. 2021)."""
    return t_start * np.linspace(1, 0, steps + 1) ** 2


def build_log_snr_grid(schedule: Schedule, t_start: float, steps: int) -> np.ndarray:
    """Return times that are uniform in λ (Lu et al. 2022)."""
    return _build_warped_grid(np.log, np.exp, schedule, t_start, steps)


def build_karras_grid(schedule: Schedule, t_start: float, steps: int) -> np.ndarray:
    """Return times that are uniform in s^(1/7) (Karras et al. 2022)."""
    return _build_warped_grid(
        lambda s: s ** (1 / KARRAS_RHO), lambda u: u**KARRAS_RHO, schedule, t_start, steps
    )


def _build_warped_grid(
    warp: Callable[[float], float],
    unwarp: Callable[[float], float],
    schedule: Schedule,
    t_start: float,
    steps: int,
) -> np.ndarray:
    """Return times that are uniform in warp(level) down to t = 1, followed by t = 0."""
    max_level = min(schedule.at(t_start).level, MAX_NOISE_LEVEL)
    min_level = min(schedule.at(1).level, max_level / 2)
    warped_levels = np.linspace(warp(max_level), warp(min_level), steps)[1:]
    return np.array([t_start, *(schedule.time_of(unwarp(float(u))) for u in warped_levels), 0])


GRIDS: dict[str, Callable[[Schedule, float, int], np.ndarray]] = {
    "uniform": build_uniform_grid,
    "quadratic": build_quadratic_grid,
    "logsnr": build_log_snr_grid,
    "karras": build_karras_grid,
}


GRID_EXPONENTS = {"uniform": 1, "quadratic": 2}  # The grids that can have times below t = 1.


def build_timesteps(
    name: str, schedule: Schedule, t_start: float, steps: int, min_time: float = 0
) -> list[float]:
    """Return `steps` + 1 times from `t_start` down to 0, or only [0] if `t_start` is 0.

    A grid that would have times between 0 and `min_time` is spaced down to `min_time` instead, so
    that all fine grids take the same last step, and converge to the same result.
    """
    build_grid, steps = (
        GRIDS[validate_choice("grid", name, GRIDS)],
        validate_integer("steps", steps, 1, MAX_STEPS),
    )
    if not t_start:
        return [0.0]
    times = build_grid(schedule, t_start, steps)
    if (
        (exponent := GRID_EXPONENTS.get(name))
        and times[-2] < min_time - 1e-9
        and t_start > min_time
    ):
        roots = np.linspace(t_start ** (1 / exponent), min_time ** (1 / exponent), steps)
        times[1:-1] = roots[1:] ** exponent
    return [float(t) for t in times]


def round_timesteps(times: list[float]) -> list[float]:
    """Return the nearest decreasing grid of distinct integers, from the same first time.

    It has the same number of steps, unless there are too few integers below that time.
    """
    t_start, increasing_times = times[0], [0]
    steps = min(len(times) - 1, math.ceil(t_start))
    for index, t in enumerate(times[-2::-1][: steps - 1], 1):
        max_time = math.ceil(t_start) - (steps - index)
        increasing_times.append(min(max(round(t), increasing_times[-1] + 1), max_time))
    return [t_start, *map(float, increasing_times[::-1])] if t_start else times


def validate_timesteps(schedule: Schedule, timesteps: Sequence[float]) -> list[float]:
    """Return strictly monotonic times. Decreasing times sample, and increasing times invert."""
    error = InputError("timesteps", value=describe_value(timesteps))
    values = convert_to_tensor(timesteps, error, dtype=None).flatten().tolist()
    times = [validate_number("timesteps", t, 0, schedule.T) for t in values]
    directions = {np.sign(second - first) for first, second in pairwise(times)}
    if directions not in ({-1}, {1}):
        raise error
    return times
