"""Conversions between a model's states and the images that a view shows.

A state is a batch in the model's data space: pixels in any range, or latents. An image batch is
(N, 1 or 3, H, W) in [-1, 1] on the CPU. Views convert only through this module.
"""

import math

from torch import Tensor

from explorer.core.data_range import UNIT_RANGE
from explorer.core.data_space import PixelSpace
from explorer.core.model import Model
from explorer.scene.stream import MAX_FRAMES

MAX_DECODED_FRAMES = 6  # Per timeline, if decoding runs a network.


def get_image_shape(model: Model) -> tuple[int, ...]:
    """Return the (C, H, W) of one decoded sample."""
    return model.data_space.image_shape


def count_image_values(model: Model, states: Tensor) -> int:
    """Return the number of elements of `decode_states(model, states)`, without decoding."""
    return states.numel() * math.prod(get_image_shape(model)) // math.prod(model.sample_shape)


def encode_images(model: Model, images: Tensor) -> Tensor:
    """Return the clean state x₀ of each image."""
    return model.data_space.encode(images)


def decode_states(model: Model, states: Tensor) -> Tensor:
    """Return the unclipped image of each x₀, x̂₀ or x_t. For latents this runs the decoder."""
    return model.data_space.decode(states).cpu()


def render_noise(model: Model, noise: Tensor) -> Tensor:
    """Return ε, ε̂ or another direction in state space as images, in its own units."""
    return model.data_space.render_noise(noise).cpu()


def get_max_frame_count(model: Model) -> int:
    """Return how many frames of one timeline a view may decode."""
    return MAX_DECODED_FRAMES if model.data_space.is_latent else MAX_FRAMES


def format_encoding(model: Model, images: str) -> str:
    """Return the Python expression that encodes the expression `images` with `model`."""
    return images if _has_identity_map(model) else f"model.encode({images})"


def format_decoding(model: Model, states: str) -> str:
    """Return the Python expression that decodes the expression `states` with `model`."""
    return states if _has_identity_map(model) else f"model.decode({states})"


def _has_identity_map(model: Model) -> bool:
    space = model.data_space
    is_unit_pixels = isinstance(space, PixelSpace) and space.data_range in (None, UNIT_RANGE)
    return is_unit_pixels or not space.holds_images
