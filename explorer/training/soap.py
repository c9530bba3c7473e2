"""SOAP (Vyas et al. 2024): Adam, run in the eigenbasis of each weight's gradient statistics.

A denoiser's features are strongly correlated, which Adam's per-weight scaling cannot undo.

Unlike in the paper, the bases are exact eigenvectors, and not the result of one step of
power iteration, so the second moment is carried into each new basis. They start as the identity,
and are refreshed early. From step 40, the statistics take every other gradient.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
SQUARE_DECAY = 0.99
BASIS_REFRESH_STEPS = 40
MAX_ROTATED_AXIS_LENGTH = 400  # Rotating a longer axis costs more time than it saves.


def _merge_spatial_axes(weight: Tensor) -> Tensor:
    """A kernel (out, in, h, w) as (out, h·w, in); other shapes as they are."""
    return weight.permute(0, 2, 3, 1).flatten(1, 2) if weight.ndim == 4 else weight


def _rotate_axes(x: Tensor, bases: list[Tensor | None], inverse: bool = False) -> Tensor:
    """Project each axis of `x` onto its basis, or invert that. An axis with None is unchanged."""
    for basis in bases:  # Each pass moves the first axis to the end.
        if basis is None:
            x = x.movedim(0, -1)
        else:
            x = torch.tensordot(x, basis, ([0], [1 if inverse else 0]))
    return x


class Soap(torch.optim.Optimizer):
    """SOAP, with decoupled weight decay on all but the one-dimensional parameters."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                update = self._compute_update(
                    _merge_spatial_axes(weight.grad).contiguous(), self.state[weight]
                )
                if weight.ndim == 4:
                    update = update.unflatten(1, weight.shape[2:]).permute(0, 3, 1, 2)
                if weight.ndim > 1:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=group["lr"])

    def _compute_update(self, grad: Tensor, state: dict[str, Any]) -> Tensor:
        """Update `state`, and return Adam's step m̂/√v̂, rotated out of the eigenbasis."""
        if not state:
            is_rotated = [grad.ndim > 1 and 1 < n <= MAX_ROTATED_AXIS_LENGTH for n in grad.shape]
            bases = [
                torch.eye(n, device=grad.device) if rotate else None
                for n, rotate in zip(grad.shape, is_rotated, strict=True)
            ]
            state.update(
                count=0,
                mean=torch.zeros_like(grad),
                square=torch.zeros_like(grad),
                bases=bases,
                covariances=[None if basis is None else 0 * basis for basis in bases],
            )
        count = state["count"] = state["count"] + 1
        rotated_grad = _rotate_axes(grad, state["bases"])
        state["mean"].lerp_(rotated_grad, 1 - MOMENTUM)
        state["square"].lerp_(rotated_grad.square(), 1 - SQUARE_DECAY)
        scale = (1 - SQUARE_DECAY**count) ** 0.5 / (1 - MOMENTUM**count)
        ratio = state["mean"] / state["square"].sqrt().add_(1e-12)
        update = _rotate_axes(ratio, state["bases"], inverse=True) * scale

        if count % 2 or count < BASIS_REFRESH_STEPS:
            for axis, covariance in enumerate(state["covariances"]):
                if covariance is not None:
                    rows = grad.movedim(axis, 0).flatten(1)
                    covariance.addmm_(rows, rows.T, beta=SQUARE_DECAY)
        if count % BASIS_REFRESH_STEPS == 0 or count in (1, 4, 16):
            self._refresh_bases(state)
        return update

    @staticmethod
    def _refresh_bases(state: dict[str, Any]) -> None:
        """Recompute the eigenvectors, and transform both of Adam's moments to the new basis."""
        basis_changes: list[Tensor | None] = []
        for axis, covariance in enumerate(state["covariances"]):
            if covariance is None:
                basis_changes.append(None)
                continue
            # MPS has no float64, and a copy that also converts may write nothing there.
            eigenvectors = torch.linalg.eigh(covariance.cpu().double()).eigenvectors
            basis = eigenvectors.to(covariance.dtype).to(covariance.device)
            basis_changes.append(state["bases"][axis].T @ basis)
            state["bases"][axis] = basis
        state["mean"] = _rotate_axes(state["mean"], basis_changes)
        state["square"] = _rotate_axes(
            state["square"], [t if t is None else t.square() for t in basis_changes]
        )
