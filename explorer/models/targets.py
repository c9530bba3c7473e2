"""Prediction targets. Given x_t, a prediction of one target determines all the others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Target:
    """p·x₀ + q·ε. `mix` gives (p, q) for a and σ, which are numbers or tensors."""

    mix: Callable[[Any, Any], tuple[Any, Any]]

    def compute_target(self, x0: Tensor, eps: Tensor, a: Any, sigma: Any) -> Tensor:
        p, q = self.mix(a, sigma)
        return p * x0 + q * eps

    def solve_x0_hat(self, prediction: Tensor, x_t: Tensor, a: Any, sigma: Any) -> Tensor:
        """Solves prediction = p·x̂₀ + q·ε̂ and x_t = a·x̂₀ + σ·ε̂."""
        p, q = self.mix(a, sigma)
        return (q * x_t - sigma * prediction) / (q * a - p * sigma)

    def compute_loss_weight(self, a: Any, sigma: Any) -> Any:
        """The squared error in this target, as a multiple of that in ε: (q − p·σ/a)²."""
        p, q = self.mix(a, sigma)
        return (q - p * sigma / a) ** 2


TARGETS = {
    "eps": Target(lambda a, sigma: (0, 1)),
    "x0": Target(lambda a, sigma: (1, 0)),
    "v": Target(lambda a, sigma: (-sigma, a)),
    "score": Target(lambda a, sigma: (0, -1 / sigma)),  # Of q(x_t | x₀).
    "velocity": Target(lambda a, sigma: (-1, 1)),  # Along the straight line from x₀ to ε.
}
