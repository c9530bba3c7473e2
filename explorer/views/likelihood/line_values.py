"""Each line of the ELBO's derivation, evaluated as written on one point of 1-D data.

A line returns one value per Monte Carlo sample. Their mean is the line's value, in nats.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from explorer.core.likelihood.chain import Chain
from explorer.core.likelihood.estimators import Evidence, log_likelihood_by_quadrature
from explorer.core.model import Model, compute_prediction
from explorer.core.noise import NoiseStream
from explorer.core.normal import Normal
from explorer.core.schedule import Schedule

SAMPLE_COUNT = 2000
CENTRE_NOISE_LEVEL, LOG_EXTENT_RATE = 0.7, 0.8


def create_growing_chain(T: int) -> Schedule:
    """Return T log-uniform noise levels around CENTRE_NOISE_LEVEL. Their range grows with T."""
    log_extent = LOG_EXTENT_RATE * math.log(T)
    levels = (
        CENTRE_NOISE_LEVEL * torch.linspace(-log_extent, log_extent, T, dtype=torch.float64).exp()
    )
    return Schedule(torch.cat([levels.new_zeros(1), -torch.log1p(levels**2)]))


@dataclass(frozen=True)
class ChainSamples:
    """x_{t−1}, x_t and the prediction x̂₀(x_t), each of shape (SAMPLE_COUNT, T)."""

    previous: Tensor
    x: Tensor
    x0_hat: Tensor


class Derivation:
    def __init__(self, model: Model, x0: float, variance: str, seed: int) -> None:
        self.model, self.chain = model, Chain(model.schedule, variance)
        self.x0, self.t = torch.tensor(x0, dtype=torch.float64), torch.arange(1, self.chain.T + 1)
        self.noise = NoiseStream(seed, "derivation", (SAMPLE_COUNT, self.chain.T))
        self.path, self.independent = self._sample_trajectories(), self._sample_separate_steps()

    @cached_property
    def exact(self) -> float:
        return -log_likelihood_by_quadrature(self.model, float(self.x0), self.chain.variance)

    def evaluate_importance(self) -> Evidence:
        return Evidence(-self.evaluate_jensen()[None])

    def evaluate_jensen(self) -> Tensor:
        """q(x_{1:T} | x₀) is one Gaussian in T dimensions, and is evaluated as such."""
        a, variance = self.chain.a, self.chain.level**2
        covariance = torch.outer(a, a) * torch.minimum(variance[:, None], variance)
        joint = torch.distributions.MultivariateNormal(a * self.x0, covariance)
        log_p = self._compute_log_prior(self.path) + self._compute_log_p(self.path).sum(1)
        return joint.log_prob(self.path.x) - log_p

    def evaluate_markov(self) -> Tensor:
        log_q = self.chain.compute_forward_step(self.t, self.path.previous).log_density(self.path.x)
        return -self._compute_log_prior(self.path) - (self._compute_log_p(self.path) - log_q).sum(1)

    def evaluate_bayes(self) -> Tensor:
        path, log_p = self.path, self._compute_log_p(self.path)
        marginal = self.chain.compute_marginal(self.t, self.x0).log_density(path.x)
        steps = (
            log_p[:, 1:] - self._compute_log_posterior(path) + marginal[:, :-1] - marginal[:, 1:]
        )
        return -self._compute_log_prior(path) - steps.sum(1) - (log_p[:, 0] - marginal[:, 0])

    def evaluate_telescope(self) -> Tensor:
        return self._sum_three_parts(self.path)

    def evaluate_separate(self) -> Tensor:
        return self._sum_three_parts(self.independent)

    def evaluate_closed_form(self) -> Tensor:
        return self._add_boundary_terms(self._compute_q(self.independent).kl(self._p_steps))

    def evaluate_marginal(self) -> Tensor:
        """L_T's q(x_T | x₀) is built one step at a time: means shrink, and variances add."""
        mean, variance = self.x0, torch.zeros_like(self.x0)
        for beta in self.chain.beta:
            mean, variance = (1 - beta).sqrt() * mean, (1 - beta) * variance + beta
        steps = self._compute_q(self.independent).kl(self._p_steps).sum(1)
        return (
            Normal(mean, variance).kl(self.chain.prior)
            + steps
            - self._compute_log_p(self.independent)[:, 0]
        )

    def evaluate_square(self) -> Tensor:
        """q's posterior is read off the exponent of q(x_t | x_{t−1})·q(x_{t−1} | x₀)."""
        beta, alpha_bar = self.chain.beta[1:], self.model.schedule.alpha_bar[1:-1]
        precision = (1 - beta) / beta + 1 / (1 - alpha_bar)
        weighted_mean = (1 - beta).sqrt() / beta * self.independent.x[:, 1:]
        weighted_mean = weighted_mean + alpha_bar.sqrt() / (1 - alpha_bar) * self.x0
        return self._add_boundary_terms(
            Normal(weighted_mean / precision, 1 / precision).kl(self._p_steps)
        )

    def evaluate_posterior(self) -> Tensor:
        beta, alpha_bar = self.chain.beta[1:], self.model.schedule.alpha_bar
        previous, current = alpha_bar[1:-1], alpha_bar[2:]
        mean = (
            previous.sqrt() * beta * self.x0
            + (1 - beta).sqrt() * (1 - previous) * self.independent.x[:, 1:]
        )
        q = Normal(mean / (1 - current), (1 - previous) / (1 - current) * beta)
        return self._add_boundary_terms(q.kl(self._p_steps))

    def evaluate_gaussians(self) -> Tensor:
        q, p = self._compute_q(self.independent), self._p_steps
        variance_terms = (p.variance / q.variance).log() + q.variance / p.variance - 1
        return self._add_boundary_terms((variance_terms + (q.mean - p.mean) ** 2 / p.variance) / 2)

    def evaluate_means(self) -> Tensor:
        q, p = self._compute_q(self.independent), self._p_steps
        return self._add_boundary_terms(
            (q.mean - p.mean) ** 2 / (2 * p.variance) + self.chain.variance_cost
        )

    def evaluate_noise_error(self) -> Tensor:
        weighted = self.chain.eps_weight * self._eps_error
        return self._add_boundary_terms(weighted[:, 1:] + self.chain.variance_cost)

    def evaluate_simple(self) -> Tensor:
        return self._eps_error.mean(1)

    def _sample_trajectories(self) -> ChainSamples:
        states, z = [self.x0.expand(SAMPLE_COUNT)], self.noise.sample_normal()
        for t in range(1, self.chain.T + 1):
            states.append(self.chain.compute_forward_step(t, states[-1]).draw(z[:, t - 1]))
        return self._predict_samples(
            torch.stack(states[:-1], dim=1), torch.stack(states[1:], dim=1)
        )

    def _sample_separate_steps(self) -> ChainSamples:
        x = self.chain.compute_marginal(self.t, self.x0).draw(self.noise.sample_normal())
        return self._predict_samples(
            self.chain.compute_posterior(self.t, x, self.x0).draw(self.noise.sample_normal()), x
        )

    def _predict_samples(self, previous: Tensor, x: Tensor) -> ChainSamples:
        at = self.model.schedule.at
        predictions = [
            compute_prediction(self.model, x[:, t - 1, None], at(t)).x0_hat for t in self.t.tolist()
        ]
        return ChainSamples(previous, x, torch.cat(predictions, dim=1))

    def _compute_log_prior(self, samples: ChainSamples) -> Tensor:
        return self.chain.prior.log_density(samples.x[:, -1])

    def _compute_log_p(self, samples: ChainSamples) -> Tensor:
        return self.chain.compute_reverse_step(self.t, samples.x, samples.x0_hat).log_density(
            samples.previous
        )

    def _compute_q(self, samples: ChainSamples) -> Normal:
        return self.chain.compute_posterior(self.t[1:], samples.x[:, 1:], self.x0)

    def _compute_log_posterior(self, samples: ChainSamples) -> Tensor:
        return self._compute_q(samples).log_density(samples.previous[:, 1:])

    @property
    def _p_steps(self) -> Normal:
        return self.chain.compute_reverse_step(
            self.t[1:], self.independent.x[:, 1:], self.independent.x0_hat[:, 1:]
        )

    @property
    def _eps_error(self) -> Tensor:
        return ((self.independent.x0_hat - self.x0) / self.chain.level) ** 2

    def _sum_three_parts(self, samples: ChainSamples) -> Tensor:
        log_q_end = self.chain.compute_marginal(self.chain.T, self.x0).log_density(samples.x[:, -1])
        log_p = self._compute_log_p(samples)
        steps = (self._compute_log_posterior(samples) - log_p[:, 1:]).sum(1)
        return log_q_end - self._compute_log_prior(samples) + steps - log_p[:, 0]

    def _add_boundary_terms(self, steps: Tensor) -> Tensor:
        prior = self.chain.compute_marginal(self.chain.T, self.x0).kl(self.chain.prior)
        return prior + steps.sum(1) - self._compute_log_p(self.independent)[:, 0]
