"""Layers that the patch U-Net and the latent U-Net share. Feature maps are (N, H, W, C)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

EMBEDDING_WIDTH = 128
FREQUENCY_COUNT = 16
# Queries and keys have unit RMS, so this bounds the logits at ±1.5·√(head width).
ATTENTION_GAIN = 1.5
TRAINED_NOISE_LEVELS = (0.005, 1000.0)


def normalize_channels(x: Tensor) -> Tensor:
    """RMS normalisation over the last axis, without a learned gain."""
    return F.rms_norm(x, x.shape[-1:], eps=1e-5)


def apply_conv(layer: nn.Module, x: Tensor) -> Tensor:
    """Apply a convolution to (N, H, W, C). Both permutations are views of channels-last memory."""
    return layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def merge_patches(x: Tensor) -> Tensor:
    """(N, H, W, C) -> (N, H/2, W/2, 4C)."""
    n, h, w, c = x.shape
    return x.reshape(n, h // 2, 2, w // 2, 2 * c).transpose(2, 3).reshape(n, h // 2, w // 2, 4 * c)


def split_patches(x: Tensor) -> Tensor:
    """(N, H, W, 4C) -> (N, 2H, 2W, C), the inverse of `merge_patches`."""
    n, h, w, c = x.shape
    return x.reshape(n, h, w, 2, c // 2).transpose(2, 3).reshape(n, 2 * h, 2 * w, c // 4)


def zero_parameters[Layer: nn.Module](layer: Layer) -> Layer:
    """Initialise `layer` to zero, so that its residual branch starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def encode_noise_level(noise_level: Tensor) -> Tensor:
    """Return Fourier features of log(noise_level), as (N, 2·FREQUENCY_COUNT)."""
    exponents = torch.linspace(-1, 0.7, FREQUENCY_COUNT, device=noise_level.device)
    phases = noise_level.log().view(-1, 1) * 10**exponents
    return torch.cat([phases.sin(), phases.cos()], dim=1)


class ConvBlock(nn.Module):
    """A residual block of two 3 x 3 convolutions. The embedding scales and shifts the first."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_in = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.modulation = zero_parameters(nn.Linear(EMBEDDING_WIDTH, 2 * width))
        self.conv_out = zero_parameters(nn.Conv2d(width, width, 3, padding=1, bias=False))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding)[:, None, None].chunk(2, dim=-1)
        hidden = torch.addcmul(shift, apply_conv(self.conv_in, x), 1 + scale)
        return x + apply_conv(self.conv_out, F.silu(hidden))
