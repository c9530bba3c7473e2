"""Data in two dimensions. Each shape is a GaussianMixture, so its denoiser is exact."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from explorer.core.schedule import Schedule
from explorer.core.validation import convert_to_tensor
from explorer.errors import InputError, describe_value, validate_choice
from explorer.models.analytic.mixture import GaussianMixture

LINE_STD = 0.07
SPACING = (
    1.5  # Of the components along a line, in standard deviations: the density looks continuous.
)
MAX_COMPONENTS = 300  # A longer drawing gets a thicker line.


def drawn(lines: Sequence[object], schedule: Schedule | None = None) -> GaussianMixture:
    """Return a mixture with uniform mass along `lines`, each an (N, 2) array of vertices.

    A line with a single vertex becomes one component.
    """
    error = InputError("lines", value=describe_value(lines))
    if not isinstance(lines, Iterable) or getattr(lines, "ndim", 1) == 0:
        raise error
    vertices = [convert_to_tensor(line, error).detach().numpy() for line in lines]
    if not (paths := [np.atleast_2d(path) for path in vertices if path.size]):
        raise InputError("empty_drawing")
    if not all(path.shape[1:] == (2,) and np.isfinite(path).all() for path in paths):
        raise error
    distances = [np.append(0, np.hypot(*np.diff(path, axis=0).T).cumsum()) for path in paths]
    std = max(
        LINE_STD, sum(arc_lengths[-1] for arc_lengths in distances) / (SPACING * MAX_COMPONENTS)
    )
    means = []
    for path, arc_lengths in zip(paths, distances, strict=True):
        count = max(1, round(arc_lengths[-1] / (SPACING * std)))
        positions = (np.arange(count) + 0.5) / count * arc_lengths[-1]
        means.append(np.stack([np.interp(positions, arc_lengths, axis) for axis in path.T], axis=1))
    return GaussianMixture(np.concatenate(means), float(std), schedule)


def _build_arc(
    first: float, last: float, radii: tuple[float, float], x: float = 0, y: float = 0
) -> object:
    """From `first` to `last`, in turns, as the radius goes from one of `radii` to the other."""
    angles, radius = 2 * math.pi * np.linspace(first, last, 200), np.linspace(*radii, 200)
    return np.stack([x + radius * np.cos(angles), y + radius * np.sin(angles)], axis=1)


SHAPES: dict[str, Callable[[Schedule | None], GaussianMixture]] = {
    "swiss_roll": lambda s: drawn([_build_arc(0.75, 2.25, (0.7, 2.1), -0.15, -0.2)], s),
    "moons": lambda s: drawn(
        [_build_arc(0, 0.5, (1.4, 1.4), -0.7, -0.35), _build_arc(0.5, 1, (1.4, 1.4), 0.7, 0.35)], s
    ),
    "rings": lambda s: drawn([_build_arc(0, 1, (0.9, 0.9)), _build_arc(0, 1, (1.9, 1.9))], s),
    "gaussians": lambda s: GaussianMixture(
        [[-1.4, 1.2], [1.5, 1.3], [1.2, -1.4], [-1.3, -1.2]], 0.2, s, [0.55, 0.25, 0.15, 0.05]
    ),
    "normal": lambda s: GaussianMixture([[0, 0]], 1, s),
}


def shape(name: str, schedule: Schedule | None = None) -> GaussianMixture:
    """Return the 2-D mixture "swiss_roll", "moons", "rings", "gaussians" or "normal".

    It is both a data set and its exact denoiser. `schedule` defaults to the linear one.
    """
    return SHAPES[validate_choice("shape", name, SHAPES)](schedule)
