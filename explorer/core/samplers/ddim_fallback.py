"""Wrappers that take a DDIM step where a rule would be numerically unstable.

All such steps lie at the ends of a schedule. x̂₀ hardly changes there, and DDIM's step is exact
for a constant x̂₀.
"""

from dataclasses import replace

from torch import Tensor

from explorer.core.model import Prediction
from explorer.core.samplers.grids import MAX_NOISE_LEVEL
from explorer.core.samplers.rules import step_ddim
from explorer.core.samplers.step import Rule, Step
from explorer.core.schedule import FlowSchedule

MAX_SCALED_DRIFT = 12.5  # Of |f|·T. The linear schedule ends at 10.1.


def wrap_x0_solver(rule: Rule) -> Rule:
    """DDIM takes the last step, because λ is infinite at t = 0."""
    return lambda step: step_ddim(step) if step.u.sigma == 0 else rule(step)


def wrap_eps_solver(rule: Rule) -> Rule:
    """Also use DDIM above MAX_NOISE_LEVEL, where large steps in λ magnify errors in ε̂."""

    def step_with_fallback(step: Step) -> Tensor:
        if step.u.level >= 0.99 * MAX_NOISE_LEVEL:
            return step_ddim(step)
        if step.t.level <= MAX_NOISE_LEVEL:
            return rule(step)
        max_level_point = step.model.schedule.get_point_at_level(MAX_NOISE_LEVEL)
        remaining_step = replace(
            step,
            now=Prediction(
                max_level_point, step_ddim(replace(step, u=max_level_point)), step.now.x0_hat
            ),
        )
        x_u = rule(remaining_step)
        step.calls, step.probes = remaining_step.calls, remaining_step.probes
        return x_u

    return wrap_x0_solver(step_with_fallback)


def wrap_drift_solver(rule: Rule) -> Rule:
    """DDIM also takes a long step near the pole that f has where ᾱ tends to 0."""
    capped_rule = wrap_eps_solver(rule)

    def step_with_fallback(step: Step) -> Tensor:
        schedule = step.model.schedule
        drift = max(-schedule.f(step.t.t), -schedule.f(step.u.t))
        is_near_pole = drift * schedule.T > MAX_SCALED_DRIFT and drift * abs(step.dt) > 0.5
        return step_ddim(step) if is_near_pole else capped_rule(step)

    return wrap_x0_solver(step_with_fallback)


def wrap_ode_solver(rule: Rule) -> Rule:
    """As `wrap_drift_solver`, except under flow, whose ODE slope ε̂ − x̂₀ has no pole."""
    flow_rule, drift_rule = wrap_x0_solver(rule), wrap_drift_solver(rule)
    return lambda step: (
        flow_rule if isinstance(step.model.schedule, FlowSchedule) else drift_rule
    )(step)
