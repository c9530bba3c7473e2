"""The variational bound: −log p_θ(x₀) ≤ L_T + Σ L_{t−1} + L₀ (Ho et al. 2020, equation 5)."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from explorer.core.data_range import (
    UNIT_RANGE,
    DataRange,
    from_unit_range,
    get_half_width,
    to_unit_range,
)
from explorer.core.display import HtmlDisplayMixin
from explorer.core.likelihood.chain import Chain
from explorer.core.model import Model, Prediction, compute_prediction, validate_model
from explorer.core.noise import NoiseStream
from explorer.core.normal import Normal
from explorer.errors import validate_boolean, validate_integer
from explorer.progress import track_progress

DEFAULT_CALLS = 32
BITS_PER_NAT = 1 / math.log(2)
SATURATION_NOISE_LEVEL = 4
RELATIVE_ERROR_STD = 0.03  # The relative std of one call's squared error, on a small image.


@dataclass(frozen=True)
class Probe:
    """One network call, at x_t ~ q(x_t | x₀), and the term of the bound that it measures."""

    t: int
    now: Prediction
    q: Normal  # q(x_{t−1} | x_t, x₀).
    p: Normal  # p_θ(x_{t−1} | x_t); at t = 1, the decoder.
    bits: Tensor  # L_{t−1}, for each element.
    squared_error: Tensor  # (x̂₀ − x₀)², for each element.


@dataclass(frozen=True)
class Bound(HtmlDisplayMixin):
    """In bits per dimension, for each of N samples. Terms without a call are interpolated."""

    chain: Chain
    prior: Tensor  # L_T, (N,).
    times: Tensor  # The evaluated t, increasing from 1, (K,).
    measured_bits: Tensor  # L_{t−1} at those, (N, K).
    measured_error: Tensor  # The mean of (x̂₀ − x₀)² at those, (N, K).
    data_range: DataRange = UNIT_RANGE

    def __repr__(self) -> str:
        total = f"{len(self.total)} samples, mean {self.total.detach().mean():.4f} bits/dim"
        return f"Bound(total=<{total}>, calls={self.calls})"

    @property
    def calls(self) -> int:
        """The number of network calls for each sample."""
        return len(self.times)

    @property
    def decoder(self) -> Tensor:
        """L₀, (N,)."""
        return self.measured_bits[:, 0]

    @cached_property
    def terms(self) -> Tensor:
        """L_{t−1} for t = 2..T, (N, T − 1). Only the network's error in it is estimated."""
        chain, indices = self.chain, self.times[1:] - 2
        weight = BITS_PER_NAT * (chain.eps_weight / chain.level**2)[1:]
        constant = BITS_PER_NAT * chain.variance_cost
        implied_errors = (self.measured_bits[:, 1:] - constant[indices]) / weight[indices]
        errors = self._interpolate_errors(
            torch.cat([self.measured_error[:, :1], implied_errors], dim=1)
        )
        return errors[:, 1:].mul_(weight).add_(constant)

    @property
    def steps(self) -> Tensor:
        """Σ L_{t−1}, (N,)."""
        return self.terms.sum(1)

    @property
    def total(self) -> Tensor:
        """L_T + Σ L_{t−1} + L₀, (N,)."""
        return self.prior + self.steps + self.decoder

    @property
    def rate(self) -> Tensor:
        """The bits that encode x_t, for t = 1..T: the sum of L_T and all terms above t."""
        return torch.cat([self.terms, self.prior[:, None]], dim=1).flip(1).cumsum(1).flip(1)

    @property
    def distortion(self) -> Tensor:
        """The RMS error of x̂₀ for t = 1..T, on the scale where the data range is 0..255."""
        return (
            127.5
            / get_half_width(self.data_range)
            * self._interpolate_errors(self.measured_error).sqrt()
        )

    @property
    def eps_error(self) -> Tensor:
        """The mean of (ε − ε̂)² for t = 1..T. Its mean over t is L_simple."""
        return self._interpolate_errors(self.measured_error) / self.chain.level**2

    def _interpolate_errors(self, errors: Tensor) -> Tensor:
        """Interpolate `errors` (N, K) to (N, T), linearly in log s after removing their trend.

        The trend grows like s and then saturates. Interpolating the logarithms instead would
        underestimate noisy errors.
        """
        if self.calls == self.chain.T:
            return errors
        level, indices = self.chain.level, self.times - 1
        position = torch.from_numpy(
            np.interp(level.log(), level[indices].log(), np.arange(self.calls))
        )
        trend, lower_index = level / (1 + level / SATURATION_NOISE_LEVEL), position.floor()
        detrended = errors / trend[indices]
        return (
            detrended[:, lower_index.long()]
            .lerp_(detrended[:, position.ceil().long()], position - lower_index)
            .mul_(trend)
        )


def select_probe_times(chain: Chain, calls: int) -> list[int]:
    """Return the t to evaluate. Each bisects the interval with the largest estimated error."""
    log_level = chain.level.log().numpy()
    expected_bits = (chain.eps_weight / (chain.level * (1 + chain.level))).cumsum(0).numpy()
    times = [1, chain.T][: min(calls, chain.T)]
    intervals = [(0.0, 0, chain.T - 1)]
    while len(times) < min(calls, chain.T):
        _, low, high = heapq.heappop(intervals)
        midpoint = np.searchsorted(log_level, (log_level[low] + log_level[high]) / 2)
        middle = int(np.clip(midpoint, low + 1, high - 1))
        times.append(middle + 1)
        for first, last in ((low, middle), (middle, high)):
            if last - first > 1:
                relative_error = RELATIVE_ERROR_STD + (log_level[last] - log_level[first]) ** 2 / 6
                interval_bits = expected_bits[last - 1] - expected_bits[first]
                heapq.heappush(intervals, (-relative_error * interval_bits, first, last))
    return times


class BoundEstimate:
    """Iterating it evaluates the terms. `current_bound` is available after the first one."""

    def __init__(
        self,
        model: Model,
        x0: Tensor,
        calls: int = DEFAULT_CALLS,
        seed: int = 0,
        variance: str = "large",
        clip: bool | None = None,
    ) -> None:
        validate_model(model).check_likelihood(variance)
        x0 = model.validate_input(x0, 0, "images").cpu().double()
        self.model, self.seed, self.chain = model, seed, Chain(model.schedule, variance)
        model.check_data_range(x0)
        self.data_range = model.data_range or UNIT_RANGE
        self.clip = model.data_range is not None if clip is None else validate_boolean("clip", clip)
        self.times = select_probe_times(self.chain, validate_integer("calls", calls, 1, 10**6))
        self.x0 = _quantize_to_8bit(x0, self.data_range) if model.has_pixels else x0
        self._prior = _average_per_sample(
            self.chain.compute_marginal(self.chain.T, self.x0).kl(self.chain.prior)
        )
        self._measured: dict[int, Tensor] = {}

    def __iter__(self) -> Iterator[Probe]:
        for t in self.times:
            probe = self.evaluate_term(t)
            self._measured[t] = torch.stack(
                [*map(_average_per_sample, (probe.bits, probe.squared_error))]
            )
            yield probe

    def evaluate_term(self, t: int) -> Probe:
        """Its noise depends on t, not on `calls`, so all estimates are parts of one full sum."""
        chain, x0 = self.chain, self.x0
        x_t = chain.compute_marginal(t, x0).draw(
            NoiseStream(self.seed, f"bound {t}", x0.shape).sample_normal()
        )
        prediction = compute_prediction(self.model, x_t, self.model.schedule.at(t), self.clip)
        q, p = (
            chain.compute_posterior(t, x_t, x0),
            chain.compute_reverse_step(t, x_t, prediction.x0_hat, prediction.x0_variance),
        )
        if t > 1:
            nats = q.kl(p)
        elif self.model.has_pixels:
            # β̃₂, as in the paper. Under VE that is far below the noise in x₁, hence the minimum.
            p = Normal(p.mean, chain.beta_tilde[:2].max().clamp(min=chain.beta[0] / 2))
            unit_variance = p.variance / get_half_width(self.data_range) ** 2
            decoder = Normal(to_unit_range(p.mean, self.data_range), unit_variance)
            nats = -decoder.compute_log_bin_mass(to_unit_range(x0, self.data_range))
        else:
            nats = -p.log_density(x0)
        return Probe(t, prediction, q, p, BITS_PER_NAT * nats, (prediction.x0_hat - x0) ** 2)

    @property
    def current_bound(self) -> Bound:
        times = sorted(self._measured)
        bits, errors = torch.stack([self._measured[t] for t in times], dim=2)
        return Bound(
            self.chain,
            BITS_PER_NAT * self._prior,
            torch.tensor(times),
            bits,
            errors,
            self.data_range,
        )


def _average_per_sample(values: Tensor) -> Tensor:
    return values.flatten(1).mean(1)


def _quantize_to_8bit(x0: Tensor, data_range: DataRange) -> Tensor:
    """Round `x0` to 8 bits, since the decoder assigns probabilities to 8-bit images."""
    pixels = ((to_unit_range(x0, data_range).clamp(-1, 1) + 1) * 127.5).round()
    return from_unit_range(pixels / 127.5 - 1, data_range)


def elbo(
    model: Model,
    images: Tensor,
    calls: int = DEFAULT_CALLS,
    seed: int = 0,
    variance: str = "large",
    clip: bool | None = None,
) -> Bound:
    """Return the bound on −log p_θ of each image or point, in bits per dimension.

    It evaluates `calls` of the T terms, one network call each, and interpolates the others.
    """
    estimate = BoundEstimate(model, images, calls, seed, variance, clip)
    for _ in track_progress(estimate, len(estimate.times), "ELBO"):
        pass
    return estimate.current_bound


def bound_term(
    model: Model, images: Tensor, t: int, seed: int = 0, variance: str = "large"
) -> Probe:
    """Return L_{t−1} for each element, with the noise that `elbo` uses at `t`."""
    return BoundEstimate(model, images, 1, seed, variance).evaluate_term(
        validate_integer("t", t, 1, model.schedule.T)
    )
