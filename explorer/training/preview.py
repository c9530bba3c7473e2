"""The preview image that a training run saves beside its checkpoint."""

import torch
from torch import Tensor

from explorer.core.forward import add_noise
from explorer.core.samplers.sampling import sample
from explorer.images import fit_pixels, make_image_grid, normalize_pixels
from explorer.models.image_model import ImageModel
from explorer.models.networks.latent import LatentDenoiser
from explorer.models.prompts import list_labels
from explorer.training.data import Dataset

COLUMN_COUNT, GAP = 8, 2
# (samples, sampler steps). The larger networks would spend much of a CPU's time on previews.
FULL_PREVIEW, SHORT_PREVIEW = (32, 25), (16, 12)
PHOTO_SIZE, PHOTO_TIMESTEPS = 128, (0, 60, 150, 300, 600)


def render_samples(model: ImageModel, dataset: Dataset, count: int, steps: int) -> Tensor:
    """Return a grid of about `count` unguided samples, grouped by label if there are labels."""
    column_count = COLUMN_COUNT
    if labels := list_labels(dataset.label_table):
        count_per_label = min(COLUMN_COUNT, max(1, count // len(labels)))
        prompts = [[label] for label in labels for _ in range(count_per_label)]
        model, count = model.given_each(prompts, guidance=1), len(prompts)
        column_count -= COLUMN_COUNT % count_per_label
    images = model.decode(sample(model, "ddpm", steps=steps, n=count).result)
    return make_image_grid(images, column_count, GAP)


def render_denoised_photo(model: ImageModel, dataset: Dataset) -> Tensor:
    """Return the first photo's x_t at several t, above the predicted x̂₀."""
    x0 = normalize_pixels(fit_pixels(dataset.images[0], (3, PHOTO_SIZE, PHOTO_SIZE)))[None]
    noised = {t: add_noise(x0, t, model.schedule, seed=0) for t in PHOTO_TIMESTEPS}
    predictions = [model.predict_x0(x_t, t) for t, x_t in noised.items()]
    return make_image_grid(torch.cat([*noised.values(), *predictions]), len(noised), GAP)


def render_reconstructions(denoiser: LatentDenoiser, dataset: Dataset) -> Tensor:
    """Return the first training images, above their reconstructions."""
    images = normalize_pixels(torch.stack(list(dataset.images[:COLUMN_COUNT])))
    reconstructions = denoiser.cpu().decode_latents(denoiser.encode_images(images))
    return make_image_grid(torch.cat([images, reconstructions.clamp(-1, 1)]), len(images), GAP)
