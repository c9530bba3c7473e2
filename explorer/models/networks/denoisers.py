"""The base class of checkpoint kinds, and two preconditionings of the small U-Net."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from explorer.models.networks.unet import Architecture, UNet

# Brightness, red against blue, green against both: nearly uncorrelated in photos.
OPPONENT_COLOURS = ((1.0, 1.0, 1.0), (1.0, 0.0, -1.0), (1.0, -2.0, 1.0))
# Rough variances in photos, for each of those: of one octave of detail, and of the mean colour.
DETAIL_VARIANCE = (0.04, 0.003, 0.0007)
MEAN_VARIANCE = (0.3, 0.03, 0.005)
RESIDUAL_STD = 0.25


class Denoiser(nn.Module):
    """(y, s) -> x̂₀, for y = x₀ + s·ε of shape (N, C, H, W) and s of shape (N or 1, 1, 1, 1).

    A kind is built from its architecture alone: a dataclass with `image_channels`, `size` and
    `words`, whose fields are numbers, strings and tuples of them. A checkpoint stores it beside
    `kind`. One that has labels takes a third argument, their vectors, of shape (N, labels).
    """

    kind: ClassVar[str]
    architecture_class: ClassVar[type[Any]]
    architecture: Any
    # None: the noise levels of the checkpoint's schedule.
    trained_noise_levels: ClassVar[tuple[float, float] | None] = None


def pad_to_multiple(x: Tensor, stride: int) -> Tensor:
    """Pad (N, C, H, W) at the bottom and the right, until `stride` divides H and W."""
    height, width = x.shape[2:]
    if not (height % stride or width % stride):
        return x
    # Zero padding would act as a grey border, and bias the prediction near it.
    mode = "reflect" if min(height, width) >= stride else "replicate"
    return F.pad(x, (0, -width % stride, 0, -height % stride), mode=mode)


class UNetDenoiser(Denoiser):
    """A denoiser around the small U-Net of `unet.py`."""

    architecture_class = Architecture

    def __init__(self, architecture: Architecture, in_channels: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.unet = UNet(architecture, in_channels)

    def run_unet(self, x: Tensor, noise_level: Tensor, labels: Tensor | None = None) -> Tensor:
        """The U-Net's output for an input of any size, padded to a multiple of its stride."""
        output: Tensor = self.unet(
            pad_to_multiple(x, self.architecture.stride), noise_level, labels
        )
        return output[:, :, : x.shape[2], : x.shape[3]]


class WholeImageDenoiser(UNetDenoiser):
    """Predicts v, so that ε̂ = σ·x_t + a·v̂, which is right at high noise before any training."""

    kind = "unet-v"

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, architecture.image_channels)

    def forward(self, y: Tensor, noise_level: Tensor, labels: Tensor | None = None) -> Tensor:
        a = torch.rsqrt(1 + noise_level**2)
        x_t, sigma = a * y, a * noise_level
        v_hat = self.run_unet(x_t, noise_level, labels)
        return a * x_t - sigma * v_hat  # (x_t − σ·ε̂)/a, without cancellation.


class PhotoDenoiser(UNetDenoiser):
    """Predicts the residual of a Wiener filter, whose global pooling preserves mean colours."""

    kind = "unet-wiener-residual"
    colours: Tensor
    variances: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, 2 * architecture.image_channels)
        self.register_buffer(
            "colours", F.normalize(torch.tensor(OPPONENT_COLOURS)), persistent=False
        )
        variances = torch.tensor([DETAIL_VARIANCE, MEAN_VARIANCE]).view(2, 1, 3, 1, 1)
        self.register_buffer("variances", variances, persistent=False)

    def forward(self, y: Tensor, noise_level: Tensor) -> Tensor:
        y = _mix_channels(self.colours, y)
        linear = self._shrink_octaves(y, noise_level)
        correction = self.run_unet(
            torch.cat([2 * linear, (y - linear) / noise_level], dim=1), noise_level
        )
        c_out = noise_level * RESIDUAL_STD / torch.sqrt(noise_level**2 + RESIDUAL_STD**2)
        return _mix_channels(self.colours.T, linear + c_out * correction)

    def _shrink_octaves(self, y: Tensor, noise_level: Tensor, octave: int = 0) -> Tensor:
        """Wiener's gain, variance/(variance + s²), on each band of a Laplacian pyramid."""
        detail_variance, mean_variance = self.variances
        if max(y.shape[2:]) == 1:
            return y * mean_variance / (mean_variance + noise_level**2)
        variance = detail_variance * min(1.0, 2**octave / 4)  # Lenses soften the finest octaves.
        gain = variance / (variance + noise_level**2)
        coarse = F.avg_pool2d(y, 2, ceil_mode=True)
        pooling_ratio = y.shape[2] * y.shape[3] / (coarse.shape[2] * coarse.shape[3])
        coarse_estimate = (
            self._shrink_octaves(coarse, noise_level / pooling_ratio**0.5, octave + 1)
            - gain * coarse
        )
        # Upsampled by 2 and then cropped: resizing to an odd size would shift it against y.
        upsampled = F.interpolate(coarse_estimate, scale_factor=2, mode="bilinear")
        return torch.addcmul(upsampled[:, :, : y.shape[2], : y.shape[3]], gain, y)


def _mix_channels(matrix: Tensor, x: Tensor) -> Tensor:
    """`matrix` times each pixel's colour."""
    with torch.autocast(x.device.type, enabled=False):  # Pixels need more than bfloat16's 8 bits.
        return (matrix @ x.flatten(2)).view(x.shape)
