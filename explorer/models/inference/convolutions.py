"""Drop-in convolutions and linear layers for inference on an x86 CPU."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from explorer.models.inference.packing import PackedConv
from explorer.models.inference.winograd import WinogradConv

# Below these limits, Winograd's transforms or its larger weights cost more than the method saves.
MIN_PRODUCTS_PER_CHANNEL, MIN_IMAGE_PIXELS, MIN_PRODUCTS_PER_TAP = 20, 36, 2**21
# With fewer pixels in the batch, reading Winograd's weights takes longer than using them.
MIN_BATCH_PIXELS = 128
MAX_CHANNEL_PAIRS = 2**19  # Limits one layer's Winograd weights to 75 MB.
MIN_PACKED_ROWS = 64  # With fewer rows, oneDNN's overhead exceeds its gain over F.linear.


def is_wide(conv: nn.Conv2d) -> bool:
    """Return whether `conv` has enough channels to gain from Winograd's method."""
    in_channels, out_channels = conv.in_channels, conv.out_channels
    return in_channels * out_channels >= MIN_PRODUCTS_PER_CHANNEL * (in_channels + out_channels)


class FastConv(nn.Module):
    """A convolution that selects the direct method or Winograd's by the input's shape."""

    def __init__(self, eager: nn.Conv2d) -> None:
        super().__init__()
        assert isinstance(eager.padding, tuple)
        self.weight, self.bias = eager.weight.data, None if eager.bias is None else eager.bias.data
        self.geometry = (eager.stride, eager.padding, eager.groups)
        is_dense_3x3 = (eager.kernel_size, *self.geometry) == ((3, 3), (1, 1), (1, 1), 1)
        channel_pairs = eager.in_channels * eager.out_channels
        self.use_winograd = is_dense_3x3 and is_wide(eager) and channel_pairs <= MAX_CHANNEL_PAIRS
        self.min_batch_pixels = max(MIN_BATCH_PIXELS, MIN_PRODUCTS_PER_TAP / channel_pairs)
        self.methods: dict[int | None, nn.Module] = {}  # Winograd's by scale; None is direct.

    def forward(self, x: Tensor, scale: int = 1) -> Tensor:
        """Return the convolution of `x`, after nearest upsampling by `scale`, which is 1 or 2."""
        batch_size, _, height, width = x.shape
        pixel_count = height * width * scale**2
        is_large = (
            pixel_count >= MIN_IMAGE_PIXELS and batch_size * pixel_count >= self.min_batch_pixels
        )
        key = scale if self.use_winograd and is_large else None
        if key is None and scale > 1:
            x = F.interpolate(x, scale_factor=scale)
        if key not in self.methods:
            self.methods[key] = (
                WinogradConv(self.weight, self.bias, scale)
                if key
                else PackedConv(self.weight, self.bias, *self.geometry)
            )
        return self.methods[key].forward(x)


class FastUpsample(nn.Module):
    """diffusers' Upsample2D, with the upsampling folded into its convolution."""

    def __init__(self, upsample: Any) -> None:
        super().__init__()
        self.conv = upsample.conv

    @staticmethod
    def can_replace(layer: Any) -> bool:
        return (
            type(layer).__name__ == "Upsample2D"
            and isinstance(getattr(layer, "conv", None), FastConv)
            and layer.interpolate
            and layer.norm is None
        )

    def forward(self, x: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        if output_size is None:
            return self.conv(x, scale=2)
        return self.conv(F.interpolate(x, size=tuple(output_size)))


class FastLinear(nn.Module):
    """A linear layer that runs as a packed 1×1 convolution on `min_rows` or more rows."""

    def __init__(self, eager: nn.Linear, min_rows: int = MIN_PACKED_ROWS) -> None:
        super().__init__()
        self.min_rows = min_rows
        self.weight, self.bias = eager.weight.data, None if eager.bias is None else eager.bias.data
        self.conv = PackedConv(self.weight[:, :, None, None], self.bias)

    def forward(self, x: Tensor) -> Tensor:
        if x.numel() < self.min_rows * x.shape[-1]:
            return F.linear(x, self.weight, self.bias)
        as_image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
        return self.conv(as_image).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
