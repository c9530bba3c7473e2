"""Gaussians with a diagonal covariance. Every result is for each element, in nats."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

HALF_BIN = 1 / 255  # Half the distance between two 8-bit values, on [-1, 1].


@dataclass(frozen=True)
class Normal:
    mean: Tensor
    variance: Tensor

    @classmethod
    def from_moments(cls, mean: Tensor, variance: float | Tensor) -> Normal:
        if isinstance(variance, float):  # Filled on the device: a copy would synchronise it.
            return cls(mean, mean.new_full((), variance))
        return cls(mean, torch.as_tensor(variance, dtype=mean.dtype, device=mean.device))

    def draw(self, z: Tensor) -> Tensor:
        """mean + std·z, for standard normal z."""
        return self.mean + self.variance.sqrt() * z

    def log_density(self, x: Tensor) -> Tensor:
        return -((x - self.mean) ** 2 / self.variance + (2 * math.pi * self.variance).log()) / 2

    def kl(self, other: Normal) -> Tensor:
        """KL(self ‖ other) = ½ [v/v′ − 1 − log(v/v′) + (μ − μ′)²/v′]."""
        ratio = self.variance / other.variance
        return (ratio - 1 - ratio.log() + (self.mean - other.mean) ** 2 / other.variance) / 2

    def compute_log_bin_mass(self, x: Tensor) -> Tensor:
        """log of the mass in the 8-bit bin around x. The end bins are open (Ho et al., eq. 13)."""
        low = torch.where(x < HALF_BIN - 1, -math.inf, x - HALF_BIN)
        high = torch.where(x > 1 - HALF_BIN, math.inf, x + HALF_BIN)
        low, high = ((edge - self.mean) / self.variance.sqrt() for edge in (low, high))
        # Mirrored into the left tail, where log Φ is accurate for any distance of the bin.
        inner, outer = (torch.special.log_ndtr(z) for z in (high.minimum(-low), low.minimum(-high)))
        return inner + torch.log1p(-torch.exp(outer - inner))

    def times(self, other: Normal) -> Normal:
        """The normalised product. `other` may be a point (variance 0) or flat (infinite)."""
        gain = torch.where(other.variance == 0, 1, self.variance / (self.variance + other.variance))
        return Normal(torch.lerp(self.mean, other.mean, gain), (1 - gain) * self.variance)
