"""Sampling p(x)·r(x) by editing each reverse step (Sohl-Dickstein et al. 2015, section 2.5)."""

from dataclasses import replace
from typing import Any

from explorer.core.forward import compute_step_variance
from explorer.core.model import Model, compute_prediction, validate_model
from explorer.core.normal import Normal
from explorer.core.samplers.loop import Trajectory
from explorer.core.samplers.registry import SAMPLERS
from explorer.core.samplers.sampling import plan_run, trajectory
from explorer.core.samplers.step import Edit, Step
from explorer.core.validation import convert_to_tensor
from explorer.errors import InputError, describe_type, describe_value, validate_boolean


def observation(value: object, std: object) -> Normal:
    """r(x) = N(value, std²), axis by axis. A std of 0 means known, and inf unobserved."""
    arguments = f"value = {describe_value(value)}, std = {describe_value(std)}"
    error = InputError("observation", value=arguments)
    mean, stds = (convert_to_tensor(argument, error) for argument in (value, std))
    if stds.shape not in ((), mean.shape) or not (mean.isfinite().all() and (stds >= 0).all()):
        raise error
    return Normal(mean, stds.expand_as(mean) ** 2)


def validate_observation(r: object, sample_shape: tuple[int, ...]) -> None:
    """Raise InputError unless `r` is an `observation` of one sample of `sample_shape`."""
    if not isinstance(r, Normal) or r.mean.shape != sample_shape:
        raise InputError("observation", value=describe_type(r.mean if isinstance(r, Normal) else r))


def create_product_edit(r: Normal, annealed: bool = False) -> Edit:
    """The paper's step: p_θ(x_u | x_t)·r(x_u), or with r^((T − u)/T). It is biased at any T.

    The bias arises because r is evaluated at the noisy x_u instead of at x₀.
    """

    def edit_step(p: Normal, step: Step) -> Normal:
        power = 1 - step.u.t / step.model.schedule.T if annealed else 1
        return p.times(Normal(r.mean.to(p.mean), (r.variance / power).to(p.mean)))

    return edit_step


def create_unbiased_edit(posterior: Model) -> Edit:
    """The unbiased step uses r_t(x_t) = E[r(x₀) | x_t]: its mean moves by (β/√α)·∇log r_t.

    r_t is the ratio of the noised posterior to q(x_t), so its gradient is a difference of scores.
    """

    def edit_step(p: Normal, step: Step) -> Normal:
        t, u = step.t, step.u
        step.calls += posterior.calls_per_guess
        gradient = compute_prediction(posterior, step.now.x, t).score - step.now.score
        return Normal(p.mean + compute_step_variance(u, t) * u.a / t.a * gradient, p.variance)

    return edit_step


def perturbed(model: Model, r: Normal, annealed: bool = False, **settings: Any) -> Trajectory:
    """Plan a DDPM run with each step multiplied by `r`. `settings` are those of `sample`."""
    plan = trajectory(model, "ddpm", **settings)
    validate_observation(r, tuple(plan.start.shape[1:]))
    state = model.move_to_state_device(plan.start[:1])
    if state.device != r.mean.device:  # Copy once, not at each step.
        r = Normal(*(each.to(state.dtype).to(state.device) for each in (r.mean, r.variance)))
    return replace(plan, edit=create_product_edit(r, validate_boolean("annealed", annealed)))


def corrected(model: Model, posterior: Model, **settings: Any) -> Trajectory:
    """Plan the chain of `perturbed` without its bias. `posterior` is a mixture's `times(r)`."""
    calls_per_step = (
        validate_model(model).calls_per_guess
        + validate_model(posterior, "posterior").calls_per_guess
    )
    if settings.get("calls") is not None and settings.get("steps") is None:
        settings["steps"] = SAMPLERS["ddpm"].count_steps_within(
            settings.pop("calls"), calls_per_step
        )
    plan = plan_run(model, "ddpm", **settings)
    posterior.check_shape(tuple(plan.start.shape))
    return replace(plan, edit=create_unbiased_edit(posterior))
