"""The training loop, for any module and any loss."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from explorer.errors import InputError
from explorer.models.inference.devices import disable_tf32
from explorer.training.muon import Muon
from explorer.training.soap import Soap

OPTIMIZERS = ("soap", "muon")
SOAP_WEIGHT_DECAY = 0.02
EMA_DECAY = 0.999
MAX_STEP_SECONDS = 30  # A longer step was suspended or compiled, and counts as this long.


@dataclass(frozen=True)
class Budget:
    """The limits of a run. It ends when either is reached."""

    seconds: float = math.inf
    steps: float = math.inf


@dataclass(frozen=True)
class Optimization:
    """The optimiser, its learning-rate schedule, gradient clipping, and weight averaging."""

    optimizer: str = "soap"
    warmup_steps: int = 50
    decay_fraction: float = 0.8  # The rate falls linearly to 0 over this last part of the budget.
    max_gradient_norm: float | None = None  # None: 1.5 times the running median.
    ema_warmup: int = 20  # The EMA's decay is min(EMA_DECAY, step / (step + ema_warmup)).


DEFAULT_OPTIMIZATION = Optimization()


@dataclass(frozen=True)
class Progress:
    step: int
    seconds: float
    fraction: float
    loss: float


class Trainer:
    """Minimises a loss, and keeps an exponential moving average of the weights in `average`.

    `compute_loss(module, step)` samples its batch from `step`, so a resumed run repeats none.
    Parameters that require no gradient are left unchanged.
    """

    def __init__(
        self,
        module: nn.Module,
        compute_loss: Callable[[nn.Module, int], Tensor],
        learning_rate: float,
        optimization: Optimization = DEFAULT_OPTIMIZATION,
    ) -> None:
        self.module, self.compute_loss = module, compute_loss
        self.learning_rate, self.optimization = learning_rate, optimization
        self.average = copy.deepcopy(module).requires_grad_(False)
        trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.optimizer = (
            Muon(trained.items(), learning_rate)
            if optimization.optimizer == "muon"
            else Soap(trained.values(), learning_rate, SOAP_WEIGHT_DECAY)
        )
        self.step, self.seconds, self.median_norm = 0, 0.0, math.inf

    def run_steps(self, budget: Budget) -> Iterator[Progress]:
        """Train until `budget` is spent, and yield after each step."""
        while (fraction := self.get_budget_fraction(budget)) < 1:
            start_time = time.perf_counter()
            warmup = min(1, (self.step + 1) / self.optimization.warmup_steps)
            decay = min(1, (1 - fraction) / self.optimization.decay_fraction)
            loss = self._take_step(self.learning_rate * (warmup * decay))
            self._update_average()
            self.step += 1
            self.seconds += min(time.perf_counter() - start_time, MAX_STEP_SECONDS)
            yield Progress(self.step, self.seconds, self.get_budget_fraction(budget), loss)

    def get_budget_fraction(self, budget: Budget) -> float:
        """Return the fraction of `budget` that is spent."""
        return min(1.0, max(self.seconds / budget.seconds, self.step / budget.steps))

    @disable_tf32()
    def _take_step(self, learning_rate: float) -> float:
        """Take one step on a clipped gradient, and return the loss."""
        self.module.zero_grad()
        loss = self.compute_loss(self.module, self.step)
        loss.backward()
        # A batch at high noise has a far larger gradient, which must not dominate the others.
        max_norm = self.optimization.max_gradient_norm or 1.5 * self.median_norm
        norm = float(nn.utils.clip_grad_norm_(self.module.parameters(), max_norm))
        if not math.isfinite(norm):
            raise InputError("diverged", step=self.step + 1)
        # A running median: it moves by a fixed ratio, whatever the size of an outlier.
        ratio = 1.02 if norm > self.median_norm else 1 / 1.02
        self.median_norm = self.median_norm * ratio if self.step else norm
        loss_value = float(loss.detach())  # Read first, so that a GPU's update stays asynchronous.
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        return loss_value

    @torch.no_grad()
    def _update_average(self) -> None:
        warmup = self.optimization.ema_warmup
        weight = max(1 - EMA_DECAY, warmup / (self.step + warmup))
        torch._foreach_lerp_([*self.average.parameters()], [*self.module.parameters()], weight)

    def state_dict(self) -> dict[str, Any]:
        parts = {
            name: getattr(self, name).state_dict() for name in ("module", "average", "optimizer")
        }
        return parts | {"counters": (self.step, self.seconds, self.median_norm)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("module", "average", "optimizer"):
            getattr(self, name).load_state_dict(state[name])
        self.step, self.seconds, self.median_norm = state["counters"]
