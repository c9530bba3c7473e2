"""An autoencoder as a latent data space."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from explorer.core.data_space import LatentSpace, Shape
from explorer.models.inference.devices import CPU, disable_tf32

IMAGE_VALUES_PER_CALL = 2**19  # 18 RGB images at 96 px, or one at 512 px.


def create_latent_space(
    autoencoder: Any, image_shape: Shape, device: torch.device, has_safety_checker: bool = False
) -> LatentSpace:
    """Return the space of a module with `latent_shape`, `encode_images` and `decode_latents`.

    If `has_safety_checker`, the module also has `flag_latents`.
    The module stays on the CPU. Another `device` gets a copy of it.
    """
    module = autoencoder if device == CPU else copy.deepcopy(autoencoder).to(device)
    batch_size = max(1, IMAGE_VALUES_PER_CALL // math.prod(image_shape))

    def create_batched(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        return partial(_apply_in_batches, function, batch_size, device)

    encoder, decoder = create_batched(module.encode_images), create_batched(module.decode_latents)
    safety_checker = create_batched(module.flag_latents) if has_safety_checker else None
    return LatentSpace(module.latent_shape, image_shape, encoder, decoder, safety_checker)


def _apply_in_batches(
    function: Callable[[Tensor], Tensor], batch_size: int, device: torch.device, x: Tensor
) -> Tensor:
    """Apply `function` in float32 on `device`. The result has the dtype and the device of `x`."""
    with disable_tf32(), torch.autocast(device.type, enabled=False):
        outputs = [function(batch.to(device)) for batch in x.float().split(batch_size)]
    return torch.cat(outputs).to(x.device).to(x.dtype).contiguous()
