"""Error metrics between samples and a reference."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from explorer.core.model import Model
from explorer.core.samplers.loop import Trajectory
from explorer.core.samplers.sampling import trajectory

CONVERGED_NFE = 151


def plan_converged_run(model: Model, x: Tensor, t: float, calls: int = CONVERGED_NFE) -> Trajectory:
    """Plan a solution of the probability-flow ODE that is accurate enough to be a reference."""
    return trajectory(model, "dpm3", x=x, t=t, calls=calls, grid="logsnr")


def compute_rmse_8bit(first: Tensor, second: Tensor) -> float:
    """The root mean square of the difference, on the scale where [-1, 1] is 0..255."""
    return 127.5 * float((first.cpu().double() - second.cpu()).square().mean().sqrt())


def compute_wasserstein(first: Tensor, second: Tensor) -> float:
    """W₁ between two 1-D samples of equal size: the mean absolute difference after sorting."""
    ordered = [np.sort(sample.cpu().numpy(), axis=None) for sample in (first, second)]
    return float(np.abs(ordered[0] - ordered[1]).mean())


def compute_sliced_wasserstein(first: Tensor, second: Tensor, directions: int = 8) -> float:
    """W₁ between two 2-D samples of equal size, averaged over `directions` projections."""
    angles = np.pi * (np.arange(directions) + 0.5) / directions
    projections = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    ordered = [np.sort(projections @ sample.cpu().numpy().T) for sample in (first, second)]
    return float(np.abs(ordered[0] - ordered[1]).mean())


def fit_log_log_slope(costs: Sequence[float], errors: Sequence[float]) -> float:
    """Return the least-squares slope of log error against log cost, which tends to −order."""
    return float(np.polyfit(np.log(costs), np.log(errors), 1)[0])
