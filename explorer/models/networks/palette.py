"""A denoiser for flat art: it predicts a small palette, and each pixel's weights over it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from explorer.models.inference.devices import get_memory_format
from explorer.models.networks.denoisers import Denoiser
from explorer.models.prompts import LabelTable, list_labels

PATCH_SIZE = 4  # The fine stage's patch size. The coarse stage's is twice that.
POOLING_SIZE = 8  # Of the average pooling that feeds the first summary.
# Channels per coarse position, into and out of the summary.
BOTTLENECK_CHANNELS = 12
CONDITION_WIDTH = 64
DATA_VARIANCE = 0.25
# The upper limit is high, because an image's layout remains detectable in heavy noise.
NOISE_LEVEL_RANGE = (0.01, 1000.0)


@dataclass(frozen=True)
class PaletteArchitecture:
    """The network's dimensions. `size` is a multiple of 8."""

    words: LabelTable
    image_channels: int = 3
    size: int = 96
    widths: tuple[int, int] = (96, 128)  # Of the fine stage, and of the coarse.
    summary_width: int = 256
    colours: int = 11


class PositionalBlock(nn.Module):
    """A gated residual block with a learned bias for each position, modulated by the summary."""

    def __init__(self, width: int, size: int, summary_width: int) -> None:
        super().__init__()
        self.widen = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.position = nn.Parameter(torch.zeros(size**2, width))
        self.modulate = nn.Linear(summary_width, 2 * width)
        self.merge = nn.Conv2d(width // 2, width, 3, padding=1)

    def forward(self, x: Tensor, summary: Tensor) -> Tensor:
        scale, shift = (self.modulate(summary)[:, :, None, None] / 2).chunk(2, dim=1)
        h = _add_position_bias(self.widen(_apply_rms_norm(x)), self.position)
        value, gate = torch.addcmul(shift, h, 1 + scale).chunk(2, dim=1)
        return torch.add(x, self.merge(value * gate.sigmoid()), alpha=0.3)


class DenseStack(nn.Module):
    """A residual MLP, whose first layer is scaled and shifted by a condition."""

    def __init__(self, inputs: int, width: int, depth: int, condition_width: int) -> None:
        super().__init__()
        self.gather = nn.Linear(inputs, width)
        self.modulate = nn.Linear(condition_width, 2 * width)
        self.widen = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(depth))
        self.merge = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulate(condition).chunk(2, dim=1)
        h = torch.addcmul(shift, self.gather(features), 1 + scale / 2)
        for widen, merge in zip(self.widen, self.merge, strict=True):
            value, gate = widen(_apply_rms_norm(h)).chunk(2, dim=1)
            h = torch.add(h, merge(value * F.silu(gate)), alpha=0.5)
        return _apply_rms_norm(h)


class PaletteHead(nn.Module):
    """Turns each pixel's logits into x̂₀, by way of a palette of a few colours.

    1. A softmax gives each pixel its weights over the colours.
    2. Each colour moves from the network's prior toward the mean of its pixels in y, as the
       posterior mean of a Gaussian does: the further, the more pixels and the less noise.
    3. A small dense stack sees the whole palette, and corrects each colour within its uncertainty.
    4. Each pixel mixes the colours by its weights. A gate keeps y itself where the noise is faint.

    So an area of one colour comes out flat, with the noise averaged over all of it.
    """

    def __init__(self, colours: int, channels: int, summary_width: int) -> None:
        super().__init__()
        self.prior = nn.Linear(summary_width, (channels + 1) * colours + 1)
        self.study = DenseStack((channels + 1) * colours, summary_width // 2, 1, summary_width)
        self.correct = nn.Linear(summary_width // 2, channels * colours)
        self.prior.weight.data *= 0.5
        self.prior.bias.data[: channels * colours].uniform_(-1.8, 1.8)
        self.correct.weight.data *= 0.1

    def forward(self, logits: Tensor, summary: Tensor, y: Tensor, noise_level: Tensor) -> Tensor:
        """`logits` is (N, 1 + colours, pixels), the gate's first; `y` is (N, C, pixels)."""
        assignments = (4 * logits[:, 1:]).softmax(1)
        count, channels = assignments.shape[1], y.shape[1]
        prior = self.prior(summary)[:, None]
        colours, log_precision, gate_bias = prior.split([channels * count, count, 1], dim=2)
        colours = colours.reshape(-1, channels, count) / 2
        # The posterior's precision, in pixels: those of the colour, plus the prior's.
        precision = assignments.sum(2)[:, None] + noise_level**2 * (log_precision + 5).exp() + 1
        colours = colours + (y - colours @ assignments) @ assignments.mT / precision
        std = noise_level * precision.rsqrt()
        features = torch.cat([6 * colours, std.log() / 2 + 1], dim=1).flatten(1)
        colours = colours + 2 * std * self.correct(self.study(features, summary)).view(
            colours.shape
        )
        gate = torch.sigmoid(2 * logits[:, :1] + gate_bias - 2 * noise_level.log() - 7)
        return torch.lerp(colours @ assignments, y, gate)


class PaletteDenoiser(Denoiser):
    """A U-Net of two stages, which gives a `PaletteHead` its logits.

    One vector, the summary, holds the global features, and modulates every block. It is
    made from the level, the labels and a blurred y, and made again at the bottom of the U-Net.
    """

    kind = "palette"
    architecture_class = PaletteArchitecture
    trained_noise_levels = NOISE_LEVEL_RANGE

    def __init__(self, architecture: PaletteArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        (fine, coarse), width, grid_size = (
            architecture.widths,
            architecture.summary_width,
            architecture.size // PATCH_SIZE,
        )
        channels, position_count, condition = (
            architecture.image_channels,
            (grid_size // 2) ** 2,
            CONDITION_WIDTH,
        )
        self.embed_level = nn.Sequential(
            nn.Linear(1, condition), nn.SiLU(), nn.Linear(condition, condition)
        )
        self.embed_words = nn.Parameter(
            0.3 * torch.randn(len(list_labels(architecture.words)), condition)
        )
        self.glance = DenseStack(
            channels * (architecture.size // POOLING_SIZE) ** 2, width, 1, condition
        )
        self.stem = nn.Conv2d(channels * PATCH_SIZE**2, fine, 1)
        self.position = nn.Parameter(0.2 * torch.randn(grid_size**2, fine))
        self.fine_down = PositionalBlock(fine, grid_size, width)
        self.shrink = nn.Conv2d(fine, coarse, 2, stride=2)
        self.coarse_down = PositionalBlock(coarse, grid_size // 2, width)
        self.thin = nn.Conv2d(coarse, BOTTLENECK_CHANNELS, 1)
        self.study = DenseStack(BOTTLENECK_CHANNELS * position_count, width, 2, width + condition)
        self.scatter = nn.Linear(width, BOTTLENECK_CHANNELS * position_count)
        self.thicken = nn.Conv2d(BOTTLENECK_CHANNELS, coarse, 1)
        self.coarse_up = nn.ModuleList(
            PositionalBlock(coarse, grid_size // 2, width) for _ in range(2)
        )
        self.grow = nn.ConvTranspose2d(coarse, fine, 2, stride=2)
        self.keep = nn.Linear(width, fine)
        self.fine_up = nn.ModuleList(PositionalBlock(fine, grid_size, width) for _ in range(2))
        self.choose = nn.Conv2d(fine, (1 + architecture.colours) * PATCH_SIZE**2, 1)
        self.paint = PaletteHead(architecture.colours, channels, width)
        # All pixels of a patch start alike, or flat areas would show a grid.
        for part in self.choose.parameters():
            part.data.copy_(part.data[:: PATCH_SIZE**2].repeat_interleave(PATCH_SIZE**2, dim=0) / 2)

    def forward(self, y: Tensor, noise_level: Tensor, labels: Tensor) -> Tensor:
        condition = self.embed_level(noise_level.log().view(-1, 1) / 2) + labels @ self.embed_words
        blurred = F.avg_pool2d(y, POOLING_SIZE) * torch.rsqrt(
            DATA_VARIANCE + (noise_level / POOLING_SIZE) ** 2
        )
        summary = self.glance(blurred.flatten(1), condition)

        patches = F.pixel_unshuffle(y, PATCH_SIZE)
        x = patches * torch.rsqrt(DATA_VARIANCE + noise_level**2)
        x = self.stem(x.contiguous(memory_format=get_memory_format(x.device)))
        skip = _apply_rms_norm(self.fine_down(_add_position_bias(x, self.position), summary))
        x = _apply_rms_norm(self.coarse_down(self.shrink(skip), summary))

        features = self.thin(x).permute(0, 2, 3, 1).flatten(1) / 2
        summary = self.study(features, torch.cat([summary, condition], dim=1))
        scattered = self.scatter(summary).view(len(x), *x.shape[2:], BOTTLENECK_CHANNELS)
        x = x + self.thicken(scattered.permute(0, 3, 1, 2))

        for block in self.coarse_up:
            x = block(x, summary)
        skip_gate = self.keep(summary).sigmoid()[:, :, None, None]
        x = torch.addcmul(self.grow(_apply_rms_norm(x)), skip, skip_gate)
        for block in self.fine_up:
            x = block(x, summary)

        pixels = patches.reshape(*y.shape[:2], -1)  # In the order that `choose` gives them.
        logits = self.choose(_apply_rms_norm(x)).reshape(len(y), -1, pixels.shape[2])
        with torch.autocast(y.device.type, enabled=False):  # Colours need more than 8 bits.
            painted = self.paint(logits.float(), summary.float(), pixels, noise_level[..., 0])
        return F.pixel_shuffle(painted.reshape(patches.shape), PATCH_SIZE)


def _apply_rms_norm(x: Tensor) -> Tensor:
    """Scaled to a root mean square of 1 over the channels."""
    return F.rms_norm(x.movedim(1, -1), x.shape[1:2], eps=1e-4).movedim(-1, 1)


def _add_position_bias(x: Tensor, table: Tensor) -> Tensor:
    """`x` plus the table's row for each place."""
    return x + 2 * table.to(x).view(1, *x.shape[2:], -1).permute(0, 3, 1, 2)
