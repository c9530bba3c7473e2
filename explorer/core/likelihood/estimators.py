"""log p_θ(x₀) itself, for continuous points: by forward trajectories, and in 1-D by quadrature."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from explorer.core.likelihood.chain import Chain
from explorer.core.model import Model, compute_prediction, validate_model
from explorer.core.noise import NoiseStream
from explorer.core.normal import Normal
from explorer.core.posterior import FIXED_VARIANCES
from explorer.errors import InputError, validate_choice, validate_integer, validate_number

MAX_TRAJECTORIES = 1_000_000
QUADRATURE_RADIUS = 9  # Of a quadrature grid, in standard deviations of q(x_t | x₀).
NODES_PER_STD = 1.5  # Of one step. The trapezoid rule then errs by about e^(−40) on a Gaussian.
MIN_NODES = 241  # A long step has a large std, but a strongly nonlinear mean.


def compute_model_step(model: Model, chain: Chain, t: int, x_t: Tensor) -> Normal:
    """p_θ(x_{t−1} | x_t)."""
    prediction = compute_prediction(model, x_t, model.schedule.at(t))
    return chain.compute_reverse_step(t, x_t, prediction.x0_hat, prediction.x0_variance)


@dataclass(frozen=True)
class Evidence:
    """p_θ(x₀) = E_q[w], with w = p(x_T) ∏ p_θ(x_{t−1} | x_t)/q(x_t | x_{t−1}). In nats."""

    log_weights: Tensor  # (N, trajectories). Their mean is the lower bound.

    @property
    def log_p(self) -> Tensor:
        """log of the mean weight, (N,)."""
        return self.log_weights.logsumexp(1) - math.log(self.log_weights.shape[1])

    @property
    def error(self) -> Tensor:
        """The standard error of `log_p`: that of the mean weight, relative to it."""
        relative = (self.log_weights - self.log_p[:, None]).exp()
        return relative.std(1) / math.sqrt(relative.shape[1])

    @property
    def spread(self) -> Tensor:
        """The standard deviation of log w: the error of a single trajectory."""
        return self.log_weights.std(1)


def weigh_trajectories(
    model: Model, x0: Tensor, trajectories: int, seed: int = 0, variance: str = "large"
) -> Iterator[tuple[Tensor, Evidence]]:
    """Yield x_t and the partial weights for t = 1..T. Those at t = T are complete."""
    validate_model(model).check_likelihood(variance)
    x0 = model.validate_input(x0, 0, "x0").cpu().double()
    if model.has_pixels:
        raise InputError("needs_points")
    count = validate_integer("trajectories", trajectories, 2, max(2, MAX_TRAJECTORIES // len(x0)))
    chain, x = Chain(model.schedule, variance), x0.repeat_interleave(count, dim=0)
    noise, log_w = NoiseStream(seed, "trajectories", x.shape), torch.zeros_like(x)
    for t in range(1, chain.T + 1):
        forward = chain.compute_forward_step(t, x)
        x_t = forward.draw(noise.sample_normal())
        log_w = (
            log_w
            + compute_model_step(model, chain, t, x_t).log_density(x)
            - forward.log_density(x_t)
        )
        x = x_t
        if t == chain.T:
            log_w = log_w + chain.prior.log_density(x)
        yield x, Evidence(log_w.flatten(1).sum(1).view(len(x0), count))


def log_likelihood(
    model: Model, x0: Tensor, trajectories: int = 256, seed: int = 0, variance: str = "large"
) -> Evidence:
    """Annealed importance sampling, or Jarzynski's equality (Sohl-Dickstein et al. 2015, eq. 9)."""
    for _, evidence in weigh_trajectories(model, x0, trajectories, seed, variance):
        final = evidence
    return final


def log_likelihood_by_quadrature(model: Model, x0: float, variance: str = "large") -> float:
    """p_θ(x₀ | x_t) = ∫ p_θ(x₀ | x_{t−1}) p_θ(x_{t−1} | x_t) dx_{t−1}, for t = 1..T, on grids."""
    validate_model(model).check_likelihood(validate_choice("variance", variance, FIXED_VARIANCES))
    model.check_shape((1, 1))
    chain = Chain(model.schedule, variance)
    point = torch.tensor([validate_number("x0", x0, -1e6, 1e6)], dtype=torch.float64)
    step_stds = chain.fixed_variance.sqrt().tolist()
    grid, mass, log_scale = point, torch.ones_like(point), 0.0
    for t in range(1, chain.T + 1):
        marginal = chain.compute_marginal(t, point)
        std, min_step_std = float(marginal.variance.sqrt()), min(step_stds[t - 1 : t + 1])
        count = max(
            MIN_NODES, math.ceil(2 * QUADRATURE_RADIUS * std / min_step_std * NODES_PER_STD)
        )
        nodes = marginal.draw(
            torch.linspace(-QUADRATURE_RADIUS, QUADRATURE_RADIUS, count, dtype=torch.float64)
        )
        kernel = compute_model_step(model, chain, t, nodes[:, None]).log_density(grid)
        peak = kernel.max()
        mass = (kernel - peak).clamp_(min=-600).exp_() @ mass * (nodes[1] - nodes[0])
        log_scale += float(peak + mass.max().log())
        grid, mass = nodes, mass / mass.max()
    return log_scale + float((chain.prior.log_density(grid) + mass.log()).logsumexp(0))
