"""One Gaussian step back in time. It is q's posterior, DDPM's step and DDIM's step."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from explorer.core.forward import compute_step_variance
from explorer.core.schedule import SchedulePoint
from explorer.errors import InputError, describe_type, describe_value, validate_number

LEARNED = "learned"
FIXED_VARIANCES = ("small", "large")  # β̃ and β.
VARIANCES = (*FIXED_VARIANCES, LEARNED)
MAX_ETA = 100
MIN_VARIANCE = 1e-20


@dataclass(frozen=True)
class Transition:
    """x_u ~ N(a_u·x₀ + carried·ε, variance·I), from t down to u.

    ε = (x_t − a_t·x₀)/σ_t is the noise in x_t, and `carried` is its coefficient in x_u.
    """

    t: SchedulePoint
    u: SchedulePoint
    carried: float
    variance: float

    def mean(self, x0: Tensor, eps: Tensor) -> Tensor:
        return self.u.a * x0 + self.carried * eps

    @property
    def std(self) -> float:
        return math.sqrt(self.variance)

    @property
    def from_x_t(self) -> float:
        """The mean is also from_x0·x₀ + from_x_t·x_t (Ho et al. 2020, equation 7)."""
        return self.carried / self.t.sigma

    @property
    def from_x0(self) -> float:
        return self.u.a - self.from_x_t * self.t.a

    @property
    def scale(self) -> float:
        """The mean is also scale·(x_t − removed·ε). In DDPM's Algorithm 2, scale = 1/√α_t."""
        return self.u.a / self.t.a

    @property
    def removed(self) -> float:
        """In DDPM's Algorithm 2, removed = β_t/√(1 − ᾱ_t)."""
        return self.t.sigma - self.carried / self.scale


def compute_markov_posterior(t: SchedulePoint, u: SchedulePoint) -> Transition:
    """q(x_u | x_t, x₀) = N(μ̃, β̃), with β̃ = β·σ_u²/σ_t². `Chain` also calls it with tensors."""
    beta_tilde = compute_step_variance(u, t) * (u.sigma / t.sigma) ** 2
    return Transition(t, u, u.sigma * u.level / t.level, beta_tilde)


def compute_large_variance_posterior(t: SchedulePoint, u: SchedulePoint) -> Transition:
    """The same mean μ̃, with variance β. The step to t = 0 adds no noise."""
    return replace(
        compute_markov_posterior(t, u), variance=compute_step_variance(u, t) if u.sigma else 0.0
    )


def compute_ddim_posterior(t: SchedulePoint, u: SchedulePoint, eta: float) -> Transition:
    """The posterior of variance η²·β̃ (Song et al. 2021, equation 7). η = 1 is the Markov chain's.

    Every η keeps the marginals q(x_u | x₀), because fresh noise only replaces carried noise; a
    large η is capped at replacing all of it. A step with increasing t adds no noise.
    """
    variance = min(eta**2 * max(compute_markov_posterior(t, u).variance, 0.0), u.sigma**2)
    return Transition(t, u, math.sqrt(u.sigma**2 - variance), variance)


def posterior(t: SchedulePoint, u: SchedulePoint, eta: float = 1.0) -> Transition:
    """Return q(x_u | x_t, x₀) for two results of `schedule.at`, with u ≤ t.

    The result has `.mean(x0, eps)` and `.variance`, which is η²·β̃ for η = `eta`.
    """
    if not (
        isinstance(t, SchedulePoint)
        and isinstance(u, SchedulePoint)
        and t.sigma
        and u.level <= t.level
    ):
        t_value, u_value = (
            describe_value(point.t) if isinstance(point, SchedulePoint) else describe_type(point)
            for point in (t, u)
        )
        raise InputError("not_schedule_points", t=t_value, u=u_value)
    return compute_ddim_posterior(t, u, validate_number("eta", eta, 0, MAX_ETA))


@dataclass(frozen=True)
class StepVariance:
    """The second half of a network's 2C output channels, which sets a reverse step's variance.

    If `is_interpolated`, −1 means β̃ and 1 means β, linearly in the logarithm (Nichol and Dhariwal
    2021, equation 15). Otherwise the output is the variance itself.
    """

    output: Tensor
    is_interpolated: bool = True


VarianceOutput = Tensor | StepVariance  # A tensor is Var[x₀ | x_t].


def compute_learned_variance(
    beta_tilde: Tensor,
    beta: float | Tensor,
    from_x0: float | Tensor,
    learned: VarianceOutput | None,
) -> Tensor:
    """Var[x_u | x_t], for the β̃ and β of the step from t to u."""
    if learned is None:
        raise InputError("no_learned_variance")
    if isinstance(learned, Tensor):  # The law of total variance.
        return beta_tilde + from_x0**2 * learned
    if not learned.is_interpolated:
        return learned.output.clamp(min=MIN_VARIANCE)
    log_ratio = torch.where(beta_tilde > 0, beta_tilde / beta, 1).log()  # β̃ = 0 if u = 0.
    return beta * torch.exp(log_ratio * (1 - learned.output) / 2)
