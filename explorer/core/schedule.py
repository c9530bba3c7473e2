"""Noise schedules: how much signal a(t) and noise σ(t) make up x_t = a·x₀ + σ·ε."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from explorer.core.validation import convert_to_tensor
from explorer.errors import (
    InputError,
    describe_type,
    describe_value,
    validate_choice,
    validate_integer,
    validate_number,
)

MAX_T = 10_000
MAX_BETA = 0.999
TERMINAL_BETA = 1 - 1e-6  # Replaces β_T = 1, so that a_T = a_{T−1}/1000 and x/a stays finite.
MIN_LOG_ALPHA_BAR = -60.0  # Below it x/a, squared, leaves the range of float32.


@dataclass(frozen=True)
class SchedulePoint:
    """The schedule at one time t."""

    t: float
    a: float
    sigma: float

    @property
    def level(self) -> float:
        """s = σ/a: the noise on y = x/a, which is all that a denoiser needs to know of t."""
        return self.sigma / self.a

    @property
    def lam(self) -> float:
        """λ = log(a/σ), half the log-SNR. Infinite at t = 0."""
        return -math.log(self.level) if self.sigma else math.inf


@dataclass(frozen=True)
class Scale:
    """The scale a in x_t = a·(x₀ + s·ε). Each field is a function of the noise level s."""

    a: Callable[[Any], Any]
    log_a_slope: Callable[[Any], Any]  # d log a/d(s²).
    prior_std: Callable[[Any], Any]  # Of the maximum noise level.


SCALES = {
    # Variance-preserving: a² + σ² = 1, so a = √ᾱ.
    "vp": Scale(lambda s: (1 + s**2) ** -0.5, lambda s: -0.5 / (1 + s**2), lambda s: 1.0),
    # Variance-exploding: a = 1.
    "ve": Scale(lambda s: s**0, lambda s: 0.0, lambda s: s),
    # Flow matching: a + σ = 1, so x_t lies on the straight line from x₀ to ε.
    "flow": Scale(
        lambda s: 1 / (1 + s), lambda s: -0.5 / (s + s**2) if s else -math.inf, lambda s: 1.0
    ),
}


@dataclass(frozen=True, eq=False)
class Schedule:
    """A noise level s(t), and a scale that determines a and σ = a·s.

    The level is a table of log ᾱ = −log(1 + s²) for t = 0..T, and a smooth monotone curve through
    it for real t. Tables are float64 and stay on the CPU.
    """

    log_alpha_bar: Tensor
    scale: str = "vp"  # A key of SCALES.
    has_zero_terminal_snr: bool = False  # Whether it was defined with β_T = 1.

    def __post_init__(self) -> None:
        values = self.log_alpha_bar
        if not isinstance(values, Tensor) or values.ndim != 1 or len(values) < 2 or values[0] != 0:
            raise InputError("log_alpha_bar", value=describe_value(values))
        validate_choice("scale", self.scale, SCALES)

    @classmethod
    def from_betas(cls, betas: Tensor) -> Schedule:
        """ᾱ_t = ∏ (1 − β_i), for β₁..β_T. The tables are differentiable in `betas`.

        Only β_T may be 1, for zero terminal SNR (Lin et al. 2024).
        """
        error = InputError("betas", value=describe_value(betas))
        betas = convert_to_tensor(betas, error)
        if betas.ndim != 1 or not len(betas):
            raise error
        if has_zero_terminal_snr := bool(betas[-1] == 1):
            betas = torch.cat([betas[:-1], betas.new_tensor([TERMINAL_BETA])])
        if not ((betas > 0) & (betas < 1)).all():
            raise error
        log_alpha_bar = torch.cat([betas.new_zeros(1), torch.log1p(-betas).cumsum(0)])
        if log_alpha_bar[-1] < MIN_LOG_ALPHA_BAR:
            raise InputError("signal_vanishes", t=int((log_alpha_bar >= MIN_LOG_ALPHA_BAR).sum()))
        return cls(log_alpha_bar, has_zero_terminal_snr=has_zero_terminal_snr)

    @property
    def T(self) -> int:
        """The number of forward steps."""
        return len(self.log_alpha_bar) - 1

    @property
    def alpha_bar(self) -> Tensor:
        """ᾱ_t, shape (T + 1,), with ᾱ₀ = 1."""
        return self.log_alpha_bar.exp()

    @property
    def betas(self) -> Tensor:
        """β_t = 1 − ᾱ_t/ᾱ_{t−1} for t = 1..T, shape (T,)."""
        return -torch.expm1(self.log_alpha_bar.diff())

    @property
    def levels(self) -> Tensor:
        """s_t = √((1 − ᾱ_t)/ᾱ_t), shape (T + 1,)."""
        return torch.expm1(-self.log_alpha_bar).abs().sqrt()

    @property
    def prior_std(self) -> float:
        """Sampling starts from N(0, prior_std² I)."""
        return SCALES[self.scale].prior_std(self.at(self.T).level)

    def at(self, t: float) -> SchedulePoint:
        """Return a, σ, the noise level and λ at `t`, which may be any real number in [0, T]."""
        level = self._compute_noise_level(t)[0]
        a = SCALES[self.scale].a(level)
        return SchedulePoint(float(t), a, a * level)

    def f(self, t: float) -> float:
        """The drift of dx = f·x dt + g dw: f = d log a/dt."""
        level, rate = self._compute_noise_level(t)
        return SCALES[self.scale].log_a_slope(level) * rate

    def g(self, t: float) -> float:
        """The diffusion of dx = f·x dt + g dw: g² = a²·d(s²)/dt = −2σ² dλ/dt."""
        level, rate = self._compute_noise_level(t)
        return SCALES[self.scale].a(level) * math.sqrt(rate)

    def time_of(self, level: float) -> float:
        """Return the t at which σ/a equals `level`, or T if `level` exceeds the maximum."""
        target = math.log1p(validate_number("level", level, 0, math.inf) * level)
        knot = bisect_left(self._knots[0], target)
        if knot == 0 or knot > self.T:
            return float(min(knot, self.T))
        low, high = knot - 1.0, float(knot)
        for _ in range(45):
            middle = (low + high) / 2
            low, high = (middle, high) if self._compute_decay(middle)[0] < target else (low, middle)
        return high

    def get_point_at_level(self, level: float) -> SchedulePoint:
        return self.at(self.time_of(level))

    def through(self, times: Iterable[float]) -> Schedule:
        """Return the same process as a chain with one step to each of the increasing `times`."""
        if not isinstance(times, Iterable) or getattr(times, "ndim", 1) != 1:
            raise InputError("times_not_increasing", value=describe_value(times))
        decays = [0.0, *(self._compute_decay(validate_number("t", t, 0, self.T))[0] for t in times)]
        log_alpha_bar = -torch.tensor(decays, dtype=torch.float64)
        if len(decays) < 2 or not (log_alpha_bar.diff() < 0).all():
            raise InputError("times_not_increasing", value=describe_value(times))
        return Schedule(log_alpha_bar, self.scale)

    def _compute_noise_level(self, t: float) -> tuple[float, float]:
        """s(t) and d(s²)/dt."""
        decay, rate = self._compute_decay(validate_number("t", t, 0, self.T))
        return math.sqrt(math.expm1(decay)), math.exp(decay) * rate

    @cached_property
    def _knots(self) -> tuple[list[float], list[float]]:
        """−log ᾱ and its slope at integer t, with slopes limited to keep the cubic monotone."""
        values = -self.log_alpha_bar.detach()
        increments = values.diff()
        min_increments = torch.minimum(
            torch.cat([increments[:1], increments]), torch.cat([increments, increments[-1:]])
        )
        slopes = torch.gradient(values, edge_order=min(2, self.T))[0]
        if self.T > 3:  # Cancel the central difference's leading error, which would limit RK4.
            slopes[2:-2] -= slopes.diff(n=2)[1:-1] / 6
        return values.abs().tolist(), slopes.clamp(
            min_increments / 10, 2.9 * min_increments
        ).tolist()

    def _compute_decay(self, t: float) -> tuple[float, float]:
        """−log ᾱ(t) and its derivative, by cubic Hermite interpolation."""
        values, slopes = self._knots
        knot = min(int(t), self.T - 1)
        u, increment = t - knot, values[knot + 1] - values[knot]
        first, last = slopes[knot], slopes[knot + 1]
        square, cube = 3 * increment - 2 * first - last, first + last - 2 * increment
        value = values[knot] + u * (first + u * (square + u * cube))
        return value, first + u * (2 * square + 3 * u * cube)


class FlowSchedule(Schedule):
    """a = 1 − τ and σ = τ, with τ = t/(T + 1), in closed form for real t."""

    def f(self, t: float) -> float:
        return -1 / (self.T + 1 - validate_number("t", t, 0, self.T))

    def _compute_decay(self, t: float) -> tuple[float, float]:
        level, slope = t / (self.T + 1 - t), (self.T + 1) / (self.T + 1 - t) ** 2
        return math.log1p(level**2), 2 * level * slope / (1 + level**2)


def validate_schedule(value: object) -> Schedule:
    if not isinstance(value, Schedule):
        raise InputError("not_a_schedule", value=describe_type(value))
    return value


def _build_time_fractions(T: int) -> Tensor:
    return torch.linspace(0, 1, T + 1, dtype=torch.float64)


def _validate_increasing(name: str, start: float, end: float, low: float, high: float) -> None:
    if validate_number(f"{name} start", start, low, high) >= validate_number(
        f"{name} end", end, low, high
    ):
        raise InputError("not_increasing", name=name, start=start, end=end)


def _create_from_alpha_bar(alpha_bar: Tensor) -> Schedule:
    """The cap on β keeps ᾱ_T above zero."""
    return Schedule.from_betas((1 - alpha_bar[1:] / alpha_bar[:-1]).clamp(max=MAX_BETA))


def create_linear_schedule(T: int, start: float = 1e-4, end: float = 0.02) -> Schedule:
    """β increases linearly from `start` to `end` (Ho et al. 2020)."""
    start, end = (
        validate_number("β start", start, 1e-8, MAX_BETA),
        validate_number("β end", end, 1e-8, MAX_BETA),
    )
    return Schedule.from_betas(torch.linspace(start, end, T, dtype=torch.float64))


def create_cosine_schedule(T: int, offset: float = 0.008) -> Schedule:
    """ᾱ ∝ cos²(π/2 · (t/T + offset)/(1 + offset)) (Nichol and Dhariwal 2021)."""
    offset = validate_number("cosine offset", offset, 0, 1)
    return _create_from_alpha_bar(
        torch.cos((_build_time_fractions(T) + offset) / (1 + offset) * math.pi / 2) ** 2
    )


def create_sigmoid_schedule(T: int, start: float = -3.0, end: float = 3.0) -> Schedule:
    """ᾱ goes from 1 to 0 along the logistic curve on [`start`, `end`] (Jabri et al. 2023)."""
    _validate_increasing("sigmoid", start, end, -15, 15)
    curve = torch.sigmoid(start + (end - start) * _build_time_fractions(T))
    return _create_from_alpha_bar(curve[-1] - curve)


def create_ve_schedule(T: int, start: float = 0.01, end: float = 50.0) -> Schedule:
    """a = 1, and σ grows geometrically from σ₁ = `start` to σ_T = `end` (Song et al. 2021)."""
    _validate_increasing("σ", start, end, 1e-4, 10_000)
    sigma = torch.logspace(math.log10(end), math.log10(start), T, dtype=torch.float64).flip(0)
    return Schedule(torch.cat([sigma.new_zeros(1), -torch.log1p(sigma**2)]), "ve")


def create_flow_schedule(T: int) -> Schedule:
    """x_t = (1 − τ)·x₀ + τ·ε (Lipman et al. 2022). τ = t/(T + 1) keeps a above zero."""
    t = torch.arange(T + 1, dtype=torch.float64)
    return FlowSchedule(-torch.log1p((t / (T + 1 - t)) ** 2), "flow")


SCHEDULES: dict[str, Callable[..., Schedule]] = {
    "linear": create_linear_schedule,
    "cosine": create_cosine_schedule,
    "sigmoid": create_sigmoid_schedule,
    "ve": create_ve_schedule,
    "flow": create_flow_schedule,
}


def schedule(name: str = "linear", T: int = 1000, **shape: float) -> Schedule:
    """Return the schedule "linear", "cosine", "sigmoid", "ve" or "flow", with `T` steps.

    `shape` holds the parameters of its formula: `start` and `end`, or for cosine `offset`.
    """
    create_schedule = SCHEDULES[validate_choice("schedule", name, SCHEDULES)]
    for setting in shape:
        validate_choice(
            f"{name} setting", setting, list(signature(create_schedule).parameters)[1:] or ["T"]
        )
    return create_schedule(validate_integer("T", T, 1, MAX_T), **shape)
