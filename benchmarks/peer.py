"""diffusers on cifar10, as its documentation runs it: eager, with torch's default float32."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import torch
from torch import Tensor

from explorer.models.loaders.loading import HUB_MODELS

SOLVERS = {
    "DDIMScheduler": {"clip_sample": False},  # Clipping would solve another ODE.
    "DPMSolverMultistepScheduler": {},
}
CIFAR10_ARCHITECTURE = {
    "sample_size": 32,
    "block_out_channels": (128, 256, 256, 256),
    "down_block_types": ("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
    "up_block_types": ("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
    "attention_head_dim": None,
    "downsample_padding": 0,
    "flip_sin_to_cos": False,
    "freq_shift": 1,
    "norm_eps": 1e-6,
}


class Peer:
    """The diffusers U-Net of the hub model or directory `name`, on `device`."""

    def __init__(self, name: str, device: torch.device) -> None:
        source = HUB_MODELS.get(name, name)
        self.unet = diffusers.UNet2DModel.from_pretrained(source, low_cpu_mem_usage=False).to(
            device
        )
        self.config: Any = diffusers.DDPMScheduler.load_config(source)
        self.compiled_unet = torch.compile(self.unet, mode="reduce-overhead", dynamic=False)

    @torch.no_grad()
    def call_network(self, x: Tensor, timestep: object, compiled: bool = False) -> Tensor:
        return (self.compiled_unet if compiled else self.unet)(x, timestep).sample

    def create_sampler(
        self, solver: str, nfe: int, compiled: bool = False
    ) -> Callable[[Tensor], Tensor]:
        """Return a function from x_T to x₀, so that timings exclude the scheduler's creation."""
        scheduler = getattr(diffusers, solver).from_config(self.config, **SOLVERS[solver])

        def sample_images(x: Tensor) -> Tensor:
            scheduler.set_timesteps(nfe)
            # Each side reads its own copy of the timesteps, so no step waits for the device.
            device_timesteps = scheduler.timesteps.to(x.device)
            for timestep, on_device in zip(scheduler.timesteps, device_timesteps, strict=True):
                eps_hat = self.call_network(x, on_device.clone(), compiled)
                x = scheduler.step(eps_hat, timestep, x).prev_sample
            return x

        return sample_images


def save_untrained_cifar10(directory: Path) -> None:
    """Write cifar10's architecture with random weights, which takes as long as the trained one."""
    torch.manual_seed(0)
    diffusers.UNet2DModel(**CIFAR10_ARCHITECTURE).save_pretrained(directory)
    diffusers.DDPMScheduler().save_pretrained(directory)
