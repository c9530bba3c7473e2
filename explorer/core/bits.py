"""Binomial diffusion on the heartbeat data (Sohl-Dickstein et al. 2015, section 3.1.2).

A heartbeat is 20 bits with a one in every fifth position. Each step resamples a bit with
probability β_t = 1/(T − t + 1), as a one with probability π.
Functions take and return probabilities of a one.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

T, BITS, PERIOD = 2000, 20, 5
BEATS = BITS // PERIOD
PI = 1 / PERIOD
HEARTBEATS = torch.eye(PERIOD, dtype=torch.float64).repeat(1, BEATS)
OPTIMUM = -math.log2(PERIOD)  # The log-likelihood of the data distribution, in bits.

Time = int | Tensor


def compute_marginal(t: Time, x0: Tensor | float) -> Tensor:
    """q(x_t = 1 | x₀). The bit has never been resampled with probability ∏ (1 − β) = (T − t)/T."""
    resample_probability = torch.as_tensor(t, dtype=torch.float64) / T
    return (1 - resample_probability) * x0 + resample_probability * PI


def compute_forward_step(t: Time, x_before: Tensor | float) -> Tensor:
    """q(x_t = 1 | x_{t−1}) = (1 − β_t)·x_{t−1} + β_t·π."""
    beta = 1 / (T + 1 - torch.as_tensor(t, dtype=torch.float64))
    return (1 - beta) * x_before + beta * PI


def compute_bernoulli_probability(x: Tensor, probability_of_one: Tensor) -> Tensor:
    return x * probability_of_one + (1 - x) * (1 - probability_of_one)


@cache
def _build_posterior_table() -> Tensor:
    """q(x_{t−1} = 1 | x_t, x₀) by Bayes' rule, indexed [x₀, x_t, t − 1]."""
    x_t, t = torch.tensor([[0.0], [1.0]], dtype=torch.float64), torch.arange(1, T + 1)
    x0 = x_t[:, None]
    return (
        compute_bernoulli_probability(x_t, compute_forward_step(t, 1))
        * compute_marginal(t - 1, x0)
        / compute_bernoulli_probability(x_t, compute_marginal(t, x0))
    )


def compute_posterior(t: Time, x_t: Tensor, x0: Tensor | float) -> Tensor:
    """q(x_{t−1} = 1 | x_t, x₀). With P(x₀ = 1 | x_t) for x₀, it is the reverse step."""
    if_zero, if_one = (
        torch.lerp(low, high, x_t) for low, high in _build_posterior_table()[:, :, t - 1]
    )
    return torch.lerp(if_zero, if_one, x0)


def compute_kl_bits(q: Tensor, p: Tensor) -> Tensor:
    """KL between Bernoulli(q) and Bernoulli(p), for each element."""
    q, p = q.clamp(0, 1), p.clamp(1e-15, 1 - 1e-15)
    nats = torch.xlogy(q, q) + torch.xlogy(1 - q, 1 - q) - q * p.log() - (1 - q) * (-p).log1p()
    return nats / math.log(2)


def sample_bernoulli(probability_of_one: Tensor, rng: np.random.Generator) -> Tensor:
    return (
        torch.from_numpy(rng.random(tuple(probability_of_one.shape))) < probability_of_one
    ).double()


def sample_heartbeats(n: int, rng: np.random.Generator) -> Tensor:
    return HEARTBEATS[torch.from_numpy(rng.integers(PERIOD, size=n))]


def is_heartbeat(x: Tensor) -> Tensor:
    return (x[:, None] == HEARTBEATS).all(2).any(1)


@cache
def _build_evidence_table() -> Tensor:
    x_t, t = torch.tensor([[0.0], [1.0]], dtype=torch.float64), torch.arange(1, T + 1)
    return (
        compute_bernoulli_probability(x_t, compute_marginal(t, 1))
        / compute_bernoulli_probability(x_t, compute_marginal(t, 0))
    ).log()


def compute_evidence(t: Time, x_t: Tensor) -> Tensor:
    """log q(x_t | x₀ = 1)/q(x_t | x₀ = 0): the log-likelihood ratio of each bit."""
    if_zero, if_one = _build_evidence_table()[:, t - 1]
    return torch.lerp(if_zero, if_one, x_t)


def _compute_phase_posterior(t: Time, ones: Tensor) -> Tensor:
    """q(phase | x_t) depends only on the number of ones at each phase's positions."""
    return (ones * (compute_marginal(t, 1).logit() - compute_marginal(t, 0).logit())).softmax(-1)


def predict_exact_x0(t: Time, x_t: Tensor) -> Tensor:
    """The exact P(x₀ = 1 | x_t)."""
    return _compute_phase_posterior(t, x_t @ HEARTBEATS.T) @ HEARTBEATS


@cache
def compute_optimal_bound() -> float:
    """K*: the bound of the best reverse step with independent bits, computed exactly.

    By symmetry it is five times the cost of phase 0's four bits. That depends on their count of
    ones, and on the other phases' counts in any order.
    """
    t = torch.arange(1, T + 1)[:, None, None]
    counts = torch.cartesian_prod(*[torch.arange(BEATS + 1.0)] * PERIOD)
    counts[:, 1:] = counts[:, 1:].sort().values
    counts, permutation_counts = counts.double().unique(dim=0, return_counts=True)
    combination_counts = torch.tensor([math.comb(BEATS, ones) for ones in range(BEATS + 1)])[
        counts.long()
    ]
    total = counts.sum(1, True)
    on, off = compute_marginal(t, 1), compute_marginal(t, 0)
    joint = on**counts * (1 - on) ** (BEATS - counts) * off ** (total - counts)
    joint = joint * (1 - off) ** (BITS - BEATS - total + counts) / PERIOD
    probability = joint.sum(2, True) * (permutation_counts * combination_counts.prod(1))[:, None]
    prediction, cost = _compute_phase_posterior(t, counts)[..., :1], torch.zeros(())
    for bit, bit_count in ((0.0, BEATS - counts[:, :1]), (1.0, counts[:, :1])):
        x_t = torch.tensor(bit, dtype=torch.float64)
        for x0, x0_probability in ((0, 1 - prediction), (1, prediction)):
            term = compute_kl_bits(
                compute_posterior(t, x_t, x0), compute_posterior(t, x_t, prediction)
            )
            cost = cost + (probability * bit_count * x0_probability * term).sum()
    return -PERIOD * float(cost)
