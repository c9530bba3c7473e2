"""A custom step rule, as a sampler."""

import inspect
from dataclasses import replace

import torch
from torch import Tensor

from explorer.core.samplers.loop import Trajectory
from explorer.core.samplers.registry import SAMPLERS, Sampler, create_stateless_factory
from explorer.core.samplers.step import Rule, Step
from explorer.errors import InputError, describe_type, validate_choice


def resolve_sampler(value: str | Rule) -> Sampler:
    """Return the sampler of this name, or one that applies this rule at every step."""
    if not callable(value):
        return SAMPLERS[validate_choice("sampler", value, SAMPLERS)]
    name = get_rule_name(value)
    try:
        inspect.signature(value).bind("step")
    except (TypeError, ValueError) as error:
        raise InputError("rule_arguments", name=name) from error

    def apply_validated_rule(step: Step) -> Tensor:
        x_u, expected = value(step), tuple(step.now.x.shape)
        if not isinstance(x_u, Tensor) or x_u.shape != expected:
            raise InputError("rule_output", name=name, expected=expected, given=describe_type(x_u))
        return x_u

    factory, formula = create_stateless_factory(apply_validated_rule), r"\mathrm{rule}(x_t, t, u)"
    return Sampler(name, factory, formula, order=1, grid="uniform", is_custom=True)


def get_rule_name(rule: Rule) -> str:
    name = getattr(rule, "__name__", "")
    return name if name.isidentifier() else "my_rule"


def profile_sampler(plan: Trajectory) -> Sampler:
    """Return the plan's sampler with `calls_per_step` and `adds_noise` measured on two seeds."""
    t_start, trials = plan.times[0], []
    for seed in (0, 1):
        trials.append(next(iter(replace(plan, times=[t_start, 0.9 * t_start], seed=seed))))
    first, second = trials
    return replace(
        plan.sampler,
        calls_per_step=first.calls // plan.model.calls_per_guess,
        adds_noise=not torch.allclose(first.x_u, second.x_u, 1e-4, 1e-4, equal_nan=True),
    )
