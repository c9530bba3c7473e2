"""DDPM's Algorithm 1: sample x₀, t and ε, form x_t, and compute the error of the prediction."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from explorer.core.noise import create_rng
from explorer.core.schedule import Schedule
from explorer.models.networks import palette
from explorer.training.data import (
    LARGE_PATCH,
    SMALL_PATCH,
    Dataset,
    sample_downscaled_patches,
    sample_full_images,
    sample_patches,
)

LOSSES = ("simple", "edm", "flow")
DATA_STD = 0.5
# (median, std of the logarithm) of the EDM loss's noise levels.
LOW_LEVELS, HIGH_LEVELS, FULL_IMAGE_LEVELS = (0.24, 0.8), (2.5, 1.5), (0.6, 1.6)
FAINT_LEVELS = (0.022, 0.8)  # Nearly all of the variational bound's bits are spent here.
FLOW_LEVELS = (math.exp(0.9), 1.7)
MIN_TAU = 0.1  # Caps the flow loss's weight, which low noise would otherwise dominate.
UNCONDITIONAL_FRACTION, ALL_LABELS_FRACTION = 0.1, 0.2  # Of all examples, and of those that remain.
PATCH_CYCLE = ("low", "faint", "low", "low", "high")

Levels = tuple[float, float]


@dataclass(frozen=True)
class DenoisingLoss:
    """E w(s)·‖x̂₀ − x₀‖².

    "simple": t is uniform and w = 1/s², which makes it ‖ε − ε̂‖², DDPM's L_simple.
    "edm": log s is normal and w = 1/s² + 1/std(x₀)² (Karras et al. 2022).
    "flow": log s is normal and w = 1/τ² with τ = s/(1 + s), the error of a flow's velocity.
    """

    dataset: Dataset
    schedule: Schedule
    kind: str
    batch_size: int
    seed: int
    device: torch.device
    dtype: torch.dtype

    def __call__(self, denoiser: nn.Module, step: int) -> Tensor:
        rng = create_rng(self.seed, "train", step)
        (x0, *labels), edm_levels = self._sample_images(step, rng)
        noise_level = self._sample_noise_levels(len(x0), edm_levels, rng).float().view(-1, 1, 1, 1)
        labels = [_drop_labels(vectors, rng).to(self.device) for vectors in labels]
        eps = torch.from_numpy(rng.standard_normal(x0.shape, np.float32))
        x0, noise_level, eps = (tensor.to(self.device) for tensor in (x0, noise_level, eps))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            x0_hat: Tensor = denoiser(x0 + noise_level * eps, noise_level, *labels)
        return (self._compute_weight(noise_level) * (x0_hat - x0).square()).mean()

    def _compute_weight(self, noise_level: Tensor) -> Tensor:
        if self.kind == "flow":
            return (noise_level / (1 + noise_level)).clamp(min=MIN_TAU) ** -2
        return noise_level**-2 + (DATA_STD**-2 if self.kind == "edm" else 0)

    def _sample_images(self, step: int, rng: np.random.Generator) -> tuple[list[Tensor], Levels]:
        """The images and any label vectors, and the EDM levels that suit them."""
        images = self.dataset.images
        if self.dataset.size:
            return sample_full_images(self.dataset, self.batch_size, rng), FULL_IMAGE_LEVELS
        kind = PATCH_CYCLE[step % len(PATCH_CYCLE)]
        if kind == "faint":
            return [
                sample_downscaled_patches(images, self.batch_size, SMALL_PATCH, rng)
            ], FAINT_LEVELS
        if kind == "low":
            return [sample_patches(images, self.batch_size, SMALL_PATCH, rng)], LOW_LEVELS
        # Heavy noise can only be averaged away over a wide area.
        return [
            sample_patches(images, math.ceil(self.batch_size / 3), LARGE_PATCH, rng)
        ], HIGH_LEVELS

    def _sample_noise_levels(
        self, count: int, edm_levels: Levels, rng: np.random.Generator
    ) -> Tensor:
        # Stratified sampling keeps the expectation, and lowers the variance of the gradient.
        quantiles = torch.from_numpy((np.arange(count) + rng.random(count)) / count)
        table = self.schedule.levels[1:]
        if self.kind == "simple":
            return table[(quantiles * len(table)).long()]
        median, log_std = FLOW_LEVELS if self.kind == "flow" else edm_levels
        limits = (
            palette.NOISE_LEVEL_RANGE
            if self.dataset.is_synthetic
            else (float(table[0]), float(table[-1]))
        )
        return (median * torch.exp(log_std * torch.special.ndtri(quantiles))).clamp(*limits)


def _drop_labels(vectors: Tensor, rng: np.random.Generator) -> Tensor:
    """Keep each row's labels with a random probability, so that any subset is a valid prompt."""
    row_shape = (len(vectors), 1)
    keep_probabilities = rng.random(row_shape) / (1 - ALL_LABELS_FRACTION)
    keep_probabilities[rng.random(row_shape) <= UNCONDITIONAL_FRACTION] = 0
    return vectors * torch.from_numpy(rng.random(vectors.shape) < keep_probabilities)
