"""Langevin dynamics: a Markov chain that follows the score at one fixed noise level."""

import math
from collections.abc import Iterator

from torch import Tensor

from explorer.core.model import Model, compute_prediction, validate_model
from explorer.core.noise import NoiseStream
from explorer.errors import validate_integer, validate_number


def langevin(
    model: Model, x: Tensor, t: float, step: float, steps: int, seed: int = 0
) -> Iterator[Tensor]:
    """Yield `steps` iterates of x ← x + δ·score + √(2δ)·z at a fixed `t`, with δ = `step`.

    The stationary distribution tends to q(x_t) as δ tends to 0.
    """
    t = validate_number("t", t, 1e-3, validate_model(model).schedule.T)
    model.check_score("langevin")
    x, schedule_point = model.validate_input(x, t, "x"), model.schedule.at(t)
    step, noise = validate_number("step", step, 1e-12, 1e6), NoiseStream(seed, "langevin", x.shape)
    clip = model.should_clip(len(x))
    for _ in range(validate_integer("steps", steps, 1, 10**7)):
        score = compute_prediction(model, x, schedule_point, clip).score
        x = x + step * score + math.sqrt(2 * step) * noise.sample_normal().to(x)
        yield x
