"""Image models whose network takes a condition, and classifier-free guidance with them."""

import copy
from collections.abc import Iterable, Sequence
from typing import Self

import torch
from torch import Tensor

from explorer.core.guidance import MAX_GUIDANCE, Guided
from explorer.core.schedule import Schedule
from explorer.errors import InputError, validate_number
from explorer.models.conditioning import LabelConditioning
from explorer.models.image_model import ImageModel, NetworkModel, Prompt
from explorer.models.inference.devices import CPU
from explorer.models.networks.denoisers import Denoiser


class ConditionalModel(ImageModel):
    """x̂₀ given `vectors`, the encoded prompts. They are initially the null condition."""

    vectors: Tensor  # (1, ...) for all samples, or (N, ...) with one for each; on `device`.

    def copy_with_conditioning(self, vectors: Tensor) -> Self:
        """Return a model that shares these weights, with other `vectors`."""
        model = copy.copy(self)
        model.vectors, model.has_fixed_batch = vectors.to(self.device), len(vectors) > 1
        return model

    def check_shape(self, shape: tuple[int, ...]) -> None:
        super().check_shape(shape)
        if len(self.vectors) not in (1, shape[0]):
            raise InputError("prompt_count", prompts=len(self.vectors), samples=shape[0])

    def expand_vectors(self, count: int) -> Tensor:
        """Return one encoded prompt for each of `count` samples."""
        return self.vectors.expand(count, *self.vectors.shape[1:])

    def _apply_conditioning(
        self, vectors: Tensor, guidance: float | Sequence[float], negative: Prompt | None
    ) -> ImageModel:
        values = guidance if isinstance(guidance, Iterable) else [guidance]
        w = [validate_number("guidance", value, -MAX_GUIDANCE, MAX_GUIDANCE) for value in values]
        count = max(len(vectors), len(w))
        if not w or {len(vectors), len(w)} - {1, count}:
            raise InputError("guidance_count", prompts=len(vectors), values=len(w))
        baseline = self.conditioning.encode_negative_prompt(() if negative is None else negative)
        conditional = self.copy_with_conditioning(vectors.expand(count, *baseline.shape))
        if set(w) == {1} or (vectors == baseline).all():  # The second pass would have no effect.
            return conditional
        return GuidedModel(conditional, self.copy_with_conditioning(baseline[None]), w)

    def _denoise_in_batches(self, y: Tensor, level: float) -> Tensor:
        size = self._get_batch_size(y)
        batches = zip(y.float().split(size), self.expand_vectors(len(y)).split(size), strict=True)
        outputs = [self._call_network(batch, level, vectors) for batch, vectors in batches]
        return torch.cat(outputs).to(y.dtype)


class LabelledModel(ConditionalModel, NetworkModel):
    """One of this project's denoisers that is conditioned on labels."""

    cpu_pixels_per_call = 16 * 96**2  # Eight guided faces, which share the dense layers' weights.

    def __init__(self, denoiser: Denoiser, schedule: Schedule, device: torch.device) -> None:
        self.conditioning = LabelConditioning(denoiser.architecture.words)
        null_condition = self.conditioning.encode_prompt(())[None]
        NetworkModel.__init__(self, denoiser, schedule, device, torch.ones_like(null_condition))
        self.vectors = null_condition.to(self.device)


class GuidedModel(Guided, ImageModel):
    """`Guided` for two conditions of one network, whose passes share a batch.

    `unconditional` has the null condition or a negative prompt. Each sample may have its own w.
    """

    conditional: ConditionalModel
    unconditional: ConditionalModel

    def __init__(
        self, conditional: ConditionalModel, unconditional: ConditionalModel, w: Sequence[float]
    ) -> None:
        self.conditional, self.unconditional = conditional, unconditional
        shape, any_size = conditional.sample_shape, conditional.any_size
        ImageModel.__init__(self, conditional.network, conditional.schedule, shape, any_size)
        self.data_space, self.conditioning = conditional.data_space, conditional.conditioning
        self.trained_noise_levels = conditional.trained_noise_levels
        self.default_sampler, self.calls_per_guess = conditional.default_sampler, 2
        self.has_fixed_batch = conditional.has_fixed_batch
        dtype = torch.float64 if self.device == CPU else torch.float32
        self.w = torch.tensor(w, dtype=dtype, device=CPU).view(-1, 1, 1, 1).to(self.device)

    def check_sample_shape(self, shape: tuple[int, ...]) -> None:
        self.conditional.check_sample_shape(shape)

    def both(self, y: Tensor, level: float) -> tuple[Tensor, Tensor]:
        vectors = [model.expand_vectors(len(y)) for model in (self.conditional, self.unconditional)]
        batched = self.conditional.copy_with_conditioning(torch.cat(vectors))
        conditional, unconditional = batched.denoise(torch.cat([y, y]), level).chunk(2)
        return conditional, unconditional

    def copy_with_eager_network(self) -> Self:
        model = super().copy_with_eager_network()
        model.conditional = self.conditional.copy_with_eager_network()
        model.unconditional = self.unconditional.copy_with_eager_network()
        return model

    def _apply_conditioning(
        self, vectors: Tensor, guidance: float | Sequence[float], negative: Prompt | None
    ) -> ImageModel:
        model = self.conditional.under(self.schedule)
        return model._apply_conditioning(vectors, guidance, negative)

    def _call_network(self, y: Tensor, level: float, *conditions: Tensor) -> Tensor:
        return self.denoise(y, level)


def create_network_model(
    denoiser: Denoiser, schedule: Schedule, device: torch.device
) -> NetworkModel:
    """Return the model of a denoiser. It accepts labels if the architecture has any."""
    model_class = LabelledModel if denoiser.architecture.words else NetworkModel
    return model_class(denoiser, schedule, device)
