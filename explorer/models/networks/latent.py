"""Latent diffusion (Rombach et al. 2022): an autoencoder, and a U-Net on its latents."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from explorer.models.networks.autoencoder import DOWNSAMPLING_FACTOR, Autoencoder
from explorer.models.networks.denoisers import Denoiser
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

TOKEN_WIDTH = 64
HEAD_WIDTH = 32
SELF_ATTENTION_SCALE = ATTENTION_GAIN / HEAD_WIDTH**0.5


@dataclass(frozen=True)
class LatentArchitecture:
    """The dimensions of both networks. `size`, the image's side, is a multiple of 16."""

    words: LabelTable
    image_channels: int = 3
    size: int = 96
    latent_channels: int = 4
    autoencoder_widths: tuple[int, int, int] = (32, 64, 128)
    widths: tuple[int, int] = (96, 160)  # Of the U-Net's fine stage, and of its coarse stage.
    middle_depth: int = 3  # Blocks in the coarse stage.
    scaling_factor: float = 1.0  # Gives the training set's latents an RMS of 1.


@dataclass(frozen=True)
class AttentionWeights:
    """The softmax weights of one transformer block. Positions are in row-major order."""

    grid_size: tuple[int, int]  # (H, W) of the block's feature map.
    self_attention: Tensor  # (N, heads, H·W queries, H·W keys).
    cross_attention: Tensor  # (N, heads, H·W queries, 1 + labels). Token 0 is the start token.


def _split_heads(x: Tensor) -> Tensor:
    """(N, L, C) -> (N, heads, L, HEAD_WIDTH)."""
    return x.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)


def _merge_heads(x: Tensor) -> Tensor:
    """(N, heads, L, HEAD_WIDTH) -> (N, L, C)."""
    return x.transpose(1, 2).flatten(2)


class TransformerBlock(nn.Module):
    """Self-attention, cross-attention to the prompt's tokens, and a SwiGLU MLP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.modulation = zero_parameters(nn.Linear(EMBEDDING_WIDTH, 3 * width))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = zero_parameters(nn.Linear(width, width, bias=False))
        self.cross_query = nn.Linear(width, width, bias=False)
        self.cross_key_value = nn.Linear(TOKEN_WIDTH, 2 * width, bias=False)
        self.cross_out = zero_parameters(nn.Linear(width, width, bias=False))
        self.mlp_in = nn.Linear(width, 4 * width, bias=False)
        self.mlp_out = zero_parameters(nn.Linear(2 * width, width, bias=False))

    def forward(
        self,
        x: Tensor,
        embedding: Tensor,
        tokens: Tensor,
        token_bias: Tensor,
        attention: list[AttentionWeights] | None,
    ) -> Tensor:
        """Update `x`, (N, H, W, C). The block's weights are appended to `attention`, if given."""
        shape, x = x.shape, x.flatten(1, 2)
        self_gain, cross_gain, mlp_gain = (1 + self.modulation(embedding)[:, None]).chunk(3, -1)

        q, k, v = map(_split_heads, self.qkv(normalize_channels(x) * self_gain).chunk(3, -1))
        q, k = normalize_channels(q).to(v.dtype), normalize_channels(k).to(v.dtype)
        attended = F.scaled_dot_product_attention(q, k, v, scale=SELF_ATTENTION_SCALE)
        x = x + self.attention_out(_merge_heads(attended))

        queries = _split_heads(self.cross_query(normalize_channels(x) * cross_gain))
        keys, values = map(_split_heads, self.cross_key_value(tokens).chunk(2, -1))
        cross_weights = (queries @ keys.mT / HEAD_WIDTH**0.5 + token_bias).softmax(-1)
        x = x + self.cross_out(_merge_heads(cross_weights.to(values.dtype) @ values))

        if attention is not None:
            self_weights = (q @ k.mT * SELF_ATTENTION_SCALE).softmax(-1)
            attention.append(AttentionWeights((shape[1], shape[2]), self_weights, cross_weights))
        value, gate = self.mlp_in(normalize_channels(x) * mlp_gain).chunk(2, -1)
        return (x + self.mlp_out(value * F.silu(gate))).reshape(shape)


class LatentUNet(nn.Module):
    """A U-Net of two stages, which receives the labels through cross-attention only.

    Each label has a learned token, and every prompt also has a start token. The logarithm of the
    label vector is added to the attention logits, which masks the labels that a prompt lacks.
    """

    def __init__(self, architecture: LatentArchitecture) -> None:
        super().__init__()
        (fine, coarse), channels = architecture.widths, architecture.latent_channels
        grid_size = architecture.size // DOWNSAMPLING_FACTOR
        token_count = 1 + len(list_labels(architecture.words))
        self.level_embedding = nn.Linear(2 * FREQUENCY_COUNT, EMBEDDING_WIDTH)
        self.embedding_out = nn.Linear(EMBEDDING_WIDTH, EMBEDDING_WIDTH)
        self.token_embedding = nn.Parameter(torch.randn(token_count, TOKEN_WIDTH))
        self.conv_in = nn.Conv2d(channels, fine, 3, padding=1)
        self.conv_out = zero_parameters(nn.Conv2d(fine, channels, 3, padding=1))
        self.positions = nn.ParameterList(
            0.2 * torch.randn(grid_size >> stage, grid_size >> stage, width)
            for stage, width in enumerate(architecture.widths)
        )
        block_widths = [fine, *[coarse] * architecture.middle_depth, fine]
        self.conv_blocks = nn.ModuleList(ConvBlock(width) for width in block_widths)
        self.transformer_blocks = nn.ModuleList(TransformerBlock(width) for width in block_widths)
        self.downsample, self.upsample = nn.Linear(4 * fine, coarse), nn.Linear(coarse, 4 * fine)

    def forward(
        self,
        x: Tensor,
        noise_level: Tensor,
        labels: Tensor,
        attention: list[AttentionWeights] | None,
    ) -> Tensor:
        """Return the raw output for `x` of shape (N, C, H, W), in that shape."""
        embedding = F.silu(self.level_embedding(encode_noise_level(noise_level)))
        embedding = F.silu(self.embedding_out(embedding))
        tokens = normalize_channels(self.token_embedding)[None]
        token_bias = F.pad(labels, (1, 0), value=1.0).log()[:, None, None]

        def apply_block(index: int, x: Tensor) -> Tensor:
            x = self.conv_blocks[index](x, embedding)
            return self.transformer_blocks[index](x, embedding, tokens, token_bias, attention)

        skip = apply_block(0, apply_conv(self.conv_in, x.permute(0, 2, 3, 1)) + self.positions[0])
        x = self.downsample(merge_patches(skip)) + self.positions[1]
        for index in range(1, len(self.conv_blocks) - 1):
            x = apply_block(index, x)
        x = apply_block(-1, skip + split_patches(self.upsample(normalize_channels(x))))
        return apply_conv(self.conv_out, x).permute(0, 3, 1, 2).float()


class LatentDenoiser(Denoiser):
    """x̂₀ = c²·y + s·c·F(c·y, s, labels) with c = 1/√(s² + 1), where x₀ is a scaled latent."""

    kind = "latent-unet"
    architecture_class = LatentArchitecture
    architecture: LatentArchitecture
    trained_noise_levels = TRAINED_NOISE_LEVELS

    def __init__(self, architecture: LatentArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.autoencoder = Autoencoder(
            architecture.image_channels,
            architecture.latent_channels,
            architecture.autoencoder_widths,
        )
        self.unet = LatentUNet(architecture)

    @property
    def latent_shape(self) -> tuple[int, int, int]:
        """(C, H, W) of one latent."""
        grid_size = self.architecture.size // DOWNSAMPLING_FACTOR
        return self.architecture.latent_channels, grid_size, grid_size

    def encode_images(self, images: Tensor) -> Tensor:
        """Return the posterior mean times the scaling factor, for images in [-1, 1]."""
        return self.autoencoder.encode(images)[0] * self.architecture.scaling_factor

    def decode_latents(self, latents: Tensor) -> Tensor:
        """Return the images of scaled `latents`. They may slightly exceed [-1, 1]."""
        return self.autoencoder.decode(latents / self.architecture.scaling_factor)

    def forward(
        self,
        y: Tensor,
        noise_level: Tensor,
        labels: Tensor,
        attention: list[AttentionWeights] | None = None,
    ) -> Tensor:
        """Return x̂₀. Each block's weights are appended to `attention`, if given, in call order."""
        c_in = torch.rsqrt(noise_level**2 + 1)
        output = self.unet(c_in * y, noise_level, labels, attention)
        return c_in**2 * y + noise_level * c_in * output
