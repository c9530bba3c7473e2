"""The small U-Net inside the bundled image models."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from explorer.models.inference.devices import get_memory_format
from explorer.models.prompts import LabelTable, list_labels

EMBEDDING_WIDTH = 32


@dataclass(frozen=True)
class Architecture:
    """The U-Net's dimensions. It takes size x size images, or any image if `size` is None."""

    image_channels: int
    widths: tuple[int, ...]  # Of each stage; the first works at half resolution.
    depths: tuple[int, ...]  # Blocks per stage, in the encoder and again in the decoder.
    size: int | None = None
    dense_width: int = 0
    words: LabelTable = ()

    @property
    def stride(self) -> int:
        """Each side of the U-Net's input must be a multiple of this."""
        return int(2 ** len(self.widths))


def _scale_initial_weights(layer: nn.Conv2d | nn.Linear, factor: float) -> None:
    for parameter in layer.parameters():
        parameter.data.mul_(factor)


class GatedBlock(nn.Module):
    """A residual block in which half of the features gate the others, as shrinkage does."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.widen = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.modulate = nn.Linear(EMBEDDING_WIDTH, 2 * width)
        self.merge = nn.Conv2d(width // 2, width, 3, padding=1)
        self.modulate.bias.data[:width] += 1
        _scale_initial_weights(self.merge, 0.1)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulate(embedding)[:, :, None, None].chunk(2, dim=1)
        is_eager = isinstance(self.widen, nn.Conv2d)
        if is_eager and len(embedding) == 1 and x.numel() > 4 * self.widen.weight.numel():
            # One level for all, and far more pixels than weights: scale the weights instead.
            h = F.conv2d(x, self.widen.weight * scale[0, :, None], shift.flatten(), padding=1)
        else:
            h = torch.addcmul(shift, self.widen(x), scale)
        return self.merge(F.glu(h, dim=1)).add_(x)


class DenseBlock(nn.Module):
    """A residual MLP over the whole feature map, which gives it a global receptive field."""

    def __init__(self, width: int, size: int, dense_width: int) -> None:
        super().__init__()
        bottleneck_width = 8
        self.thin = nn.Linear(width, bottleneck_width)
        self.gather = nn.Linear(bottleneck_width * size**2, dense_width)
        self.modulate = nn.Linear(EMBEDDING_WIDTH, 2 * dense_width)
        self.widen = nn.Linear(dense_width, 2 * dense_width)
        self.merge = nn.Linear(dense_width, dense_width)
        self.scatter = nn.Linear(dense_width, 2 * bottleneck_width * size**2)
        self.thicken = nn.Linear(2 * bottleneck_width, width)
        self.modulate.bias.data[:dense_width] += 1

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        features = x.permute(0, 2, 3, 1)
        scale, shift = self.modulate(embedding).chunk(2, dim=1)
        h = torch.addcmul(shift, self.gather(self.thin(features).flatten(1)), scale)
        value, gate = self.widen(F.rms_norm(h, h.shape[1:], eps=1e-4)).chunk(2, dim=1)
        h = h + self.merge(value * F.silu(gate))
        scattered = self.scatter(F.silu(h)).unflatten(1, (*features.shape[1:3], -1))
        return x + self.thicken(scattered).permute(0, 3, 1, 2)


class UNet(nn.Module):
    """A U-Net of gated blocks, conditioned on log(noise_level) and on any labels."""

    def __init__(self, architecture: Architecture, in_channels: int) -> None:
        super().__init__()
        widths, stem_width = architecture.widths, architecture.widths[0]
        self.embed = nn.Sequential(
            nn.Linear(1, EMBEDDING_WIDTH),
            nn.SiLU(),
            nn.Linear(EMBEDDING_WIDTH, EMBEDDING_WIDTH),
            nn.SiLU(),
        )
        self.stem = nn.Conv2d(4 * in_channels, stem_width, 3, padding=1)
        self.head = nn.Conv2d(stem_width, 4 * architecture.image_channels, 3, padding=1)
        _scale_initial_weights(self.head, 0.01)
        self.shrink = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.grow = nn.ModuleList(
            nn.ConvTranspose2d(b, 2 * a, 2, stride=2) for a, b in pairwise(widths)
        )
        self.down, self.up = (
            nn.ModuleList(
                nn.ModuleList(GatedBlock(width) for _ in range(depth))
                for width, depth in zip(stage_widths, architecture.depths, strict=False)
            )
            for stage_widths in (widths, widths[:-1])
        )
        self.position = None
        if architecture.size:
            coarse_size = math.ceil(architecture.size / architecture.stride)
            fine_size = coarse_size * architecture.stride // 2
            self.position = nn.Parameter(torch.zeros(1, stem_width, fine_size, fine_size))
            bottom = self.down[-1]
            assert isinstance(bottom, nn.ModuleList)
            bottom.insert(1, DenseBlock(widths[-1], coarse_size, architecture.dense_width))
        if architecture.words:
            count = len(list_labels(architecture.words))
            self.embed_words = nn.Parameter(0.3 * torch.randn(count, EMBEDDING_WIDTH))

    def forward(self, x: Tensor, noise_level: Tensor, labels: Tensor | None = None) -> Tensor:
        """`x` is (N, C, H, W); `noise_level` holds one noise level, or one for each image."""
        embedding = self.embed(noise_level.log().view(-1, 1) / 2 + 0.5)
        if labels is not None:
            embedding = embedding + labels @ self.embed_words
        x = self.stem(F.pixel_unshuffle(x, 2).contiguous(memory_format=get_memory_format(x.device)))
        if self.position is not None:
            x = x + self.position
        skips = []
        for blocks, downsample in zip(self.down, self.shrink, strict=False):
            x = _apply_blocks(blocks, x, embedding)
            skips.append(x)
            x = downsample(x)
        x = _apply_blocks(self.down[-1], x, embedding)
        for blocks, upsample in zip(reversed(self.up), reversed(self.grow), strict=True):
            coarse, gate = upsample(x).chunk(
                2, dim=1
            )  # The coarse stage gates the skip connection.
            x = _apply_blocks(
                blocks, torch.addcmul(coarse, skips.pop(), gate.sigmoid(), value=2), embedding
            )
        return F.pixel_shuffle(self.head(x), 2).float()


def _apply_blocks(blocks: nn.Module, x: Tensor, embedding: Tensor) -> Tensor:
    for block in blocks.children():
        x = block(x, embedding)
    return x
