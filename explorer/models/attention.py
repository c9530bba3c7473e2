"""Capturing the attention weights of a latent U-Net, through forward hooks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from explorer.models.image_model import ImageModel
from explorer.models.inspection import create_eager_model
from explorer.models.networks.latent import AttentionWeights, TransformerBlock
from explorer.models.prompts import list_labels

Position = tuple[float, float]  # (y, x), as fractions of the height and the width, in [0, 1).


@dataclass(frozen=True)
class AttentionLayer:
    """The softmax weights of one transformer block, averaged over its heads, on the CPU.

    They are for the first sample of the batch. Only one row of the self-attention is retained,
    because the full matrix of Stable Diffusion's first block has 4096² entries per head.
    """

    cross_attention: Tensor  # (tokens, h, w): the weight that each position gives to each token.
    self_attention: Tensor  # (h, w): the weight that the query position gives to each position.


def has_attention(model: ImageModel) -> bool:
    """Return whether `model` is a latent model whose prompt enters through cross-attention."""
    return model.data_space.is_latent and has_cross_attention(model.network.eager)


def list_tokens(model: ImageModel, prompt: Sequence[str]) -> dict[int, str]:
    """Return the tokens of `prompt`, by their index in `cross_attention`. Index 0 is the start."""
    if model.conditioning.accepts_text:
        return dict(enumerate(model.conditioning.tokenize(", ".join(prompt))))
    labels = enumerate(list_labels(model.label_table), start=1)
    return {0: "<start>"} | {index: label for index, label in labels if label in prompt}


@torch.no_grad()
def record_attention(
    model: ImageModel, x_t: Tensor, t: float, query: Position = (0.5, 0.5)
) -> list[AttentionLayer]:
    """Call an unguided `model` on one state, (1, C, h, w), and return its layers in call order."""
    eager_model, point = create_eager_model(model), model.schedule.at(t)
    with capture_attention(eager_model.network.eager, query) as layers:
        eager_model.denoise(x_t.cpu().float() / point.a, point.level)
    return layers


def get_flat_index(position: Position, grid_size: tuple[int, int]) -> int:
    """Return the row-major index of the cell of an (h, w) grid that contains `position`."""
    (y, x), (height, width) = position, grid_size
    return int(y * height) * width + int(x * width)


def has_cross_attention(network: nn.Module) -> bool:
    """Return whether `capture_attention` finds any block in `network`."""
    return any(
        isinstance(module, TransformerBlock) or _is_diffusers_transformer(module)
        for module in network.modules()
    )


@contextmanager
def capture_attention(network: nn.Module, query: Position) -> Iterator[list[AttentionLayer]]:
    """Yield a list, to which each call of `network` appends one layer per transformer block.

    `network` is an eager LatentDenoiser, or contains a diffusers UNet2DConditionModel. The hooks
    leave its output unchanged. `query` selects the row of the self-attention.
    """
    layers: list[AttentionLayer] = []
    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, TransformerBlock):
                _hook_native_block(module, query, layers, hooks)
            elif _is_diffusers_transformer(module):
                _hook_diffusers_transformer(module, query, layers, hooks)
        yield layers


def _create_layer(cross: Tensor, self_row: Tensor, grid_size: tuple[int, int]) -> AttentionLayer:
    """Average `cross`, (heads, h·w, tokens), and `self_row`, (heads, h·w), over the heads."""
    cross, self_row = (weights.detach().float().mean(0).cpu() for weights in (cross, self_row))
    return AttentionLayer(cross.T.unflatten(1, grid_size), self_row.view(grid_size))


def _hook_native_block(
    block: TransformerBlock, query: Position, layers: list[AttentionLayer], hooks: ExitStack
) -> None:
    recorded: list[AttentionWeights] = []

    def request_weights(module: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return *arguments[:-1], recorded

    def append_layer(*_: object) -> None:
        weights = recorded.pop()
        self_row = weights.self_attention[0, :, get_flat_index(query, weights.grid_size)]
        layers.append(_create_layer(weights.cross_attention[0], self_row, weights.grid_size))

    hooks.enter_context(block.register_forward_pre_hook(request_weights))
    hooks.enter_context(block.register_forward_hook(append_layer))


def _is_diffusers_transformer(module: nn.Module) -> bool:
    """Match by class name, so that this module does not import diffusers."""
    return type(module).__name__ == "Transformer2DModel"


def _compute_diffusers_weights(attention: Any, queries: Tensor, context: Tensor) -> Tensor:
    """Return softmax(QKᵀ/√d), (heads, queries, keys), for the first sample of the batch."""
    q, k = attention.to_q(queries[:1]), attention.to_k(context[:1])
    q, k = attention.head_to_batch_dim(q).float(), attention.head_to_batch_dim(k).float()
    weights: Tensor = (attention.scale * q @ k.mT).softmax(-1)
    return weights


def _hook_diffusers_transformer(
    transformer: Any, query: Position, layers: list[AttentionLayer], hooks: ExitStack
) -> None:
    """The fused attention kernel returns no weights, so they are recomputed from its inputs."""
    grid_size, self_rows = (0, 0), []

    def record_grid_size(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        nonlocal grid_size
        grid_size = (arguments[0].shape[2], arguments[0].shape[3])

    def record_self_attention(attention: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        features = arguments[0]
        query_features = features[:, get_flat_index(query, grid_size), None]
        self_rows.append(_compute_diffusers_weights(attention, query_features, features)[:, 0])

    def append_layer(
        attention: nn.Module, arguments: tuple[Tensor, ...], keywords: dict[str, Any]
    ) -> None:
        tokens = keywords["encoder_hidden_states"]
        cross = _compute_diffusers_weights(attention, arguments[0], tokens)
        layers.append(_create_layer(cross, self_rows.pop(), grid_size))

    hooks.enter_context(transformer.register_forward_pre_hook(record_grid_size))
    for block in transformer.transformer_blocks:
        hooks.enter_context(block.attn1.register_forward_pre_hook(record_self_attention))
        hooks.enter_context(block.attn2.register_forward_pre_hook(append_layer, with_kwargs=True))
