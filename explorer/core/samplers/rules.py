"""Step rules: each sampler's map from x_t to x_u. `step.t.a` is a_t, and `step.u.sigma` σ_u."""

import math

from torch import Tensor

from explorer.core.forward import compute_step_variance
from explorer.core.model import Prediction
from explorer.core.normal import Normal
from explorer.core.posterior import (
    LEARNED,
    Transition,
    compute_ddim_posterior,
    compute_large_variance_posterior,
    compute_learned_variance,
    compute_markov_posterior,
)
from explorer.core.samplers.step import Edit, Step
from explorer.core.schedule import SchedulePoint

# One Gaussian transition.


def _sample_transition(
    q: Transition, step: Step, edit: Edit | None, is_variance_learned: bool = False
) -> Tensor:
    """x_u ~ q, with x̂₀ for x₀."""
    step.transition, now = q, step.now
    p = Normal.from_moments(q.mean(now.x0_hat, now.eps_hat), q.variance)
    if is_variance_learned:
        beta = compute_step_variance(q.u, q.t)
        p = Normal(p.mean, compute_learned_variance(p.variance, beta, q.from_x0, now.x0_variance))
    if edit:
        p = edit(p, step)
    return p.draw(step.z()) if q.variance else p.mean


def step_ddpm(step: Step, variance: str = "small", edit: Edit | None = None) -> Tensor:
    """Algorithm 2 of Ho et al. 2020: the posterior with x̂₀ for x₀, and variance β̃ or β."""
    posterior = (
        compute_large_variance_posterior if variance == "large" else compute_markov_posterior
    )
    return _sample_transition(posterior(step.t, step.u), step, edit, variance == LEARNED)


def step_ddim(step: Step, eta: float = 0.0, edit: Edit | None = None) -> Tensor:
    """x_u = a_u·x̂₀ + √(σ_u² − η²β̃)·ε̂ + η√β̃·z (Song et al. 2021, equation 12)."""
    return _sample_transition(compute_ddim_posterior(step.t, step.u, eta), step, edit)


# Exponential integrators (Lu et al. 2022): x_u = (a_u/a_t)·x_t − a_u ∫ e^(−λ) ε̂ dλ.


def _integrate_constant_eps(prediction: Prediction, u: SchedulePoint, eps: Tensor) -> Tensor:
    """With ε̂ held at `eps`: x_u = (a_u/a_t)·x_t − σ_u (e^h − 1)·eps."""
    h = u.lam - prediction.moment.lam
    return u.a / prediction.moment.a * prediction.x - u.sigma * math.expm1(h) * eps


def step_dpm1(step: Step) -> Tensor:
    """DPM-Solver-1 holds ε̂ at its first value."""
    return _integrate_constant_eps(step.now, step.u, step.now.eps_hat)


def step_dpm2(step: Step) -> Tensor:
    """DPM-Solver-2 holds ε̂ at its value half way."""
    now, half = step.now, step.get_intermediate_point(1 / 2)
    middle = step.predict(_integrate_constant_eps(now, half, now.eps_hat), half)
    weight = step.h / 2 / (half.lam - step.t.lam)  # 1, unless `half` was rounded to an integer t.
    return _integrate_constant_eps(now, step.u, now.eps_hat.lerp(middle.eps_hat, weight))


def step_dpm3(step: Step) -> Tensor:
    """DPM-Solver-3 takes ε̂ as linear in λ, with slopes from h/3 and then from 2h/3."""
    now, eps = step.now, step.now.eps_hat

    def integrate_linear_eps(u: SchedulePoint, through: Prediction) -> Tensor:
        h = u.lam - step.t.lam
        slope = (through.eps_hat - eps) / (through.moment.lam - step.t.lam)
        return _integrate_constant_eps(now, u, eps) - u.sigma * (math.expm1(h) - h) * slope

    third, two_thirds = step.get_intermediate_point(1 / 3), step.get_intermediate_point(2 / 3)
    first = step.predict(_integrate_constant_eps(now, third, eps), third)
    second = step.predict(integrate_linear_eps(two_thirds, first), two_thirds)
    return integrate_linear_eps(step.u, second)


# General-purpose solvers, in t. Euler's rule in the level s equals DDIM.


def _compute_drift(step: Step, at: Prediction, fraction: float = 1 / 2) -> Tensor:
    """f·x − fraction·g²·score: ½ for the probability-flow ODE, and 1 for the reverse SDE."""
    schedule, t = step.model.schedule, at.moment.t
    return schedule.f(t) * at.x - fraction * schedule.g(t) ** 2 * at.score


def step_euler(step: Step) -> Tensor:
    """Euler's rule follows the first slope."""
    return step.now.x + step.dt * _compute_drift(step, step.now)


def step_heun(step: Step) -> Tensor:
    """Heun's rule follows the mean of the first slope and the slope at Euler's result."""
    x, dt = step.now.x, step.dt
    k1 = _compute_drift(step, step.now)
    k2 = _compute_drift(step, step.predict(x + dt * k1, step.u))
    return x + dt * (k1 + k2) / 2


def step_rk4(step: Step) -> Tensor:
    """The classical Runge–Kutta rule."""
    x, dt, half = step.now.x, step.dt, step.get_schedule_point(step.t.t + step.dt / 2)
    to_half = half.t - step.t.t
    k1 = _compute_drift(step, step.now)
    k2 = _compute_drift(step, step.predict(x + to_half * k1, half))
    k3 = _compute_drift(step, step.predict(x + to_half * k2, half))
    k4 = _compute_drift(step, step.predict(x + dt * k3, step.u))
    return x + dt * (k1 + 2 * k2 + 2 * k3 + k4) / 6


def step_euler_maruyama(step: Step) -> Tensor:
    """x_u = x_t + (f·x_t − g²·score)·Δt + g·√|Δt|·z, on the reverse SDE (Song et al. 2021)."""
    diffusion = step.model.schedule.g(step.t.t) * math.sqrt(-step.dt) * step.z()
    return step.now.x + step.dt * _compute_drift(step, step.now, fraction=1) + diffusion
