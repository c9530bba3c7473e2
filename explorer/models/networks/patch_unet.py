"""A U-Net on 2 x 2 patches, with convolutions at high resolution and attention at low."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from explorer.core.model import DefaultSampler
from explorer.models.networks.denoisers import Denoiser, pad_to_multiple
from explorer.models.networks.layers import (
    ATTENTION_GAIN,
    EMBEDDING_WIDTH,
    FREQUENCY_COUNT,
    TRAINED_NOISE_LEVELS,
    ConvBlock,
    apply_conv,
    encode_noise_level,
    merge_patches,
    normalize_channels,
    split_patches,
    zero_parameters,
)
from explorer.models.prompts import LabelTable, list_labels

DATA_STD = 0.5
HEAD_WIDTH = 64
ATTENTION_STAGE_COUNT = 2


@dataclass(frozen=True)
class PatchArchitecture:
    """The network's dimensions. The last two `widths` are multiples of HEAD_WIDTH."""

    words: LabelTable = ()
    image_channels: int = 3
    size: int = 128
    widths: tuple[int, ...] = (24, 48, 128, 256, 384)  # The first stage has half the resolution.
    depths: tuple[int, ...] = (1, 1, 1, 2, 4)  # Blocks per stage, in the encoder and the decoder.
    dropout: float = 0.1

    @property
    def stride(self) -> int:
        """The downsampling factor of the last stage. Images are padded to a multiple of it."""
        return int(2 ** len(self.widths))


class AttentionBlock(nn.Module):
    """Self-attention with normalised queries and keys, and then a SwiGLU MLP."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.modulation = zero_parameters(nn.Linear(EMBEDDING_WIDTH, 4 * width))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = zero_parameters(nn.Linear(width, width, bias=False))
        self.mlp_in = nn.Linear(width, 6 * width, bias=False)
        self.mlp_out = zero_parameters(nn.Linear(3 * width, width, bias=False))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        modulation = self.modulation(embedding)[:, None, None]
        scale, shift, mlp_scale, mlp_shift = modulation.chunk(4, dim=-1)
        qkv = self.qkv(torch.addcmul(shift, normalize_channels(x), 1 + scale)).flatten(1, 2)
        q, k, v = qkv.unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        q, k = normalize_channels(q).to(v.dtype), normalize_channels(k).to(v.dtype)
        attended = F.scaled_dot_product_attention(q, k, v, scale=ATTENTION_GAIN / HEAD_WIDTH**0.5)
        x = x + self.attention_out(attended.transpose(1, 2).reshape(x.shape))
        hidden = torch.addcmul(mlp_shift, normalize_channels(x), 1 + mlp_scale)
        value, gate = self.mlp_in(hidden).chunk(2, dim=-1)
        return x + self.mlp_out(self.dropout(value * F.silu(gate)))


class PatchDenoiser(Denoiser):
    """x̂₀ = c_skip·y + c_out·F(c_in·y, s, labels), with the preconditioning of Karras et al. 2022.

    With d = DATA_STD: c_in = 1/√(s² + d²), c_skip = (d·c_in)², and c_out = s·d·c_in.
    """

    kind = "patch-unet"
    architecture_class = PatchArchitecture
    architecture: PatchArchitecture
    trained_noise_levels = TRAINED_NOISE_LEVELS
    default_sampler = DefaultSampler("dpm++2m", steps=20)

    def __init__(self, architecture: PatchArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        widths, depths = architecture.widths, architecture.depths
        padded_size = math.ceil(architecture.size / architecture.stride) * architecture.stride
        self.conv_stage_count = len(widths) - ATTENTION_STAGE_COUNT

        def build_stage(index: int) -> nn.ModuleList:
            return nn.ModuleList(
                ConvBlock(widths[index])
                if index < self.conv_stage_count
                else AttentionBlock(widths[index], architecture.dropout)
                for _ in range(depths[index])
            )

        patch_width = 4 * architecture.image_channels
        self.level_embedding = nn.Linear(2 * FREQUENCY_COUNT, EMBEDDING_WIDTH)
        if label_count := len(list_labels(architecture.words)):
            self.label_embedding = nn.Parameter(0.3 * torch.randn(label_count, EMBEDDING_WIDTH))
        self.embedding_out = nn.Linear(EMBEDDING_WIDTH, EMBEDDING_WIDTH)
        self.conv_in = nn.Conv2d(patch_width, widths[0], 3, padding=1)
        self.conv_out = zero_parameters(nn.Conv2d(widths[0], patch_width, 3, padding=1))
        self.positions = nn.ParameterList(
            0.2 * torch.randn(padded_size >> (index + 1), padded_size >> (index + 1), widths[index])
            for index in range(self.conv_stage_count, len(widths))
        )
        self.encoder = nn.ModuleList(build_stage(index) for index in range(len(widths)))
        self.decoder = nn.ModuleList(build_stage(index) for index in range(len(widths) - 1))
        self.downsample = nn.ModuleList(nn.Linear(4 * a, b) for a, b in pairwise(widths))
        self.upsample = nn.ModuleList(nn.Linear(b, 4 * a) for a, b in pairwise(widths))

    def forward(self, y: Tensor, noise_level: Tensor, labels: Tensor | None = None) -> Tensor:
        embedding = self.level_embedding(encode_noise_level(noise_level))
        if labels is not None:
            embedding = embedding + labels @ self.label_embedding
        embedding = F.silu(self.embedding_out(F.silu(embedding)))
        c_in = torch.rsqrt(noise_level**2 + DATA_STD**2)
        padded = pad_to_multiple(c_in * y, self.architecture.stride)
        output = self._run_unet(padded.permute(0, 2, 3, 1), embedding).permute(0, 3, 1, 2)
        output = output[:, :, : y.shape[2], : y.shape[3]].float()
        return (DATA_STD * c_in) ** 2 * y + noise_level * DATA_STD * c_in * output

    def _run_unet(self, x: Tensor, embedding: Tensor) -> Tensor:
        """Return F for `x` of shape (N, H, W, C), in the same layout."""
        x, skips = apply_conv(self.conv_in, merge_patches(x)), []
        for index, stage in enumerate(self.encoder):
            if index >= self.conv_stage_count:
                x = x + self.positions[index - self.conv_stage_count]
            for block in stage.children():
                x = block(x, embedding)
            if index < len(self.downsample):
                skips.append(x)
                x = self.downsample[index](merge_patches(x))
        for index in reversed(range(len(self.decoder))):
            x = self.upsample[index](normalize_channels(x) if index else x)
            x = skips[index] + split_patches(x.to(skips[index].dtype))
            for block in self.decoder[index].children():
                x = block(x, embedding)
        return split_patches(apply_conv(self.conv_out, x))
