"""The networks that `train` builds, each with its loss and its default hyperparameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from explorer.core.schedule import Schedule
from explorer.errors import InputError
from explorer.images import normalize_pixels
from explorer.models.networks.denoisers import Denoiser, PhotoDenoiser, WholeImageDenoiser
from explorer.models.networks.latent import LatentArchitecture, LatentDenoiser
from explorer.models.networks.palette import PaletteArchitecture, PaletteDenoiser
from explorer.models.networks.patch_unet import PatchArchitecture, PatchDenoiser
from explorer.models.networks.unet import Architecture
from explorer.models.prompts import encode_prompt
from explorer.training.data import Dataset
from explorer.training.device_losses import AutoencoderLoss, LatentLoss, PixelLoss
from explorer.training.objective import LOSSES, DenoisingLoss
from explorer.training.trainer import DEFAULT_OPTIMIZATION, Optimization

MAX_SMALL_IMAGE_SIZE = 32  # Above it, the patch U-Net is the default.
# The (widths, depths) of the patch U-Net, by the largest image size that they serve.
PATCH_UNET_STAGES = {
    32: ((64, 128, 192), (1, 2, 3)),
    64: ((32, 96, 192, 256), (1, 1, 2, 3)),
    128: (PatchArchitecture.widths, PatchArchitecture.depths),
}
CROP_MARGIN_FRACTION = 1 / 16
LATENT_SIZE_MULTIPLE = 16
ENCODING_BATCH_SIZE = 100
MUON_OPTIMIZATION = Optimization(
    "muon", warmup_steps=200, decay_fraction=0.6, max_gradient_norm=1.0, ema_warmup=10
)


@dataclass(frozen=True)
class Recipe:
    """How one network is built and trained."""

    denoiser_class: type[Denoiser]
    build_architecture: Callable[[Dataset], object]
    losses: tuple[str, ...]  # Those that it accepts. The first is the default.
    batch_size: int
    learning_rate: float
    optimization: Optimization = DEFAULT_OPTIMIZATION
    cuda_batch_size: int | None = None

    def create_denoiser(self, dataset: Dataset) -> Denoiser:
        return self.denoiser_class(self.build_architecture(dataset))


def _build_unet_architecture(dataset: Dataset) -> Architecture:
    assert dataset.size
    stage_count = max(2, math.ceil(math.log2(dataset.size / 8)))
    widths, depths = (32, 64, 96, 128)[:stage_count], (1,) * (stage_count - 1) + (2,)
    channels = len(dataset.images[0])
    return Architecture(channels, widths, depths, dataset.size, 320, dataset.label_table)


def _build_patch_architecture(dataset: Dataset) -> PatchArchitecture:
    assert dataset.size
    sizes = [size for size in PATCH_UNET_STAGES if size >= dataset.size]
    stages = PATCH_UNET_STAGES[min(sizes, default=max(PATCH_UNET_STAGES))]
    return PatchArchitecture(dataset.label_table, len(dataset.images[0]), dataset.size, *stages)


def _build_latent_architecture(dataset: Dataset) -> LatentArchitecture:
    assert dataset.size
    return LatentArchitecture(dataset.label_table, len(dataset.images[0]), dataset.size)


PHOTO_RECIPE = Recipe(
    PhotoDenoiser,
    lambda _: Architecture(3, widths=(32, 64, 96), depths=(2, 1, 3)),
    ("edm", "simple", "flow"),
    12,
    3e-3,
)
RECIPES = {
    "photo": PHOTO_RECIPE,
    "photo-large": replace(
        PHOTO_RECIPE,
        build_architecture=lambda _: Architecture(3, (32, 64, 96, 160), depths=(2, 1, 2, 3)),
    ),
    "unet": Recipe(WholeImageDenoiser, _build_unet_architecture, LOSSES, 64, 3e-3),
    "patch-unet": Recipe(
        PatchDenoiser, _build_patch_architecture, ("edm",), 32, 1.5e-3, MUON_OPTIMIZATION, 256
    ),
    "palette": Recipe(
        PaletteDenoiser, lambda data: PaletteArchitecture(data.label_table), ("flow",), 32, 1.3e-3
    ),
    "latent": Recipe(
        LatentDenoiser, _build_latent_architecture, ("edm",), 64, 2e-3, MUON_OPTIMIZATION, 512
    ),
    "autoencoder": Recipe(
        LatentDenoiser, _build_latent_architecture, ("kl",), 16, 1.5e-3, MUON_OPTIMIZATION, 128
    ),
}


def select_network(
    size: int | None, is_synthetic: bool, loss: str | None, start: Denoiser | None, is_legacy: bool
) -> str:
    """Return the default key of RECIPES. `is_legacy` marks a resume file of version 1."""
    if start is not None:
        return next(
            name for name, recipe in RECIPES.items() if type(start) is recipe.denoiser_class
        )
    if is_synthetic:
        return "palette"
    if size is None:
        return "photo"
    is_large = size > MAX_SMALL_IMAGE_SIZE and loss in (None, *RECIPES["patch-unet"].losses)
    return "patch-unet" if is_large and not is_legacy else "unet"


def validate_network(network: str, size: int | None, is_synthetic: bool, has_labels: bool) -> None:
    """Raise unless `network` can be trained on such data."""
    denoiser_class = RECIPES[network].denoiser_class
    if denoiser_class is PaletteDenoiser and not is_synthetic:
        raise InputError("network_needs_faces", network=network)
    if denoiser_class is PhotoDenoiser:
        if size is not None:
            raise InputError("network_needs_patches", network=network, size=size)
    elif size is None:
        raise InputError("network_needs_size", network=network)
    elif denoiser_class is LatentDenoiser and (size % LATENT_SIZE_MULTIPLE or not has_labels):
        raise InputError("latent_data", network=network, multiple=LATENT_SIZE_MULTIPLE, size=size)


def create_loss(
    network: str,
    denoiser: Denoiser,
    dataset: Dataset,
    schedule: Schedule,
    kind: str,
    batch_size: int,
    seed: int,
    dtype: torch.dtype,
    augment: bool,
) -> Callable[[nn.Module, int], Tensor]:
    """Return the loss of `network`, and freeze the part of `denoiser` that it does not train."""
    device = next(denoiser.parameters()).device
    if not isinstance(denoiser, PatchDenoiser | LatentDenoiser):
        return DenoisingLoss(dataset, schedule, kind, batch_size, seed, device, dtype)
    prompts = dataset.prompts or [()] * len(dataset.images)
    vectors = torch.stack([encode_prompt(dataset.label_table, prompt) for prompt in prompts])
    images, arguments = torch.stack(list(dataset.images)).to(device), (batch_size, seed, dtype)
    if isinstance(denoiser, PatchDenoiser):
        return PixelLoss(images, vectors.to(device), *arguments, dataset.size if augment else None)
    if network == "autoencoder":
        denoiser.unet.requires_grad_(False)
        denoiser.architecture = replace(denoiser.architecture, scaling_factor=1.0)
        return AutoencoderLoss(images, vectors.to(device), *arguments)
    denoiser.autoencoder.requires_grad_(False)
    return LatentLoss(_encode_dataset(denoiser, images), vectors.to(device), *arguments)


def _encode_dataset(denoiser: LatentDenoiser, images: Tensor) -> Tensor:
    """Return the scaled latents. A scaling factor of 1 is unset, and is calibrated on them."""
    batches = images.split(ENCODING_BATCH_SIZE)
    latents = torch.cat([denoiser.encode_images(normalize_pixels(batch)) for batch in batches])
    if denoiser.architecture.scaling_factor != 1:
        return latents
    scaling_factor = float(latents.square().mean().rsqrt())
    denoiser.architecture = replace(denoiser.architecture, scaling_factor=scaling_factor)
    return latents * scaling_factor
