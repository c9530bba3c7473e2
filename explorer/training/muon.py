"""Muon (Jordan et al. 2024) for hidden weight matrices, with AdamW for all other parameters.

torch.optim.Muon takes no convolution kernels and always iterates in bfloat16, which most CPUs
emulate slowly. It also updates one matrix at a time, where this batches those of equal shape.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor

from explorer.models.inference.devices import select_dtype

MOMENTUM, WEIGHT_DECAY = 0.95, 0.05
NEWTON_SCHULZ_STEPS, NEWTON_SCHULZ_COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)
UPDATE_RMS = 0.2  # About that of AdamW, so that both share one learning rate (Liu et al. 2025).
ADAM_BETAS, ADAM_WEIGHT_DECAY = (0.9, 0.99), 0.01
ADAM_NAME_PARTS = ("embed", "modulat", "position", "stem", "head")
MAX_PIXEL_WIDTH = 12  # A layer with so few inputs or outputs reads or writes pixels or latents.


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Approximate U·Vᵀ for each U·S·Vᵀ of a batch (B, m, n), by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(
        select_dtype(matrices.device)
    )
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.float()


def is_hidden_matrix(name: str, parameter: Tensor) -> bool:
    """Whether Muon updates this parameter: a linear map or a kernel between hidden features."""
    is_matrix = parameter.ndim in (2, 4) and min(parameter.shape[:2]) > MAX_PIXEL_WIDTH
    return is_matrix and not any(part in name for part in ADAM_NAME_PARTS)


class Muon:
    """Orthogonalised Nesterov momentum, with the part of torch's interface that Trainer calls."""

    def __init__(self, named_parameters: Iterable[tuple[str, Tensor]], lr: float) -> None:
        matrices_by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        others: list[Tensor] = []
        for name, parameter in named_parameters:
            is_hidden = is_hidden_matrix(name, parameter)
            (matrices_by_shape[parameter.shape] if is_hidden else others).append(parameter)
        self.batches = list(matrices_by_shape.values())
        self.momenta = [
            batch[0].new_zeros(len(batch), *batch[0].flatten(1).shape) for batch in self.batches
        ]
        self.adam = torch.optim.AdamW(others, lr, ADAM_BETAS, weight_decay=ADAM_WEIGHT_DECAY)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """One group, whose "lr" applies to all parameters."""
        return self.adam.param_groups

    @torch.no_grad()
    def step(self) -> None:
        learning_rate = self.param_groups[0]["lr"]
        for parameters, momentum in zip(self.batches, self.momenta, strict=True):
            gradient = torch.stack([cast(Tensor, p.grad).flatten(1) for p in parameters])
            momentum.lerp_(gradient, 1 - MOMENTUM)
            updates = orthogonalize_matrices(gradient.lerp_(momentum, MOMENTUM))
            step_size = learning_rate * UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            torch._foreach_mul_(parameters, 1 - learning_rate * WEIGHT_DECAY)
            shaped_updates = updates.unflatten(2, parameters[0].shape[1:]).unbind()
            torch._foreach_add_(parameters, shaped_updates, alpha=-step_size)
        self.adam.step()

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": self.momenta, "adam": self.adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for momentum, stored in zip(self.momenta, state["momenta"], strict=True):
            momentum.copy_(stored)
        self.adam.load_state_dict(state["adam"])
