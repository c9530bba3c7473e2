"""The error of each optimised backend on cifar10, against the eager network on the same device."""

import copy
from itertools import product

import torch
from torch import Tensor

import explorer as ex
from benchmarks.timing import print_row
from explorer.core.model import Model, compute_prediction
from explorer.core.samplers.metrics import compute_rmse_8bit
from explorer.models.image_model import ImageModel
from explorer.models.inference.acceleration import FastNetwork
from explorer.models.inference.backends import EAGER_BACKEND, Backend

SAMPLE_COUNT, SEED = 16, 2028  # No range of noise levels was chosen on this seed.
TIMESTEPS = (1, 19, 50, 100, 150, 218, 500, 1000)  # bfloat16 applies from 19 to 218.


def copy_with_backend(model: ImageModel, backend: Backend) -> ImageModel:
    """Return a copy of the diffusers `model` that runs on `backend`."""
    model_copy = copy.copy(model)
    example = ex.prior_noise(model, 1, SEED).cpu(), torch.tensor([200.0])
    model_copy.network = FastNetwork(model.network.eager, example, [backend, EAGER_BACKEND])
    return model_copy


def compute_max_error(model: Model, reference_model: Model, x0: Tensor, t: int) -> float:
    """Return the largest relative error of ε̂ or x̂₀ in any one image, which a mean would hide."""
    x_t, schedule_point = ex.add_noise(x0, t, model.schedule, SEED), model.schedule.at(t)
    actual, expected = (
        compute_prediction(m, x_t, schedule_point) for m in (model, reference_model)
    )
    return max(
        float(((a - b).flatten(1).norm(dim=1) / b.flatten(1).norm(dim=1)).max())
        for a, b in ((actual.eps_hat, expected.eps_hat), (actual.x0_hat, expected.x0_hat))
    )


def main(name: str = "cifar10") -> None:
    loaded_model = ex.load_model(name)
    device = loaded_model.device
    reference_model = copy_with_backend(loaded_model, Backend(device))
    noise = ex.prior_noise(reference_model, SAMPLE_COUNT, SEED).to(device)

    def sample_images(model: Model) -> Tensor:
        return ex.sample(model, "ddim", steps=50, x=noise, clip=True).result.cpu()

    samples = sample_images(reference_model)
    reference_bound = float(ex.elbo(reference_model, samples, calls=50).total.mean())
    colours = torch.tensor(list(product((-1.0, 1.0), repeat=3)))  # The hardest case for ε̂.
    images = torch.cat([samples, colours[:, :, None, None].expand(-1, *samples.shape[1:])])
    for backend in loaded_model.network.backends:
        if backend.device == device and (backend.triton or backend.bfloat16 or backend.packed):
            model = copy_with_backend(loaded_model, backend)
            max_error = max(compute_max_error(model, reference_model, images, t) for t in TIMESTEPS)
            bound = float(ex.elbo(model, samples, calls=50).total.mean())
            print_row(
                f"Error of {model.network.backend}",
                f"ε̂ and x̂₀: {max_error:.1e}; "
                f"DDIM-50: {compute_rmse_8bit(sample_images(model), samples):.2g}/255; "
                f"the bound: {abs(bound - reference_bound):.1e} bits/dim",
            )
