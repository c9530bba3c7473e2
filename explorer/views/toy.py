"""A 1-D Gaussian mixture, for the views that need an exact density."""

from explorer.core.schedule import Schedule
from explorer.models.analytic.mixture import GaussianMixture

MEANS, STD, WEIGHTS = [[-1.2], [0.2], [1.3]], 0.15, [0.35, 0.2, 0.45]


def create_toy_mixture(schedule: Schedule) -> GaussianMixture:
    return GaussianMixture(MEANS, STD, schedule, WEIGHTS)


def format_toy_mixture(schedule: str) -> str:
    return f"model = ex.GaussianMixture({MEANS}, {STD}, {schedule}, {WEIGHTS})"
