"""Algorithm 1 on a few small images, with a network that learns in seconds on a CPU."""

import copy
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from explorer.core.noise import create_rng
from explorer.core.schedule import SCALES, Schedule, validate_schedule
from explorer.core.schedule import schedule as create_schedule
from explorer.errors import InputError, validate_choice, validate_integer
from explorer.models.analytic.finite_set import validate_images
from explorer.models.conditional import create_network_model
from explorer.models.image_model import NetworkModel
from explorer.models.inference.devices import CPU, get_memory_format
from explorer.models.networks.denoisers import UNetDenoiser
from explorer.models.networks.unet import Architecture
from explorer.models.targets import TARGETS
from explorer.training.labels import encode_class_labels
from explorer.training.trainer import Budget, Progress, Trainer

WIDTHS, DEPTHS, DENSE_WIDTH = (32, 48), (1, 1), 128
TARGET, BATCH_SIZE, LEARNING_RATE, UPDATES = "x0", 16, 6e-3, 600


def _compute_vp_coefficients(noise_level: Tensor) -> tuple[Tensor, Tensor]:
    """a and σ with a² + σ² = 1. The network works on this scale under every schedule."""
    a = SCALES["vp"].a(noise_level)
    return a, a * noise_level


class TargetDenoiser(UNetDenoiser):
    """A U-Net that predicts the target directly, without preconditioning."""

    def __init__(self, architecture: Architecture, target: str) -> None:
        super().__init__(architecture, architecture.image_channels)
        self.target = target

    def forward(self, y: Tensor, noise_level: Tensor, labels: Tensor | None = None) -> Tensor:
        a, sigma = _compute_vp_coefficients(noise_level)
        output = self.run_unet(a * y, noise_level, labels)
        return TARGETS[self.target].solve_x0_hat(output, a * y, a, sigma)


class ImageTraining:
    """Iterating it trains, on the CPU. t is uniform, and the loss is the target's squared error."""

    def __init__(
        self,
        images: Tensor,
        target: str = TARGET,
        schedule: Schedule | None = None,
        updates: int = UPDATES,
        seed: int = 0,
        labels: object = None,
    ) -> None:
        self.images, self.target = (
            validate_images(images),
            validate_choice("target", target, TARGETS),
        )
        self.schedule = create_schedule() if schedule is None else validate_schedule(schedule)
        self.updates, self.seed = validate_integer("updates", updates, 1, 10**7), seed
        self.labels = encode_class_labels(labels, len(self.images))
        _, channels, height, width = self.images.shape
        if height != width:
            raise InputError("not_square", height=height, width=width)
        with torch.random.fork_rng([]), CPU:
            torch.default_generator.manual_seed(int(create_rng(seed, "weights").integers(2**63)))
            architecture = Architecture(
                channels, WIDTHS, DEPTHS, height, DENSE_WIDTH, self.labels.table
            )
            denoiser = TargetDenoiser(architecture, self.target)
        denoiser.to(memory_format=get_memory_format(CPU))
        self.trainer = Trainer(denoiser, self._compute_loss, LEARNING_RATE)

    def __iter__(self) -> Iterator[Progress]:
        return self.trainer.run_steps(Budget(steps=self.updates))

    @property
    def model(self) -> NetworkModel:
        """A copy of the current averaged network, as a model."""
        denoiser = copy.deepcopy(self.trainer.average)
        assert isinstance(denoiser, TargetDenoiser)
        model = create_network_model(denoiser, self.schedule, CPU)
        model.needs_clip = True  # x̂₀ may magnify this small network's error by s.
        return model

    def _compute_loss(self, denoiser: nn.Module, step: int) -> Tensor:
        assert isinstance(denoiser, TargetDenoiser)
        rng = create_rng(self.seed, "train", step)
        indices = torch.from_numpy(rng.integers(len(self.images), size=BATCH_SIZE))
        x0 = self.images[indices]
        # t is stratified over 1..T, which lowers the variance of the gradient.
        quantiles = (np.arange(BATCH_SIZE) + rng.random(BATCH_SIZE)) / BATCH_SIZE
        t = 1 + torch.from_numpy(quantiles * self.schedule.T).long()
        noise_level = self.schedule.levels[t].float().view(-1, 1, 1, 1)
        eps = torch.from_numpy(rng.standard_normal(x0.shape, np.float32))
        a, sigma = _compute_vp_coefficients(noise_level)
        output = denoiser.run_unet(
            a * x0 + sigma * eps, noise_level, self.labels.sample_vectors(indices, rng)
        )
        return (output - TARGETS[self.target].compute_target(x0, eps, a, sigma)).square().mean()


def train_pictures(
    images: Tensor, target: str = TARGET, *, until: int | None = None, **settings: Any
) -> NetworkModel:
    """Train a small U-Net on square `images`, (N, C, H, W) in [-1, 1], and return its model.

    The settings are `schedule`, `updates`, `seed` and `labels`. `labels` holds one string or
    integer for each image, and the model then takes `given(label, guidance=...)`. `until` returns
    the network as it was after that many of the updates.
    """
    training = ImageTraining(images, target, **settings)
    for _ in islice(
        training, None if until is None else validate_integer("until", until, 0, training.updates)
    ):
        pass
    return training.model
