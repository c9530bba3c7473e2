"""Layers of a diffusers U-Net that use the kernels of triton_kernels.py, without gradients."""

from typing import Any

import torch
from torch import Tensor, nn

from explorer.models.inference.triton_kernels import convolve, normalize_groups
from explorer.models.inference.tuning import (
    InPlaceBlock,
    MergedAttention,
    merge_attention_projections,
    merge_time_projections,
    replace_modules,
)


def fuse_layers(network: nn.Module) -> None:
    """Replace the convolutions, residual blocks and single-head attention of `network` in place."""

    def create_replacement(layer: nn.Module) -> nn.Module:
        if isinstance(layer, nn.Conv2d) and TritonConv.can_replace(layer):
            return TritonConv(layer.weight, layer.bias, layer.stride[0], int(layer.padding[0]))
        if MergedAttention.can_replace(layer):
            return TritonAttention(layer)
        return TritonBlock(layer) if InPlaceBlock.can_replace(layer) else layer

    replace_modules(network, create_replacement)
    merge_time_projections(network)


class TritonConv(nn.Module):
    """A convolution that can also add a per-image shift and a residual to its output."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, stride: int = 1, padding: int = 0
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last), False)
        self.bias = nn.Parameter(weight.new_zeros(len(weight)) if bias is None else bias, False)
        self.stride, self.padding = stride, padding

    @staticmethod
    def can_replace(conv: nn.Conv2d) -> bool:
        is_square = all(
            len(set(pair)) == 1 for pair in (conv.kernel_size, conv.stride, conv.padding)
        )
        return is_square and (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros")

    def forward(
        self, x: Tensor, shift: Tensor | None = None, residual: Tensor | None = None
    ) -> Tensor:
        return convolve(x, self.weight, self.bias, self.stride, self.padding, shift, residual)


class TritonBlock(InPlaceBlock):
    """DDPM's residual block in six kernels, and two more for a shortcut convolution."""

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        hidden = self.conv1(normalize_groups(x, self.norm1, True), self.project_time(embedding))
        return self.conv2(normalize_groups(hidden, self.norm2, True), residual=self.shortcut(x))


class TritonAttention(nn.Module):
    """Single-head attention, with the merged projections of `MergedAttention`."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.norm = attention.group_norm
        self.query, self.out = (
            TritonConv(linear.weight[:, :, None, None], linear.bias)
            for linear in merge_attention_projections(attention)
        )

    def forward(self, x: Tensor, temb: Tensor | None = None) -> Tensor:
        normalized = normalize_groups(x, self.norm, False)
        tokens, queries = normalized.flatten(2).mT, self.query(normalized).flatten(2).mT
        attended = (queries @ tokens.mT).softmax(-1) @ tokens
        return self.out(attended.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2), residual=x)
