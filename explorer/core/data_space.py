"""Data spaces: what a model's states are, and how they correspond to images.

A state is a batch (N, *sample_shape) that a sampler works on. An image batch is (N, C, H, W) in
[-1, 1]. `encode` and `decode` return their result on the device of their argument.
"""

import math
from collections.abc import Callable

from torch import Tensor
from torch.nn import functional as F

from explorer.core.data_range import (
    UNIT_RANGE,
    DataRange,
    from_unit_range,
    get_half_width,
    to_unit_range,
)
from explorer.errors import InputError

Shape = tuple[int, ...]
PREVIEW_RANGE = 2.5  # A latent value of this magnitude is previewed as black or white.


class DataSpace:
    """The base class, and the space of points or other arrays that are not images."""

    holds_images = False  # Whether `encode` and `decode` are defined.
    is_latent = False  # Whether decoding runs a network, and so costs far more than `preview`.
    has_safety_checker = False  # Whether `decode` and the previews hide flagged samples.

    def __init__(self, sample_shape: Shape, data_range: DataRange | None = None) -> None:
        self.sample_shape, self.data_range = tuple(sample_shape), data_range
        self.image_shape = self.sample_shape  # The (C, H, W) of one decoded sample.

    def encode(self, images: Tensor) -> Tensor:
        """Return the clean state x₀ of each image."""
        raise InputError("no_image_space", shape=self.sample_shape)

    def decode(self, states: Tensor) -> Tensor:
        """Return the image of each state, without clipping it."""
        raise InputError("no_image_space", shape=self.sample_shape)

    def preview(self, states: Tensor) -> Tensor:
        """Return an image of `image_shape` for each noisy state. Only a safety checker decodes."""
        return self.decode(states)

    def blank_flagged_states(self, states: Tensor) -> Tensor:
        """Return `states` with zeros for each sample whose image the safety checker flags.

        Code that displays a state's values without `decode` must pass them through this method.
        """
        return states

    def render_noise(self, noise: Tensor) -> Tensor:
        """Return an image of `image_shape` for each direction in state space, such as ε or v."""
        return self.decode(noise) - self.decode(noise.new_zeros(noise[:1].shape))

    def encode_mask(self, known: Tensor) -> Tensor:
        """Map a boolean (H, W) mask of known pixels to the positions that hold only such pixels."""
        hidden = (~known)[None].float()
        return F.adaptive_max_pool2d(hidden, self.sample_shape[1:])[0] == 0

    def clip(self, x0_hat: Tensor) -> Tensor:
        """Clamp x̂₀ to `data_range`, or to [-1, 1] if there is none."""
        return x0_hat.clamp(*(self.data_range or UNIT_RANGE))


class PixelSpace(DataSpace):
    """Images of any size whose values span `data_range`. For [-1, 1] both maps are the identity."""

    holds_images = True

    def encode(self, images: Tensor) -> Tensor:
        data_range = self.data_range or UNIT_RANGE
        return images if data_range == UNIT_RANGE else from_unit_range(images, data_range)

    def decode(self, states: Tensor) -> Tensor:
        data_range = self.data_range or UNIT_RANGE
        return states if data_range == UNIT_RANGE else to_unit_range(states, data_range)

    def render_noise(self, noise: Tensor) -> Tensor:
        return noise / get_half_width(self.data_range or UNIT_RANGE)

    def encode_mask(self, known: Tensor) -> Tensor:
        return known


class LatentSpace(DataSpace):
    """The scaled latents of an autoencoder. They are unbounded, and are never clipped.

    `safety_checker` maps latents to one value for each sample, which is nonzero if it is flagged.
    """

    holds_images = is_latent = True

    def __init__(
        self,
        sample_shape: Shape,
        image_shape: Shape,
        encoder: Callable[[Tensor], Tensor],
        decoder: Callable[[Tensor], Tensor],
        safety_checker: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__(sample_shape)
        self.image_shape, self._encoder, self._decoder = tuple(image_shape), encoder, decoder
        self._safety_checker, self.has_safety_checker = safety_checker, safety_checker is not None

    @property
    def compression_ratio(self) -> float:
        """The number of values in an image, divided by the number in its latent."""
        return math.prod(self.image_shape) / math.prod(self.sample_shape)

    def encode(self, images: Tensor) -> Tensor:
        if images.shape[1:] != self.image_shape:
            sizes = ", ".join(map(str, self.image_shape))
            raise InputError("shape", expected=f"(N, {sizes})", shape=tuple(images.shape))
        return self._encoder(images)

    def decode(self, states: Tensor) -> Tensor:
        return self._decoder(states)

    def preview(self, states: Tensor) -> Tensor:
        """Return the first latent channels as colours, enlarged without smoothing."""
        return self._enlarge_channels(self.blank_flagged_states(states)) / PREVIEW_RANGE

    def render_noise(self, noise: Tensor) -> Tensor:
        """The safety checker sees both signs, since v = a·ε − σ·x₀ contains the negated latent."""
        return self._enlarge_channels(-self.blank_flagged_states(-self.blank_flagged_states(noise)))

    def blank_flagged_states(self, states: Tensor) -> Tensor:
        if self._safety_checker is None:
            return states
        return states.masked_fill(self._safety_checker(states).view(-1, 1, 1, 1) != 0, 0)

    def _enlarge_channels(self, latents: Tensor) -> Tensor:
        channel_count, *size = self.image_shape
        channels = latents[:, : channel_count if latents.shape[1] >= channel_count else 1]
        return F.interpolate(channels, size, mode="nearest").expand(-1, channel_count, -1, -1)

    def clip(self, x0_hat: Tensor) -> Tensor:
        return x0_hat


def infer_data_space(sample_shape: Shape, data_range: DataRange | None) -> DataSpace:
    """Return pixels for a shape (1 or 3, H, W), and otherwise a space without images."""
    is_image = len(sample_shape) == 3 and sample_shape[0] in (1, 3)
    return (PixelSpace if is_image else DataSpace)(sample_shape, data_range)
