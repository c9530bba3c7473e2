"""A diffusers UNet2DModel as a Model."""

import math
import os
from pathlib import Path
from typing import Any

import diffusers
import torch
from diffusers.schedulers.scheduling_ddpm import rescale_zero_terminal_snr
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from explorer.core.posterior import StepVariance
from explorer.core.schedule import Schedule
from explorer.errors import InputError
from explorer.models.image_model import ImageModel, create_example_batch, extrapolate_x0
from explorer.models.inference.acceleration import accelerate_network
from explorer.models.inference.devices import CPU
from explorer.models.loaders.pipeline_config import (
    LEARNED_VARIANCES,
    PipelineConfig,
    check_zero_terminal_snr,
    read_shard_names,
    select_weights_file,
)

# The noise levels at which a GPU may use bfloat16, for each prediction type.
# x̂₀ = y − s·ε̂ multiplies an error in ε̂ by s, and ε̂ divides one in x̂₀ by it. v magnifies neither.
BFLOAT16_LEVELS = {"epsilon": (0.07, 0.8), "sample": (1.5, math.inf), "v_prediction": (0, math.inf)}
_library: Any = diffusers


class _UNet(_library.UNet2DModel):  # type: ignore[misc]
    dtype = torch.float32  # The inherited property iterates over every layer, at every call.

    def forward(self, x_t: Tensor, timestep: Tensor) -> Tensor:
        return super().forward(x_t, timestep).sample


class PipelineModel(ImageModel):
    """A U-Net that predicts ε, v or x₀ from x_t and the timestep t − 1."""

    cpu_pixels_per_call = 2**13  # Fewer than for the native networks, as these have more channels.

    def __init__(
        self,
        config: PipelineConfig,
        unet: nn.Module,
        schedule: Schedule,
        device: torch.device,
        bfloat16: bool,
        *example_conditions: Tensor,
    ) -> None:
        x_t = create_example_batch(config.sample_shape)
        network = accelerate_network(
            unet, (x_t, x_t.new_full((1,), schedule.T / 5), *example_conditions), device, bfloat16
        )
        super().__init__(network, schedule, config.sample_shape, any_size=False)
        self.trained_schedule = schedule
        self.prediction_type = config.scheduler.get("prediction_type", "epsilon")
        self.variance_type = config.scheduler.get("variance_type")
        self.has_x0_variance = self.variance_type in LEARNED_VARIANCES
        is_pixel_eps = self.prediction_type == "epsilon" and not config.is_latent
        self.needs_clip = is_pixel_eps and self.exceeds_range()

    @property
    def is_slow(self) -> bool:
        return self.device == CPU

    def predict_moments(self, y: Tensor, level: float) -> tuple[Tensor, StepVariance | None]:
        x0_hat, *variance = self._call_at_trained_level(y, level).split(y.shape[1], dim=1)
        is_interpolated = self.variance_type == "learned_range"
        return (
            extrapolate_x0(y, x0_hat, level, self.trained_noise_levels[0]),
            StepVariance(variance[0], is_interpolated) if variance else None,
        )

    def denoise(self, y: Tensor, level: float) -> Tensor:
        return self.predict_moments(y, level)[0]

    def _call_network(self, y: Tensor, level: float, *conditions: Tensor) -> Tensor:
        """x̂₀, followed by the channels of any learned variance."""
        min_level, max_level = BFLOAT16_LEVELS[self.prediction_type]
        schedule_point = self.trained_schedule.get_point_at_level(level)
        x_t = schedule_point.a * y
        timestep = y.new_full(
            (len(y),), schedule_point.t - 1
        )  # A Python float would be truncated to an integer.
        output: Tensor = self.network(
            x_t, timestep, *conditions, allow_bfloat16=min_level <= level <= max_level
        )
        output, *variance = output.split(y.shape[1], dim=1)
        if self.prediction_type == "epsilon":
            output = y - level * output
        elif self.prediction_type == "v_prediction":  # v = a·ε − σ·x₀
            output = schedule_point.a * x_t - schedule_point.sigma * output
        return torch.cat([output, *variance], dim=1) if variance else output


def _read_shard_keys(index_path: Path, is_safetensors: bool) -> set[str]:
    keys: set[str] = set()
    for path in map(index_path.with_name, read_shard_names(index_path)):
        if is_safetensors:
            with safe_open(path, "pt") as shard:
                keys.update(shard.keys())
        else:
            keys.update(torch.load(path, map_location="meta", weights_only=True))
    return keys


def read_component(module_class: Any, directory: Path) -> Any:
    """Read a diffusers or transformers module, frozen and in float32 on the CPU.

    The weights come from safetensors, or from a .bin file with `weights_only`.
    """
    is_diffusers = issubclass(module_class, _library.ModelMixin)
    options = {"low_cpu_mem_usage": False} if is_diffusers else {}
    try:
        weights = select_weights_file(os.listdir(directory), is_diffusers)
        with torch.random.fork_rng([]):
            module, report = module_class.from_pretrained(
                directory,
                variant=weights and weights.variant,
                use_safetensors=weights and weights.is_safetensors,
                local_files_only=True,
                output_loading_info=True,
                **options,
            )
        if is_diffusers and weights and weights.is_index:  # It checks only the index's keys.
            stored = _read_shard_keys(directory / weights.name, weights.is_safetensors)
            report["missing_keys"] = sorted(module.state_dict().keys() - stored)
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError("damaged_checkpoint", folder=directory, cause=error) from error
    # Both libraries only warn, and would continue with random weights. Older CLIP checkpoints
    # store buffers that transformers no longer uses.
    unexpected = report["unexpected_keys"] if is_diffusers else []
    if names := [*report["missing_keys"], *unexpected]:
        raise InputError("weights_mismatch", folder=directory, names=", ".join(names[:3]))
    for weight in module.parameters():  # A view would keep the file mapped, and change with it.
        weight.data = weight.data.to(torch.float32, copy=True)
    return module.eval().requires_grad_(False)


def read_schedule(config: PipelineConfig) -> Schedule:
    """Return the schedule that the U-Net was trained with."""
    scheduler_class = getattr(_library, config.scheduler["_class_name"])
    try:
        betas = scheduler_class.from_config(config.scheduler).betas
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError("damaged_checkpoint", folder=config.unet_directory, cause=error) from error
    if config.scheduler.get("rescale_betas_zero_snr") and betas[-1] < 1:
        betas = rescale_zero_terminal_snr(betas)  # Some scheduler classes ignore the setting.
    schedule = Schedule.from_betas(betas)
    if schedule.has_zero_terminal_snr:
        check_zero_terminal_snr(config.scheduler)
    return schedule


def read_pipeline(config: PipelineConfig) -> tuple[nn.Module, Schedule]:
    """Return the U-Net and the schedule of an unconditional pixel pipeline."""
    return read_component(_UNet, config.unet_directory), read_schedule(config)
