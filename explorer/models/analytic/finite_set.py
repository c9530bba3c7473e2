"""The optimal denoiser for a finite set of images, and a sample's distance to that set."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from explorer.core.data_range import UNIT_RANGE
from explorer.core.model import Model
from explorer.core.schedule import Schedule, validate_schedule
from explorer.core.schedule import schedule as create_schedule
from explorer.core.validation import validate_clean_batch
from explorer.errors import InputError, describe_type

COPY_RATIO = 1 / 3
MIN_WEIGHT = 1e-20  # Smaller weights are set to 0, since denormal arithmetic is slow.


def validate_images(images: object, name: str = "images") -> Tensor:
    """A batch (N, C, H, W) of pixels, in float32 on the CPU."""
    batch = validate_clean_batch(images, name)
    if batch.ndim != 4:
        raise InputError("not_images", name=name, value=describe_type(images))
    return batch.detach().cpu().float()


class FiniteSet(Model):
    """x̂₀ = Σ_i softmax_i(−‖y − x_i‖²/2s²)·x_i, the posterior mean if the x_i are all the data."""

    data_range = UNIT_RANGE

    def __init__(self, images: Tensor, schedule: Schedule) -> None:
        self.schedule, self.sample_shape = schedule, tuple(images.shape[1:])
        self._rows = images.flatten(1)
        self._half_squares = self._rows.square().sum(1) / 2

    def denoise(self, y: Tensor, level: float) -> Tensor:
        rows = self._rows.to(y)
        # ‖y‖² is the same for every image, so it cancels in the softmax.
        weights = ((y.flatten(1) @ rows.T - self._half_squares.to(y)) / level**2).softmax(1)
        return (weights.where(weights > MIN_WEIGHT, 0) @ rows).view(y.shape)


def exact_denoiser(images: Tensor, schedule: Schedule | None = None) -> FiniteSet:
    """The model with the lowest possible loss on these images. Each of its samples is a copy."""
    resolved_schedule = create_schedule() if schedule is None else validate_schedule(schedule)
    return FiniteSet(validate_images(images), resolved_schedule)


class Nearest(NamedTuple):
    """For each sample, of shape (N,)."""

    which: Tensor  # The index of its nearest image.
    distance: Tensor  # To that image: the RMS difference, in grey levels of 0..255.
    copied: Tensor  # Whether that is under a third of its distance to the second nearest.


def nearest(samples: Tensor, images: Tensor) -> Nearest:
    """Each sample's nearest among two or more images. Samples are clipped to [-1, 1], as shown."""
    samples, images = validate_images(samples, "samples").clamp(-1, 1), validate_images(images)
    if len(images) < 2 or samples.shape[1:] != images.shape[1:]:
        raise InputError("not_neighbours", samples=tuple(samples.shape), images=tuple(images.shape))
    distances = torch.cdist(
        samples.flatten(1), images.flatten(1), compute_mode="donot_use_mm_for_euclid_dist"
    )
    distance_pairs, indices = (127.5 / math.sqrt(images[0].numel()) * distances).topk(
        2, largest=False
    )
    return Nearest(
        indices[:, 0],
        distance_pairs[:, 0],
        distance_pairs[:, 0] < COPY_RATIO * distance_pairs[:, 1],
    )
