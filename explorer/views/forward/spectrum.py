"""Power by spatial frequency, scaled so that white noise of variance 1 has power 1."""

import torch
from torch import Tensor

BANDS = 36


class Spectrum:
    """Averages over colour channels and over rings of frequency, for images of one size."""

    def __init__(self, height: int, width: int) -> None:
        # In cycles per pixel. The mean, at frequency 0, and the corners beyond 1/2 are left out.
        radius = torch.hypot(
            torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width)
        ).flatten()
        self._in_range = (radius > 0) & (radius <= 0.5)
        radius = radius[self._in_range]
        max_side = max(height, width, 3)
        band = (
            torch.log(radius * max_side) / torch.log(torch.tensor(max_side / 2)) * BANDS
        ).round()
        _, self._band, self._counts = band.unique(return_inverse=True, return_counts=True)
        self.wavelengths = 1 / self._average_bands(radius)  # In pixels, from coarse to fine.

    def _average_bands(self, values: Tensor) -> Tensor:
        return torch.zeros(len(self._counts)).index_add_(0, self._band, values) / self._counts

    def compute_power(self, image: Tensor) -> Tensor:
        """Return the mean power of `image` (C, H, W) at each of `wavelengths`."""
        parts = torch.view_as_real(torch.fft.rfft2(image, norm="ortho"))
        return self._average_bands(parts.square().mean(0).sum(-1).flatten()[self._in_range])
