"""Helpers for 2-D views: the window, density shading, the score field and a distance."""

import math

import numpy as np
import torch
from torch import Tensor

from explorer.core.model import Model, compute_prediction
from explorer.core.samplers.metrics import compute_sliced_wasserstein
from explorer.core.schedule import SchedulePoint
from explorer.models.analytic.mixture import GaussianMixture

EXTENT, PARTICLES = 3.0, 2000
DENSITY_GRID_SIZE, MAX_OPACITY, ARROW_GRID_SIZE = 128, 150, 19


def get_window(schedule_point: SchedulePoint | None = None) -> np.ndarray:
    """Return (centre x, centre y, half-width). The half-width scales with √(a² + σ²) above 1."""
    return np.array(
        [
            0,
            0,
            EXTENT
            * (max(1, math.hypot(schedule_point.a, schedule_point.sigma)) if schedule_point else 1),
        ]
    )


def compute_cell_centres(window: np.ndarray, size: int) -> tuple[Tensor, Tensor]:
    """Return the x (left to right) and y (top to bottom) of a `size` x `size` grid's cells."""
    x, y, extent = window.tolist()
    offsets = extent * (2 * torch.arange(size, dtype=torch.float64) + 1 - size) / size
    return x + offsets, y - offsets


def convert_to_opacity(density: Tensor, max_density: float | None = None) -> Tensor:
    """Return uint8 opacities proportional to √density, so that low densities stay visible."""
    fractions = density / max(float(density.max()) if max_density is None else max_density, 1e-300)
    return (MAX_OPACITY * fractions.sqrt()).clamp(max=255).to(torch.uint8)


def render_density(mixture: GaussianMixture, window: np.ndarray) -> Tensor:
    return convert_to_opacity(
        mixture.compute_density_on_grid(*compute_cell_centres(window, DENSITY_GRID_SIZE))
    )


def compute_score_arrows(
    model: Model, schedule_point: SchedulePoint, window: np.ndarray, size: int = ARROW_GRID_SIZE
) -> Tensor:
    """Return (size², 4) tails and tips. Length grows with σ·‖score‖, and is below one cell."""
    tails = torch.cartesian_prod(*compute_cell_centres(window, size))
    scaled_score = -compute_prediction(model, tails, schedule_point).eps_hat
    cell_size = 2 * float(window[2]) / size
    return torch.cat(
        [
            tails,
            tails + 0.8 * cell_size * scaled_score / (1 + scaled_score.norm(dim=1, keepdim=True)),
        ],
        1,
    )


def compute_distance_and_floor(
    points: Tensor, reference: GaussianMixture, seed: int
) -> tuple[float, float]:
    """Return the sliced Wasserstein distance of `points` from exact samples of `reference`.

    The second value is the noise floor: the mean distance of three other sets of exact samples.
    """
    exact, *others = reference.draw(4 * len(points), seed).split(len(points))
    floor = sum(compute_sliced_wasserstein(other, exact) for other in others) / len(others)
    return compute_sliced_wasserstein(points, exact), floor
