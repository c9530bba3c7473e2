"""The Markov chain that skips no step: its Gaussians, for all t at once and differentiable in β."""

from typing import Any

import torch
from torch import Tensor

from explorer.core.forward import compute_step_variance
from explorer.core.normal import Normal
from explorer.core.posterior import (
    LEARNED,
    VarianceOutput,
    compute_learned_variance,
    compute_markov_posterior,
)
from explorer.core.schedule import SCALES, Schedule, SchedulePoint

Time = int | Tensor  # From 1 to T: one for all, or integers that broadcast against x.


class Chain:
    """Tables in float64, with step t at index t − 1. `variance` chooses p_θ's."""

    def __init__(self, schedule: Schedule, variance: str = "large") -> None:
        self.T, self.variance = schedule.T, variance
        scale, levels = SCALES[schedule.scale], schedule.levels
        # Any: the formulas for one step take these tables as they take numbers.
        tables: Any = (torch.arange(self.T + 1), scale.a(levels), scale.a(levels) * levels)
        t: Any = SchedulePoint(*(table[1:] for table in tables))
        u: Any = SchedulePoint(*(table[:-1] for table in tables))
        q: Any = compute_markov_posterior(t, u)
        self.prior = Normal.from_moments(levels.new_zeros(()), scale.prior_std(levels[-1]) ** 2)
        self.a, self.level, self.signal_decay = t.a, levels[1:], t.a / u.a
        self.beta = torch.as_tensor(compute_step_variance(u, t))
        self.beta_tilde: Tensor = q.variance
        self.from_x0: Tensor = q.from_x0
        self.from_x_t: Tensor = q.from_x_t
        fixed = self.beta if variance == "large" else self.beta_tilde
        self.fixed_variance = torch.cat([self.beta[:1], fixed[1:]])  # β̃₁ = 0 has no density.

    def compute_marginal(self, t: Time, x0: Tensor) -> Normal:
        """q(x_t | x₀) = N(a·x₀, σ²)."""
        return Normal(self.a[t - 1] * x0, (self.a[t - 1] * self.level[t - 1]) ** 2)

    def compute_forward_step(self, t: Time, x_before: Tensor) -> Normal:
        """q(x_t | x_{t−1}) = N(√(1 − β_t)·x_{t−1}, β_t)."""
        return Normal(self.signal_decay[t - 1] * x_before, self.beta[t - 1])

    def compute_posterior(self, t: Time, x_t: Tensor, x0: Tensor) -> Normal:
        """q(x_{t−1} | x_t, x₀) = N(μ̃, β̃_t)."""
        return Normal(self.from_x0[t - 1] * x0 + self.from_x_t[t - 1] * x_t, self.beta_tilde[t - 1])

    def compute_reverse_step(
        self, t: Time, x_t: Tensor, x0_hat: Tensor, x0_variance: VarianceOutput | None = None
    ) -> Normal:
        """p_θ(x_{t−1} | x_t): the posterior with x̂₀ for x₀, and the chosen variance."""
        q = self.compute_posterior(t, x_t, x0_hat)
        if self.variance == LEARNED:
            beta, from_x0 = self.beta[t - 1], self.from_x0[t - 1]
            return Normal(q.mean, compute_learned_variance(q.variance, beta, from_x0, x0_variance))
        return Normal(q.mean, self.fixed_variance[t - 1])

    @property
    def eps_weight(self) -> Tensor:
        """The weight of ‖ε − ε̂‖² in L_{t−1}: β_t²/(2 v_t (1 − β_t)(1 − ᾱ_t)). L_simple drops it."""
        return (self.from_x0 * self.level) ** 2 / (2 * self.fixed_variance)

    @property
    def variance_cost(self) -> Tensor:
        """The part of L_{t−1}, for t = 2..T, that no network can change."""
        zero = torch.zeros(())
        return Normal(zero, self.beta_tilde[1:]).kl(Normal(zero, self.fixed_variance[1:]))
