"""A small MLP that is initialised from a seed, without using torch's global generator."""

from itertools import pairwise

import torch
from torch import nn

from explorer.core.noise import create_rng


def build_mlp(widths: list[int], seed: int) -> nn.Sequential:
    """Return an MLP with these layer widths and SiLU activations, whose output starts near zero."""
    rng = create_rng(seed, "weights")
    layers: list[nn.Module] = []
    for index, (fan_in, fan_out) in enumerate(pairwise(widths), 2):
        layer = nn.Linear(fan_in, fan_out, device="meta")
        std = (0.05 if index == len(widths) else 1.2) / fan_in**0.5
        layer.weight = nn.Parameter(torch.from_numpy(rng.normal(0, std, (fan_out, fan_in))).float())
        layer.bias = nn.Parameter(torch.zeros(fan_out))
        layers += [layer, nn.SiLU()]
    return nn.Sequential(*layers[:-1])
