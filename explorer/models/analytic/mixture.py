"""A mixture of Gaussians: the data for which the best denoiser has a closed form."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from explorer.core.model import Model
from explorer.core.noise import NoiseStream, create_rng, resolve_seed
from explorer.core.normal import Normal
from explorer.core.samplers.perturbation import validate_observation
from explorer.core.schedule import Schedule, SchedulePoint, validate_schedule
from explorer.core.schedule import schedule as create_schedule
from explorer.core.validation import convert_to_tensor
from explorer.errors import (
    InputError,
    describe_type,
    describe_value,
    validate_integer,
    validate_number,
)

PAIRS_PER_CHUNK = 2**16  # Of a point and a component. More would exceed the cache.
MIN_LOG_WEIGHT = -60.0  # As a logarithm, relative to the largest weight. exp is slow far below it.


class GaussianMixture(Model):
    """q(x₀) = Σ_k w_k N(μ_k, std²). `means` is (K, D); the weights are equal by default.

    `std` is one number, or one for each axis.
    """

    def __init__(
        self,
        means: object,
        std: float | Tensor,
        schedule: Schedule | None = None,
        weights: object = None,
    ) -> None:
        error = InputError("means", value=describe_value(means))
        self.means = convert_to_tensor(means, error)
        if self.means.ndim != 2 or not self.means.numel() or not self.means.isfinite().all():
            raise error
        raw_weights = [1.0] * len(self.means) if weights is None else weights
        error = InputError("weights", count=len(self.means), value=describe_value(weights))
        unnormalized_weights = convert_to_tensor(raw_weights, error)
        self.weights = unnormalized_weights / unnormalized_weights.sum()
        if (
            unnormalized_weights.shape != self.means.shape[:1]
            or not (unnormalized_weights.minimum(self.weights) >= 0).all()
        ):
            raise error
        self.std, self.sample_shape = std, (self.means.shape[1],)
        self.variance = _compute_variances(std, self.means.shape[1])
        self.schedule = create_schedule() if schedule is None else validate_schedule(schedule)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if math.prod(shape[1:]) != self.means.shape[1]:
            raise InputError("shape", expected=f"(N, {self.means.shape[1]})", shape=shape)

    def denoise(self, y: Tensor, level: float) -> Tensor:
        """E[x₀ | y] = m + std²/(std² + s²)·(y − m), with m = Σ_k p(k | y)·μ_k."""
        points, variance = y.flatten(1).cpu().double(), self.variance + level**2
        centre = self._compute_centre(points, variance)
        return (centre + self.variance / variance * (points - centre)).to(y).reshape(y.shape)

    def score(self, x_t: Tensor, t: float | Tensor = 0) -> Tensor:
        """∇ log q(x_t) = (m − y)/(a·(std² + s²)), with y = x_t/a and m as in `denoise`."""

        def compute_score(x: Tensor, schedule_point: SchedulePoint) -> Tensor:
            y, variance = (
                x.flatten(1).cpu().double() / schedule_point.a,
                self.variance + schedule_point.level**2,
            )
            if not variance.all():
                raise InputError("no_density")
            return (
                ((self._compute_centre(y, variance) - y) / (schedule_point.a * variance))
                .to(x)
                .reshape(x.shape)
            )

        return self._map_over_times(self.validate_states(x_t), t, compute_score)

    def log_density(self, x: Tensor, t: float = 0) -> Tensor:
        """log q(x_t) = log Σ_k w_k N(x; a·μ_k, a²std² + σ²), shape (N,)."""
        schedule_point, points = (
            self.schedule.at(t),
            self.validate_input(x, t, "x").flatten(1).cpu().double(),
        )
        y, variance = points / schedule_point.a, self.variance + schedule_point.level**2
        if not variance.all():
            raise InputError("no_density")
        log_ratio = self._reduce_over_components(y, variance, lambda logits: logits.logsumexp(1))
        return (
            log_ratio
            + Normal(0 * y, variance).log_density(y).sum(1)
            - y.shape[1] * math.log(schedule_point.a)
        )

    def compute_density_on_grid(self, xs: Tensor, ys: Tensor) -> Tensor:
        """A 2-D mixture's density, (len(ys), len(xs)). Each component is a product."""
        columns, rows = (
            Normal(self.means[:, axis, None], self.variance[axis]).log_density(values)
            for axis, values in enumerate((xs, ys))
        )
        columns, rows = (part.clamp_(min=MIN_LOG_WEIGHT).exp_() for part in (columns, rows))
        return (rows.T * self.weights) @ columns

    def draw(self, n: int, seed: int | None = None) -> Tensor:
        """Return `n` exact samples of x₀, shape (n, D).

        `seed` determines them. Without it, each call draws a seed from torch's global generator.
        """
        n, seed = validate_integer("n", n, 1, 10**8), resolve_seed(seed)
        components = create_rng(seed, "component").choice(
            len(self.means), n, p=self.weights.numpy()
        )
        noise = NoiseStream(seed, "data", (n, *self.sample_shape)).sample_normal()
        return Normal(self.means[torch.from_numpy(components)], self.variance).draw(noise).float()

    @property
    def mean(self) -> Tensor:
        return self.weights @ self.means

    @property
    def covariance(self) -> Tensor:
        offsets = self.means - self.mean
        return (offsets.T * self.weights) @ offsets + self.variance.diag()

    def noised(self, t: float) -> GaussianMixture:
        """q(x_t), which is a mixture again."""
        schedule_point = self.schedule.at(t)
        std = (schedule_point.a**2 * self.variance + schedule_point.sigma**2).sqrt()
        return GaussianMixture(schedule_point.a * self.means, std, self.schedule, self.weights)

    def times(self, r: Normal) -> GaussianMixture:
        """The posterior ∝ q(x)·r(x). On an axis r may be a point (variance 0) or flat (inf)."""
        validate_observation(r, self.sample_shape)
        is_observed = r.variance.isfinite()
        log_likelihoods = (
            Normal(self.means, self.variance + r.variance)
            .log_density(r.mean)[:, is_observed]
            .sum(1)
        )
        products = Normal(self.means, self.variance).times(r)
        weights = (self.weights.log() + log_likelihoods).softmax(0)
        return GaussianMixture(products.mean, products.variance.sqrt(), self.schedule, weights)

    def reverse_step(self, x_t: Tensor, t: float, u: float) -> GaussianMixture:
        """The true q(x_u | x_t) ∝ q(x_u)·q(x_t | x_u), for one point and u < t."""
        error = InputError("not_a_batch", name="x_t", value=describe_type(x_t))
        point = convert_to_tensor(x_t, error).reshape(1, -1)
        point = self.validate_input(point, t)[0]
        later, earlier = self.schedule.at(t), self.schedule.at(validate_number("u", u, 0, t))
        step_variance = torch.full_like(
            self.variance, earlier.a**2 * (later.level**2 - earlier.level**2)
        )
        return self.noised(u).times(Normal(point * earlier.a / later.a, step_variance))

    def _compute_centre(self, points: Tensor, variance: Tensor) -> Tensor:
        """m = Σ_k p(k | y)·μ_k, shape (n, D)."""

        def average_means(logits: Tensor) -> Tensor:
            unnormalized_weights = (
                logits.sub_(logits.detach().amax(1, True)).clamp_(min=MIN_LOG_WEIGHT).exp_()
            )
            return (self.means.T @ unnormalized_weights.T).T / unnormalized_weights.sum(1, True)

        return self._reduce_over_components(points, variance, average_means)

    def _reduce_over_components(
        self, points: Tensor, variance: Tensor, reduce: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """`reduce` gets log w_k N(y; μ_k, variance) − log N(y; 0, variance), shape (n, K)."""
        slopes = self.means / variance
        offsets = self.weights.log() - (slopes * self.means).sum(1) / 2
        parts = points.split(max(1, PAIRS_PER_CHUNK // len(slopes)))
        return torch.cat([reduce(torch.addmm(offsets, part, slopes.T)) for part in parts])


def _compute_variances(std: object, dimension_count: int) -> Tensor:
    error = InputError("std", count=dimension_count, value=describe_value(std))
    stds = convert_to_tensor(std, error)
    if stds.shape not in ((), (dimension_count,)) or not ((stds >= 0) & (stds <= 1e6)).all():
        raise error
    return stds.expand(dimension_count) ** 2
