"""The validation of a run's sampler, options and timesteps, which precedes its `Trajectory`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from explorer.core.model import Model
from explorer.core.posterior import MAX_ETA
from explorer.core.samplers.custom_sampler import profile_sampler, resolve_sampler
from explorer.core.samplers.grids import build_timesteps, round_timesteps, validate_timesteps
from explorer.core.samplers.loop import Trajectory
from explorer.core.samplers.registry import DEFAULT_NFE, Sampler
from explorer.core.samplers.step import Rule
from explorer.errors import InputError, validate_boolean, validate_number


@dataclass(frozen=True)
class RunSettings:
    """The validated arguments of a run, except for its initial batch."""

    model: Model
    sampler: Sampler
    sampler_name: str  # As the caller gave it, for error messages.
    options: Mapping[str, Any]
    times: list[float]
    grid: str | None = None
    max_prediction_count: int | None = None  # The budget of a custom rule, whose cost is unknown.

    def check_direction(self, times: list[float]) -> None:
        """Raise InputError if `times` increase and the sampler is stochastic."""
        if times[0] < times[-1] and (self.sampler.adds_noise or self.options.get("eta")):
            raise InputError("cannot_invert", sampler=self.sampler_name)

    def create_trajectory(self, start: Tensor, seed: int, clip: bool | None) -> Trajectory:
        """Return the run from `start`, a batch that has been validated for the model."""
        model, t_start = self.model, self.times[0]
        if clip is None:
            point = model.schedule.at(t_start)
            is_preferred = self.sampler.adds_noise
            clip = model.should_clip(len(start), is_preferred, (start / point.a, point.level))
        clip = validate_boolean("clip", clip)
        plan = Trajectory(model, self.sampler, start, self.times, seed, clip, self.options)
        if self.max_prediction_count is None or not t_start:
            return plan
        sampler = profile_sampler(plan)
        step_count = max(1, self.max_prediction_count // sampler.calls_per_step)
        times = _build_grid(sampler, model, self.grid, t_start, step_count)
        return replace(plan, sampler=sampler, times=times)


def parse_run_settings(
    model: Model,
    sampler: str | Rule | None,
    *,
    steps: int | None = None,
    calls: int | None = None,
    t: float | None = None,
    grid: str | None = None,
    timesteps: Sequence[float] | None = None,
    eta: float | None = None,
    variance: str | None = None,
) -> RunSettings:
    """Validate these arguments of `trajectory` and apply their defaults. `model` is trusted."""
    if sampler is None:
        default = model.default_sampler
        sampler, eta = default.name, default.eta if eta is None else eta
        if steps is None and calls is None and timesteps is None:
            steps = default.steps
    resolved = resolve_sampler(sampler)
    name = resolved.label if callable(sampler) else sampler
    options = _parse_options(model, resolved, name, eta, variance)

    if timesteps is not None:
        if any(other is not None for other in (steps, calls, t, grid)):
            raise InputError("either_or", first="timesteps", second="steps, calls, t, grid")
        times = validate_timesteps(model.schedule, timesteps)
        settings = RunSettings(model, resolved, name, options, times)
        settings.check_direction(times)
        return settings
    t_start = validate_number("t", model.schedule.T if t is None else t, 0, model.schedule.T)
    step_count = _resolve_step_count(resolved, model, t_start, steps, calls)
    times = _build_grid(resolved, model, grid, t_start, step_count)
    budget = step_count if resolved.is_custom and calls is not None else None
    return RunSettings(model, resolved, name, options, times, grid, budget)


def _parse_options(
    model: Model, sampler: Sampler, name: str, eta: float | None, variance: str | None
) -> dict[str, Any]:
    for option, value in (("eta", eta), ("variance", variance)):
        if value is not None and option not in sampler.options:
            raise InputError("unused_option", option=option, sampler=name)
    eta = 0.0 if eta is None else validate_number("eta", eta, 0, MAX_ETA)
    variance = "small" if variance is None else variance
    model.check_variance(variance)
    if sampler.adds_noise or eta:
        model.check_score(f"{name}, eta={eta:g}" if eta else sampler.label)
    return {key: {"eta": eta, "variance": variance}[key] for key in sampler.options}


def _build_grid(
    sampler: Sampler, model: Model, name: str | None, t_start: float, steps: int
) -> list[float]:
    name = sampler.get_default_grid(model.schedule) if name is None else name
    if model.has_integer_timesteps:
        return round_timesteps(build_timesteps(name, model.schedule, t_start, steps))
    return build_timesteps(name, model.schedule, t_start, steps, model.min_grid_time)


def _resolve_step_count(
    sampler: Sampler, model: Model, t_start: float, steps: int | None, calls: int | None
) -> int:
    if steps is not None and calls is not None:
        raise InputError("either_or", first="steps", second="calls")
    if steps is not None:
        return steps
    if calls is not None:
        return sampler.count_steps_within(calls, model.calls_per_guess)
    full_step_count = max(1, math.ceil(t_start))  # One step for each integer t.
    if sampler.adds_noise:
        return full_step_count
    return min(sampler.count_steps_within(DEFAULT_NFE, model.calls_per_guess), full_step_count)
