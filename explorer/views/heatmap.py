"""A non-negative map, drawn over a dimmed image."""

from torch import Tensor
from torch.nn.functional import interpolate

HEAT_COLOUR = (1.0, 0.8, -0.6)  # RGB in [-1, 1].
LEGEND_COLOURS = ("#000", "#ffe633")
IMAGE_BRIGHTNESS = 0.25


def render_heatmap(image: Tensor, values: Tensor) -> Tensor:
    """Blend `image`, (1, C, H, W), towards HEAT_COLOUR by `values` / max(`values`).

    `values` has shape (h, w), and is resized to (H, W) by nearest neighbour.
    """
    strength = values[None, None] / values.max().clamp(min=1e-30)
    strength = interpolate(strength, tuple(image.shape[2:]), mode="nearest-exact")
    dimmed = IMAGE_BRIGHTNESS * (image.clamp(-1, 1).mean(1, keepdim=True) + 1) - 1
    return dimmed + strength * (image.new_tensor(HEAT_COLOUR).view(3, 1, 1) - dimmed)
