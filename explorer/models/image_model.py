"""A trained network for images, as a Model."""

import copy
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from explorer.core.data_range import UNIT_RANGE, DataRange, to_unit_range
from explorer.core.model import Model
from explorer.core.schedule import Schedule
from explorer.errors import InputError, describe_value, validate_number
from explorer.models.autoencoding import create_latent_space
from explorer.models.conditioning import Conditioning
from explorer.models.inference.acceleration import FastNetwork, accelerate_network
from explorer.models.inference.backends import EAGER_BACKEND
from explorer.models.inference.devices import CPU
from explorer.models.networks.denoisers import Denoiser
from explorer.models.prompts import LabelTable

DEFAULT_GUIDANCE = 2.0
DEFAULT_IMAGE_SIZE = 64  # Of a sample from pure noise, when the network takes any size.
VALIDATION_IMAGE_SIZE = (95, 97)  # For such a network: odd, and large enough for Winograd's method.
GPU_PIXELS_PER_CALL = 2**23
OUT_OF_RANGE_RMS = 1.5  # Of x̂₀. No image exceeds 1, but cifar10 samples well with 1.2.
UNTRAINED_ERROR = 0.8  # The RMS error of ε̂. Predicting 0 gives 1.

Prompt = str | Iterable[str]  # Labels, or free text.


class _EagerNetwork(nn.Module):
    """The interface of FastNetwork, around the unoptimised network on the CPU."""

    backend = EAGER_BACKEND

    def __init__(self, eager: nn.Module) -> None:
        super().__init__()
        self.eager = eager

    def forward(self, *inputs: Tensor, allow_bfloat16: bool = False) -> Tensor:
        output: Tensor = self.eager(*(x.cpu() for x in inputs))
        return output.to(inputs[0].device)


class ImageModel(Model):
    """A denoising network with a schedule, a data space, a conditioning and a device.

    The network never receives a noise level outside `trained_noise_levels`.
    """

    data_range: DataRange | None = UNIT_RANGE
    min_grid_time = 1.0
    cpu_pixels_per_call = 2**16  # Larger batches exceed the cache, and take longer per image.
    conditioning = Conditioning()

    def __init__(
        self,
        network: FastNetwork,
        schedule: Schedule,
        sample_shape: tuple[int, ...],
        any_size: bool,
    ) -> None:
        self.network = network
        self.schedule, self.sample_shape, self.any_size = schedule, sample_shape, any_size
        self.trained_noise_levels = (schedule.at(1).level, schedule.at(schedule.T).level)

    @property
    def device(self) -> torch.device:
        """Where the network runs: the CPU, if the device failed its verification."""
        return self.network.backend.device

    @property
    def state_device(self) -> torch.device | None:
        return self.device

    @property
    def label_table(self) -> LabelTable:
        return self.conditioning.label_table

    @property
    def words(self) -> dict[str, tuple[str, ...]]:
        """The labels that the model accepts, by group. It is empty for other conditionings."""
        return dict(self.label_table)

    def given(
        self, *words: str, guidance: float = DEFAULT_GUIDANCE, negative: Prompt | None = None
    ) -> ImageModel:
        """Return the model conditioned on these labels, or on this text.

        x̂₀ = x̂₀(negative) + guidance·(x̂₀(words) − x̂₀(negative)), where `negative` defaults to the
        empty prompt. At guidance 1 that is the plain conditional model, which takes one pass.
        """
        return self.given_each([words], guidance, negative)

    def given_each(
        self,
        prompts: Sequence[Prompt],
        guidance: float | Sequence[float] = DEFAULT_GUIDANCE,
        negative: Prompt | None = None,
    ) -> ImageModel:
        """As `given`, with a prompt or a guidance for each sample. A single one applies to all."""
        return self._apply_conditioning(self._encode_prompts(prompts), guidance, negative)

    def given_between(
        self,
        first: Prompt,
        second: Prompt,
        shares: Sequence[float],
        guidance: float | Sequence[float] = DEFAULT_GUIDANCE,
        negative: Prompt | None = None,
    ) -> ImageModel:
        """As `given_each`, interpolating two encoded prompts: share 0 is `first`, 1 is `second`."""
        start, end = self._encode_prompts([first, second])
        weights = start.new_tensor([validate_number("share", share, 0, 1) for share in shares])
        vectors = start.lerp(end, weights.view(-1, *[1] * start.ndim))
        return self._apply_conditioning(vectors, guidance, negative)

    def copy_with_eager_network(self) -> Self:
        """Return this model on its unoptimised CPU network, where forward hooks fire."""
        model = copy.copy(self)
        model.network = _EagerNetwork(self.network.eager)  # type: ignore[assignment]
        return model

    def _encode_prompts(self, prompts: Sequence[Prompt]) -> Tensor:
        if isinstance(prompts, str) or not isinstance(prompts, Sequence) or not prompts:
            raise InputError("no_prompts", value=describe_value(prompts))
        return torch.stack([self.conditioning.encode_prompt(prompt) for prompt in prompts])

    def _apply_conditioning(
        self, vectors: Tensor, guidance: float | Sequence[float], negative: Prompt | None
    ) -> ImageModel:
        raise InputError("no_words")

    @abstractmethod
    def _call_network(self, y: Tensor, level: float, *conditions: Tensor) -> Tensor:
        """Return x̂₀ for a float32 batch and a trained level, in float32 on the batch's device."""

    def check_shape(self, shape: tuple[int, ...]) -> None:
        self.check_sample_shape(shape)

    def check_sample_shape(self, shape: tuple[int, ...]) -> None:
        expected = (self.sample_shape[0], *(shape[2:] if self.any_size else self.sample_shape[1:]))
        if len(shape) != 4 or shape[1:] != expected:
            sizes = "H, W" if self.any_size else f"{expected[1]}, {expected[2]}"
            raise InputError("shape", expected=f"(N, {expected[0]}, {sizes})", shape=shape)

    def denoise(self, y: Tensor, level: float) -> Tensor:
        x0_hat = self._call_at_trained_level(y, level)
        return extrapolate_x0(y, x0_hat, level, self.trained_noise_levels[0])

    def _call_at_trained_level(self, y: Tensor, level: float) -> Tensor:
        min_level, max_level = self.trained_noise_levels
        if level > max_level:  # The SNR is negligible: rescale y to the maximum trained level.
            return self._denoise_in_batches(
                y * math.sqrt((1 + max_level**2) / (1 + level**2)), max_level
            )
        return self._denoise_in_batches(y, max(level, min_level))

    def exceeds_range(self) -> bool:
        max_level = self.trained_noise_levels[1]
        return exceeds_pixel_range(
            self.denoise(max_level * create_example_batch(self.sample_shape), max_level), max_level
        )

    def _get_batch_size(self, y: Tensor) -> int:
        pixels = self.cpu_pixels_per_call if self.device == CPU else GPU_PIXELS_PER_CALL
        return max(1, pixels // (y.shape[2] * y.shape[3]))

    def _denoise_in_batches(self, y: Tensor, level: float) -> Tensor:
        parts = y.float().split(self._get_batch_size(y))
        # Converted after the copy: MPS would copy nothing into the CPU's float64.
        return torch.cat([self._call_network(part, level) for part in parts]).to(y.dtype)


class NetworkModel(ImageModel):
    """One of this project's denoisers, in float32: bfloat16 saves a sixth but errs by over 1%."""

    def __init__(
        self, denoiser: Denoiser, schedule: Schedule, device: torch.device, *example_labels: Tensor
    ) -> None:
        channels, size = denoiser.architecture.image_channels, denoiser.architecture.size
        image_shape = (channels, *((size, size) if size else VALIDATION_IMAGE_SIZE))
        y = create_example_batch(getattr(denoiser, "latent_shape", image_shape))
        network = accelerate_network(
            denoiser, (y, y.new_ones((1, 1, 1, 1)), *example_labels), device
        )
        image_size = size or DEFAULT_IMAGE_SIZE
        super().__init__(network, schedule, (channels, image_size, image_size), any_size=not size)
        self.trained_noise_levels = denoiser.trained_noise_levels or self.trained_noise_levels
        self.default_sampler = getattr(denoiser, "default_sampler", self.default_sampler)
        if hasattr(denoiser, "latent_shape"):
            self.data_space = create_latent_space(denoiser, image_shape, self.device)

    def _call_network(self, y: Tensor, level: float, *conditions: Tensor) -> Tensor:
        return self.network(y, y.new_full((1, 1, 1, 1), level), *conditions)


def extrapolate_x0(y: Tensor, x0_hat: Tensor, level: float, min_level: float) -> Tensor:
    """Below `min_level`, at which `x0_hat` was computed, keep the score (x̂₀ − y)/s² constant."""
    return y.lerp(x0_hat, (level / min_level) ** 2) if level < min_level else x0_hat


def exceeds_pixel_range(
    x0_hat: Tensor, max_noise_level: float, data_range: DataRange = UNIT_RANGE
) -> bool:
    """Whether x̂₀ = y − s·ε̂ is far outside `data_range` at the maximum noise level s.

    An untrained network does not count: clipping would hide that, and gain nothing.
    """
    unit_rms, rms = (x.square().mean().sqrt() for x in (to_unit_range(x0_hat, data_range), x0_hat))
    return bool(unit_rms > OUT_OF_RANGE_RMS and rms < UNTRAINED_ERROR * max_noise_level)


def create_example_batch(sample_shape: tuple[int, ...]) -> Tensor:
    """Return one sample of fixed noise, for verifying a backend."""
    return torch.randn(1, *sample_shape, generator=torch.Generator().manual_seed(0), device=CPU)
