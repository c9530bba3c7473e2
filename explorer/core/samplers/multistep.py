"""Multistep solvers: each run has its own instance, which stores the earlier predictions."""

import math
from collections import deque
from collections.abc import Sequence

from torch import Tensor

from explorer.core.model import Prediction
from explorer.core.samplers.step import Step
from explorer.core.schedule import SchedulePoint

SHORT_RUN_STEPS = 15  # As in diffusers, a run of fewer steps lowers the order before its last step.


def _integrate_constant_x0(x: Tensor, t: SchedulePoint, u: SchedulePoint, x0: Tensor) -> Tensor:
    """Return x_u = (σ_u/σ_t)·x + a_u (1 − e^(−h))·x0, with h = λ_u − λ_t."""
    return u.sigma / t.sigma * x - u.a * math.expm1(t.lam - u.lam) * x0


def _compute_slope(first: Prediction, second: Prediction) -> Tensor:
    """Return the difference quotient of x̂₀ with respect to λ."""
    return (second.x0_hat - first.x0_hat) / (second.moment.lam - first.moment.lam)


def _step_second_order(x: Tensor, history: Sequence[Prediction], u: SchedulePoint) -> Tensor:
    """Integrate from the last prediction's time, with x̂₀ extrapolated linearly to h/2."""
    t, x0_hat = history[-1].moment, history[-1].x0_hat
    if len(history) > 1:
        x0_hat = x0_hat + (u.lam - t.lam) / 2 * _compute_slope(history[-2], history[-1])
    return _integrate_constant_x0(x, t, u, x0_hat)


class DpmSolver2M:
    """DPM-Solver++(2M) of Lu et al. 2022."""

    def __init__(self, times: Sequence[float]) -> None:
        self.history: deque[Prediction] = deque(maxlen=2)

    def __call__(self, step: Step) -> Tensor:
        self.history.append(step.now)
        return _step_second_order(step.now.x, self.history, step.u)


class DpmSolver3M:
    """DPM-Solver++(3M), with the coefficients of diffusers.

    Those weight the second derivative of x̂₀ by half of its Taylor coefficient. The solver is
    therefore of order 2, although it uses three predictions.
    """

    def __init__(self, times: Sequence[float]) -> None:
        self.history: deque[Prediction] = deque(maxlen=3)
        is_short = times[-1] == 0 and 1 < len(times) <= SHORT_RUN_STEPS
        self.second_order_end = times[-2] if is_short else None

    def __call__(self, step: Step) -> Tensor:
        self.history.append(step.now)
        if len(self.history) < 3 or step.u.t == self.second_order_end:
            return _step_second_order(step.now.x, self.history, step.u)
        (oldest, previous, now), h = self.history, step.h
        slope = _compute_slope(previous, now)
        curvature = (slope - _compute_slope(oldest, previous)) / (step.t.lam - oldest.moment.lam)
        derivative = slope + (step.t.lam - previous.moment.lam) * curvature
        weight = math.expm1(-h) + h
        correction = weight * derivative + (h**2 / 2 - weight) * curvature
        return _integrate_constant_x0(now.x, step.t, step.u, now.x0_hat) + step.u.a * correction


class UniPC:
    """UniPC of Zhao et al. 2023, with B(h) = e^h − 1 and a second-order predictor.

    The predictor is DPM-Solver++(2M). The prediction at its result then corrects that result,
    which raises the order to 3 without another network call.
    """

    def __init__(self, times: Sequence[float]) -> None:
        self.history: deque[Prediction] = deque(maxlen=2)
        self.corrected_x: Tensor | None = None  # At the time of the last prediction.

    def __call__(self, step: Step) -> Tensor:
        x = step.now.x if self.corrected_x is None else self._correct_x(self.corrected_x, step.now)
        self.history.append(step.now)
        self.corrected_x = x
        return _step_second_order(x, self.history, step.u)

    def _correct_x(self, x: Tensor, end: Prediction) -> Tensor:
        """Repeat the previous step from `x`, now that the prediction at its `end` is known."""
        start = self.history[-1]
        h, slope = end.moment.lam - start.moment.lam, _compute_slope(start, end)
        if len(self.history) == 1:
            increment = slope / 2
        else:  # The weights ρ solve ρ₁ + ρ₂ = b₁ and r·ρ₁ + ρ₂ = b₂.
            earlier, scale = self.history[0], math.expm1(-h)
            phi = -scale / h - 1
            b1, b2 = phi / scale, 2 * (-phi / h - 1 / 2) / scale
            rho = (b1 - b2) / (1 - (earlier.moment.lam - start.moment.lam) / h)
            increment = rho * _compute_slope(earlier, start) + (b1 - rho) * slope
        return _integrate_constant_x0(x, start.moment, end.moment, start.x0_hat + h * increment)
