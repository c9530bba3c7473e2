"""Losses whose data set stays on the device, so that a step copies nothing from the host."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from explorer.core.noise import create_rng
from explorer.images import normalize_pixels
from explorer.models.networks import patch_unet
from explorer.models.networks.latent import AttentionWeights, LatentDenoiser
from explorer.models.networks.layers import TRAINED_NOISE_LEVELS

# (median, std of the logarithm) of the log-normal noise levels.
PIXEL_NOISE_LEVELS, LATENT_NOISE_LEVELS = (1.5, 1.5), (1.5, 1.3)
LOG_UNIFORM_FRACTION = 0.1
KEEP_PROBABILITY_RANGE = (-0.36, 2.04)  # 15% of it is below 0, and 43% is above 1.
L1_WEIGHT, KL_WEIGHT = 0.05, 2e-4
CROSS_ATTENTION_PENALTY = 0.004


def sample_noise_levels(count: int, median: float, log_std: float, device: torch.device) -> Tensor:
    """Return (count, 1, 1, 1) stratified log-normal levels, with 10% replaced by log-uniform."""
    quantiles = (torch.arange(count, device=device) + torch.rand(count, device=device)) / count
    normal = math.sqrt(2) * torch.erfinv(2 * quantiles.clamp(1e-5, 1 - 1e-5) - 1)
    log_uniform = torch.empty_like(normal).uniform_(*map(math.log, TRAINED_NOISE_LEVELS))
    is_replaced = torch.rand_like(normal) < LOG_UNIFORM_FRACTION
    logarithms = torch.where(is_replaced, log_uniform, math.log(median) + log_std * normal)
    return logarithms.exp().view(-1, 1, 1, 1)


def drop_labels(vectors: Tensor) -> Tensor:
    """Keep each label of a row with one probability, uniform over KEEP_PROBABILITY_RANGE."""
    keep_probability = torch.empty_like(vectors[:, :1]).uniform_(*KEEP_PROBABILITY_RANGE)
    return vectors * (torch.rand_like(vectors) < keep_probability)


def sample_crops(images: Tensor, size: int) -> Tensor:
    """Crop each of (N, C, H, W) to `size` at a random offset, and mirror half of them."""
    count, device = len(images), images.device
    rows, columns = (
        torch.randint(extent - size + 1, (count, 1), device=device)
        + torch.arange(size, device=device)
        for extent in images.shape[2:]
    )
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns, columns.flip(1))
    indices = torch.arange(count, device=device).view(-1, 1, 1)
    return images[indices, :, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


def compute_edm_loss(x0_hat: Tensor, x0: Tensor, noise_level: Tensor, data_std: float) -> Tensor:
    """Return the mean of (1/s² + 1/data_std²)·(x̂₀ − x₀)² (Karras et al. 2022)."""
    return ((noise_level**-2 + data_std**-2) * (x0_hat - x0).square()).mean()


@dataclass(frozen=True)
class DeviceLoss:
    """The loss of a random batch. Each call seeds torch's generators, which dropout also reads."""

    examples: Tensor  # (N, C, H, W), on the device: uint8 images, or float latents.
    label_vectors: Tensor  # (N, labels), on the device. It has no columns without labels.
    batch_size: int
    seed: int
    dtype: torch.dtype  # For autocast.

    def __call__(self, module: nn.Module, step: int) -> Tensor:
        torch.manual_seed(int(create_rng(self.seed, "train", step).integers(2**63)))
        device = self.examples.device
        indices = torch.randint(len(self.examples), (self.batch_size,), device=device)
        with torch.autocast(device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            return self.compute_loss(module, self.examples[indices], self.label_vectors[indices])

    def compute_loss(self, module: nn.Module, batch: Tensor, label_vectors: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class PixelLoss(DeviceLoss):
    """The EDM loss on images, which are cropped and mirrored at random if `crop_size` is set."""

    crop_size: int | None = None

    def compute_loss(self, module: nn.Module, batch: Tensor, label_vectors: Tensor) -> Tensor:
        x0 = normalize_pixels(sample_crops(batch, self.crop_size) if self.crop_size else batch)
        noise_level = sample_noise_levels(len(x0), *PIXEL_NOISE_LEVELS, x0.device)
        labels = drop_labels(label_vectors) if label_vectors.numel() else None
        x0_hat = module(x0 + noise_level * torch.randn_like(x0), noise_level, labels)
        return compute_edm_loss(x0_hat, x0, noise_level, patch_unet.DATA_STD)


class AutoencoderLoss(DeviceLoss):
    """The squared and the absolute reconstruction error, plus KL(q(z | x) ‖ N(0, I))."""

    def compute_loss(self, module: nn.Module, batch: Tensor, label_vectors: Tensor) -> Tensor:
        assert isinstance(module, LatentDenoiser)
        images = normalize_pixels(batch)
        mean, log_variance = module.autoencoder.encode(images)
        latents = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        error = module.autoencoder.decode(latents) - images
        kl = (mean.square() + log_variance.exp() - 1 - log_variance) / 2
        return error.square().mean() + L1_WEIGHT * error.abs().mean() + KL_WEIGHT * kl.mean()


class LatentLoss(DeviceLoss):
    """The EDM loss on latents, plus a penalty on the mean cross-attention to label tokens.

    The penalty moves attention to the start token wherever a label does not lower the loss.
    """

    def compute_loss(self, module: nn.Module, batch: Tensor, label_vectors: Tensor) -> Tensor:
        noise_level = sample_noise_levels(len(batch), *LATENT_NOISE_LEVELS, batch.device)
        attention: list[AttentionWeights] = []
        y = batch + noise_level * torch.randn_like(batch)
        x0_hat = module(y, noise_level, drop_labels(label_vectors), attention)
        start_weights = torch.stack([block.cross_attention[..., 0].mean() for block in attention])
        penalty = CROSS_ATTENTION_PENALTY * (1 - start_weights.mean())
        return compute_edm_loss(x0_hat, batch, noise_level, data_std=1) + penalty
