"""Replaces a network's layers with ones that compute the same function with less work."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from explorer.models.inference.convolutions import FastConv, FastLinear, FastUpsample, is_wide
from explorer.models.inference.packing import PackedConv, apply_onednn_linear
from explorer.models.networks.denoisers import Denoiser, UNetDenoiser

FLOAT32_LAYERS = ("conv_in", "conv_norm_out", "conv_out")
QUERIES_PER_CHUNK = 1024  # Bounds the size of the attention score matrix.


def replace_modules(
    network: nn.Module, create_replacement: Callable[[nn.Module], nn.Module]
) -> None:
    """Replace each submodule with `create_replacement(submodule)`, children before parents."""
    for parent in reversed(list(network.modules())):
        for name, child in list(parent.named_children()):
            setattr(parent, name, create_replacement(child))


def tune_for_cpu(network: nn.Module, use_onednn: bool) -> None:
    """Rewrite `network` in place. With `use_onednn`, its layers call oneDNN directly."""
    # This U-Net folds its modulation into narrow convolutions, which gains more than packing.
    keep_narrow_convs = isinstance(network, UNetDenoiser)
    # The other replacements read the linear layers of a diffusers U-Net.
    pack_linear_layers = use_onednn and isinstance(network, Denoiser)

    def create_replacement(layer: nn.Module) -> nn.Module:
        if isinstance(layer, nn.Conv2d) and use_onednn:
            return layer if keep_narrow_convs and not is_wide(layer) else FastConv(layer)
        if isinstance(layer, nn.Linear) and pack_linear_layers:
            return FastLinear(layer)
        if MergedAttention.can_replace(layer):
            return MergedAttention(layer, use_onednn)
        if FastUpsample.can_replace(layer):
            return FastUpsample(layer)
        return InPlaceBlock(layer) if InPlaceBlock.can_replace(layer) else layer

    replace_modules(network, create_replacement)
    merge_time_projections(network, partial(FastLinear, min_rows=1) if use_onednn else None)


def keep_ends_in_float32(unet: nn.Module) -> None:
    """Exclude a diffusers U-Net's first and last layers from autocast.

    Rounding the input hides low noise levels, and rounding the output doubles bfloat16's error.
    """
    for name in FLOAT32_LAYERS:
        setattr(unet, name, Float32Layer(getattr(unet, name)))


def merge_attention_projections(attention: Any) -> tuple[nn.Linear, nn.Linear]:
    """Fold the key projection into the query's, and the value projection into the output's.

    Returns the query and output layers, changed in place. The key bias shifts all scores of a row
    equally, which the softmax ignores.
    """
    query, key, value, out = attention.to_q, attention.to_k, attention.to_v, attention.to_out[0]
    scaled_key = attention.scale * key.weight.T
    query.bias.data, query.weight.data = scaled_key @ query.bias, scaled_key @ query.weight
    out.bias.data, out.weight.data = out(value.bias), out.weight @ value.weight
    return query, out


def merge_time_projections(
    unet: Any, optimize_linear: Callable[[nn.Linear], nn.Module] | None = None
) -> None:
    """Compute the time projections of all blocks in one matrix product, after the time embedding.

    Does nothing unless every layer that reads the embedding is an `InPlaceBlock`.
    """
    if hasattr(unet, "get_time_embed"):  # A UNet2DConditionModel passes its embedding 2 arguments.
        return
    blocks = [layer for layer in unet.modules() if isinstance(layer, InPlaceBlock)]
    if not blocks or any("ResnetBlock" in type(layer).__name__ for layer in unet.modules()):
        return
    layers = [block.project_time.get_submodule("1") for block in blocks]
    merged = nn.Linear(1, 1, device="meta")
    for name in ("weight", "bias"):
        setattr(merged, name, nn.Parameter(torch.cat([getattr(x, name) for x in layers]), False))
    projection = optimize_linear(merged) if optimize_linear else merged
    unet.time_embedding = nn.Sequential(unet.time_embedding, nn.SiLU(), projection)
    start = 0
    for block in blocks:
        block.project_time = ColumnSlice(start, start := start + block.norm2.num_channels)


class ColumnSlice(nn.Module):
    """Selects the columns from `start` up to `stop`."""

    def __init__(self, start: int, stop: int) -> None:
        super().__init__()
        self.start, self.stop = start, stop

    def forward(self, x: Tensor) -> Tensor:
        return x[:, self.start : self.stop]


class MergedAttention(nn.Module):
    """diffusers' single-head attention, with two of its four projections folded into the others."""

    def __init__(self, attention: Any, use_onednn: bool) -> None:
        super().__init__()
        query, self.out = merge_attention_projections(attention)
        weight, bias = query.weight.data[:, :, None, None], query.bias.data
        self.query = (
            PackedConv(weight, bias) if use_onednn else partial(F.conv2d, weight=weight, bias=bias)
        )
        self.norm = attention.group_norm
        self.linear = apply_onednn_linear if use_onednn else F.linear

    @staticmethod
    def can_replace(layer: Any) -> bool:
        return (
            type(layer).__name__ == "Attention"
            and (layer.heads, layer.inner_dim) == (1, layer.query_dim)
            and (layer.rescale_output_factor, layer.spatial_norm) == (1, None)
            and layer.group_norm is not None
            and layer.residual_connection
        )

    def forward(self, x: Tensor, temb: Tensor | None = None) -> Tensor:
        linear, normalized, outputs = self.linear, self.norm(x), []
        queries, tokens = self.query(normalized).flatten(2).mT, normalized.flatten(2).mT
        for image_queries, keys in zip(queries, tokens, strict=True):
            values = linear(self.out.weight, keys)  # (C, tokens), so no operand is transposed.
            outputs += [
                linear(linear(chunk, keys).softmax(-1), values, self.out.bias)
                for chunk in image_queries.split(QUERIES_PER_CHUNK)
            ]
        return torch.cat(outputs).view(len(x), *x.shape[2:], -1).permute(0, 3, 1, 2).add_(x)


class InPlaceBlock(nn.Module):
    """diffusers' ResnetBlock2D, with five fewer copies of its activations."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.norm1, self.conv1 = block.norm1, block.conv1
        self.norm2, self.conv2 = block.norm2, block.conv2
        self.project_time: nn.Module = nn.Sequential(nn.SiLU(), block.time_emb_proj)
        self.shortcut = block.conv_shortcut or nn.Identity()

    @staticmethod
    def can_replace(layer: Any) -> bool:
        return (
            type(layer).__name__ == "ResnetBlock2D"
            and (layer.time_embedding_norm, layer.output_scale_factor) == ("default", 1)
            and not (layer.up or layer.down)
            and isinstance(layer.nonlinearity, nn.SiLU)
        )

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        """Calls `forward` directly, because these layers have no hooks to run."""
        hidden = self.conv1.forward(_normalize_and_activate(self.norm1, x))
        hidden.add_(self.project_time.forward(embedding).view(len(embedding), -1, 1, 1))
        hidden = self.conv2.forward(_normalize_and_activate(self.norm2, hidden))
        return hidden.add_(self.shortcut.forward(x))


def _normalize_and_activate(norm: nn.GroupNorm, x: Tensor) -> Tensor:
    """Return silu(norm(x))."""
    return F.silu(torch.group_norm(x, norm.num_groups, norm.weight, norm.bias, norm.eps), True)


class Float32Layer(nn.Module):
    """A layer that autocast leaves in float32."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return self.layer(x.float())
