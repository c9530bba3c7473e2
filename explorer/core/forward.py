"""The forward process: its marginal q(x_t | x₀) and its Markov steps."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from explorer.core.noise import NoiseStream, resolve_seed
from explorer.core.schedule import SCALES, Schedule, SchedulePoint, validate_schedule
from explorer.core.validation import validate_batch, validate_clean_batch, validate_times
from explorer.errors import InputError, describe_type


def sample_forward_noise(x0: Tensor, seed: int) -> Tensor:
    """The ε that `add_noise` uses for this seed. It is the same at every t."""
    return NoiseStream(seed, "forward", x0.shape).sample_normal().to(x0)


def add_noise(
    x0: Tensor,
    t: float | Tensor,
    schedule: Schedule,
    seed: int | None = None,
    noise: Tensor | None = None,
) -> Tensor:
    """Sample q(x_t | x₀): x_t = a_t·x₀ + σ_t·ε, for a batch (N, ...).

    `t` is one number, or one for each sample. ε is `noise`, or else is determined by `seed`. With
    neither, each call draws a new ε from torch's global generator, which `torch.manual_seed` seeds.
    """
    x0, schedule = validate_clean_batch(x0), validate_schedule(schedule)
    if noise is None:
        eps = torch.randn_like(x0) if seed is None else sample_forward_noise(x0, seed)
    elif isinstance(noise, Tensor) and noise.is_floating_point() and noise.shape == x0.shape:
        eps = validate_batch(noise, "noise").to(x0)
    else:
        raise InputError("noise_shape", expected=tuple(x0.shape), given=describe_type(noise))
    if isinstance(t := validate_times(t, len(x0), schedule.T), float):
        schedule_point = schedule.at(t)
        return schedule_point.a * x0 + schedule_point.sigma * eps
    a, sigma = (
        _compute_coefficients(schedule, t)
        .to(x0.dtype)
        .to(x0.device)
        .view(2, -1, *[1] * (x0.ndim - 1))
    )
    return a * x0 + sigma * eps


def _compute_coefficients(schedule: Schedule, t: Tensor) -> Tensor:
    """Return a and σ as (2, N). Integer t are read from the schedule's table, which is faster."""
    if t.frac().any():
        level = t.new_tensor([schedule.at(each).level for each in t.tolist()])
    else:
        level = schedule.levels[t.long()]
    a = SCALES[schedule.scale].a(level)
    return torch.stack([a, a * level])


def compute_step_variance(earlier: SchedulePoint, later: SchedulePoint) -> float:
    """The variance of q(x_later | x_earlier): β = 1 − ᾱ_later/ᾱ_earlier, if variance-preserving."""
    return later.a**2 * (later.level**2 - earlier.level**2)


def markov_walk(x0: Tensor, schedule: Schedule, seed: int | None = None) -> Iterator[Tensor]:
    """Yield x₁..x_T for a batch `x0`: x_t = √(1 − β_t)·x_{t−1} + √β_t·z_t, with independent z_t.

    `seed` determines the z_t. Without it, each call draws a seed from torch's global generator.
    """
    x, schedule = validate_clean_batch(x0), validate_schedule(schedule)
    noise = NoiseStream(resolve_seed(seed), "walk", x.shape)
    for t in range(1, schedule.T + 1):
        earlier, later = schedule.at(t - 1), schedule.at(t)
        step_std = math.sqrt(compute_step_variance(earlier, later))
        x = later.a / earlier.a * x + step_std * noise.sample_normal().to(x)
        yield x
