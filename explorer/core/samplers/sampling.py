"""The public functions that sample and invert. Each validates its arguments once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from explorer.core.model import Model, validate_model
from explorer.core.noise import NoiseStream
from explorer.core.samplers.loop import Run, Trajectory
from explorer.core.samplers.run_settings import parse_run_settings
from explorer.core.samplers.step import Rule
from explorer.core.validation import validate_sample_shape
from explorer.errors import InputError, validate_integer

MAX_SAMPLES = 1_000_000
MAX_BATCH_ELEMENTS = 2**29  # 2 GiB in float32. A step holds several tensors of this size.
MIN_PRIOR_SIGMA_RATIO = 0.99  # Of σ_t to σ_T. Below it, x_t has too much signal to be pure noise.


def prior_noise(model: Model, n: int, seed: int, shape: Sequence[int] | None = None) -> Tensor:
    """Return x_T: `n` samples of the prior, each of `shape`, which defaults to the model's."""
    return _sample_prior(validate_model(model), n, seed, shape)


def _sample_prior(model: Model, n: int, seed: int, shape: Sequence[int] | None) -> Tensor:
    is_default = shape is None or (isinstance(shape, Sequence) and not shape)
    sizes = validate_sample_shape(model.sample_shape if is_default else shape)
    batch_shape = (validate_integer("n", n, 1, MAX_SAMPLES), *sizes)
    if math.prod(batch_shape) > MAX_BATCH_ELEMENTS:
        max_n = MAX_BATCH_ELEMENTS // math.prod(sizes)
        raise InputError("batch_too_large", n=n, shape=sizes, limit=MAX_BATCH_ELEMENTS, max_n=max_n)
    return model.schedule.prior_std * NoiseStream(seed, "prior", batch_shape).sample_normal()


def trajectory(
    model: Model,
    sampler: str | Rule | None = None,
    *,
    steps: int | None = None,
    calls: int | None = None,
    x: Tensor | None = None,
    t: float | None = None,
    grid: str | None = None,
    timesteps: Sequence[float] | None = None,
    n: int | None = None,
    shape: Sequence[int] | None = None,
    seed: int = 0,
    clip: bool | None = None,
    eta: float | None = None,
    variance: str | None = None,
) -> Trajectory:
    """Plan a run from the batch `x` at time `t` (default T), or from `n` samples of pure noise.

    `sampler` is a name, or a custom step rule: a function from a Step to x_u.
    It defaults to `model.default_sampler`, whose `eta` and `steps` then apply unless given.
    The run has `steps` steps, or as many as fit in `calls`; `timesteps` gives the grid instead.
    `clip` clamps x̂₀ to the data range. Its default, like that of `grid`, depends on the sampler.
    """
    return plan_run(
        validate_model(model), sampler, x=x, n=n, shape=shape, seed=seed, clip=clip, steps=steps,
        calls=calls, t=t, grid=grid, timesteps=timesteps, eta=eta, variance=variance,
    )  # fmt: skip


def plan_run(
    model: Model,
    sampler: str | Rule | None,
    *,
    x: Tensor | None = None,
    n: int | None = None,
    shape: Sequence[int] | None = None,
    seed: int = 0,
    clip: bool | None = None,
    **arguments: Any,
) -> Trajectory:
    """As `trajectory`, for a caller that has already validated `model`."""
    settings = parse_run_settings(model, sampler, **arguments)
    t_start, t_end = settings.times[0], settings.times[-1]
    if x is not None:
        if n is not None or shape is not None:
            raise InputError("either_or", first="x", second="n, shape")
        return settings.create_trajectory(model.validate_input(x, t_start, "x"), seed, clip)
    sigma, max_sigma = (model.schedule.at(t).sigma for t in (t_start, model.schedule.T))
    if t_start < t_end or sigma < MIN_PRIOR_SIGMA_RATIO * max_sigma:
        raise InputError("t_needs_x", t=t_start)
    noise = _sample_prior(model, 1 if n is None else n, seed, shape)
    model.check_shape(tuple(noise.shape))
    return settings.create_trajectory(noise, seed, clip)


def sample(model: Model, sampler: str | Rule | None = None, **settings: Any) -> Run:
    """Run `trajectory(model, sampler, **settings)` to its end."""
    return trajectory(model, sampler, **settings).run()


def plan_inversion(
    model: Model, x0: Tensor, sampler: str | Rule = "ddim", **settings: Any
) -> Trajectory:
    """Plan the run from the clean batch `x0` to time `t`, on the reversed grid of `sample`."""
    x0 = validate_model(model).validate_input(x0, 0, "x0")
    settings.pop("seed", None)  # Inversion is deterministic.
    clip, n, shape = (settings.pop(key, None) for key in ("clip", "n", "shape"))
    if n is not None or shape is not None:
        raise InputError("either_or", first="x0", second="n, shape")
    run_settings = parse_run_settings(model, sampler, **settings)
    run_settings.check_direction(run_settings.times[::-1])
    if clip is None:
        clip = model.should_clip(len(x0), start=(x0, 0))
    plan = run_settings.create_trajectory(x0, 0, clip)
    return replace(plan, times=plan.times[::-1])


def invert(model: Model, x0: Tensor, sampler: str | Rule = "ddim", **settings: Any) -> Run:
    """Return the x_t that `sample`, with the same settings, maps back to approximately `x0`."""
    return plan_inversion(model, x0, sampler, **settings).run()
