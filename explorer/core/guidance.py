"""Classifier-free guidance (Ho and Salimans 2022), for any two models."""

import torch
from torch import Tensor

from explorer.core.model import Model, Start, validate_model
from explorer.errors import validate_number

MAX_GUIDANCE = 100


class Guided(Model):
    """x̂₀ = x̂₀(unconditional) + w·(x̂₀(conditional) − x̂₀(unconditional)).

    The same equation holds for ε̂ and for the score. The paper's w equals this w − 1.
    """

    has_likelihood = False
    w: float | Tensor  # A subclass may set one for each sample, as (N, 1, ...).

    def __init__(self, conditional: Model, unconditional: Model, w: float) -> None:
        pair = (
            validate_model(conditional, "conditional"),
            validate_model(unconditional, "unconditional"),
        )
        self.conditional, self.unconditional = pair
        self.w, self.schedule = (
            validate_number("w", w, -MAX_GUIDANCE, MAX_GUIDANCE),
            conditional.schedule,
        )
        self.calls_per_guess = sum(model.calls_per_guess for model in pair)
        if conditional.data_range and unconditional.data_range:
            limits = (*conditional.data_range, *unconditional.data_range)
            self.data_range = min(limits), max(limits)
        self._data_space = conditional._data_space
        self.default_sampler = conditional.default_sampler
        self.any_size = all(model.any_size for model in pair)
        self.ode_only = any(model.ode_only for model in pair)
        self.min_grid_time = max(model.min_grid_time for model in pair)
        self.has_fixed_batch = any(model.has_fixed_batch for model in pair)
        self.has_integer_timesteps = any(model.has_integer_timesteps for model in pair)
        self.sample_shape = min(pair, key=lambda model: model.any_size).sample_shape
        self.check_shape((1, *self.sample_shape))

    @property
    def state_device(self) -> torch.device | None:
        return self.conditional.state_device

    @property
    def is_slow(self) -> bool:
        return self.conditional.is_slow or self.unconditional.is_slow

    @property
    def needs_clip(self) -> bool:  # type: ignore[override]
        return self.conditional.needs_clip or self.unconditional.needs_clip

    def estimate_call_seconds(self) -> float | None:
        pair = self.conditional, self.unconditional
        return sum(model.estimate_call_seconds() or 0 for model in pair) or None

    def should_clip(
        self, batch_size: int, is_preferred: bool = False, start: Start | None = None
    ) -> bool:
        """True if either model needs clipping, or if both accept the sampler's default."""
        pair = self.conditional, self.unconditional
        if is_preferred and all(model.should_clip(batch_size, True, start) for model in pair):
            return True
        return any(model.should_clip(batch_size, False, start) for model in pair)

    def clip_x0(self, x0_hat: Tensor) -> Tensor:
        return super().clip_x0(x0_hat) if self.data_range else self.conditional.clip_x0(x0_hat)

    def check_data_range(self, x0: Tensor) -> None:
        self.conditional.check_data_range(x0)
        self.unconditional.check_data_range(x0)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        self.conditional.check_shape(shape)
        self.unconditional.check_shape(shape)

    def both(self, y: Tensor, level: float) -> tuple[Tensor, Tensor]:
        """The conditional and the unconditional x̂₀. A subclass may compute them in one batch."""
        return self.conditional.denoise(y, level), self.unconditional.denoise(y, level)

    def denoise(self, y: Tensor, level: float) -> Tensor:
        conditional, unconditional = self.both(y, level)
        if isinstance(self.w, Tensor):
            return unconditional.lerp(conditional, self.w.to(y.device).to(y.dtype))
        return unconditional.lerp(conditional, self.w)


def guided(conditional: Model, unconditional: Model, w: float) -> Guided:
    """Return the model that predicts x̂₀(unconditional) + w·(x̂₀(conditional) − x̂₀(unconditional)).

    It has the schedule of `conditional`. `w` must be in [−100, 100].
    """
    return Guided(conditional, unconditional, w)
