"""Inpainting: sampling with r(x) a point on the known pixels, and flat on the hidden ones."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from explorer.core.forward import compute_step_variance
from explorer.core.model import Model, validate_model
from explorer.core.normal import Normal
from explorer.core.posterior import compute_markov_posterior
from explorer.core.samplers.loop import Trajectory
from explorer.core.samplers.perturbation import create_product_edit
from explorer.core.samplers.sampling import plan_run
from explorer.core.samplers.step import Edit, Step
from explorer.core.schedule import SchedulePoint
from explorer.core.validation import convert_to_tensor, validate_batch, validate_pixel_range
from explorer.errors import InputError, describe_type, validate_choice, validate_integer

METHODS = ("resample", "replace", "paper")
DEFAULT_STEPS, DEFAULT_REPEATS = 10, 8
MAX_RESAMPLING_NOISE_LEVEL = 20  # Above it, x_t has too little signal for resampling to help.


def create_replacement_edit(visible: Tensor, known: Tensor, repeats: int) -> Edit:
    """Known pixels follow q(x_u | x₀), as noisy as the rest (Song et al. 2021).

    A step's hidden pixels cannot see where its known ones land. So each step is taken `repeats`
    times, with a forward step between (Lugmayr et al. 2022), and the two parts come to agree.
    """

    def replace_known_pixels(p: Normal, u: SchedulePoint) -> Normal:
        mean = torch.where(known, u.a * visible, p.mean)
        return Normal(mean, torch.where(known, u.sigma**2, p.variance))

    def edit_step(p: Normal, step: Step) -> Normal:
        t, u = step.t, step.u
        for _ in range(repeats - 1 if t.level < MAX_RESAMPLING_NOISE_LEVEL else 0):
            x_u = replace_known_pixels(p, u).draw(step.z())
            prediction = step.predict(
                Normal.from_moments(t.a / u.a * x_u, compute_step_variance(u, t)).draw(step.z()), t
            )
            p = Normal(
                compute_markov_posterior(t, u).mean(prediction.x0_hat, prediction.eps_hat),
                p.variance,
            )
        return replace_known_pixels(p, u)

    return edit_step


def plan_inpainting(
    model: Model,
    images: Tensor,
    known: Tensor | np.ndarray,
    seed: int = 0,
    method: str = METHODS[0],
    steps: int = DEFAULT_STEPS,
    repeats: int = DEFAULT_REPEATS,
    grid: str = "karras",
) -> Trajectory:
    """Plan a run from pure noise. The hidden pixels are dropped here, before anything else."""
    if not isinstance(images, Tensor) or images.ndim != 4 or not images.is_floating_point():
        raise InputError("not_images", name="images", value=describe_type(images))
    height, width = images.shape[2:]
    error = InputError("mask", height=height, width=width, value=describe_type(known))
    known = convert_to_tensor(known, error, dtype=None)
    if known.dtype != torch.bool or known.shape != (height, width):
        raise error
    known = known.to(images.device)
    images = validate_pixel_range(validate_batch(images.where(known, 0), "images"))
    visible = validate_model(model).move_to_state_device(images)
    known = known.to(visible.device)
    repeats = validate_integer("repeats", repeats, 1, 1000)
    plan = plan_run(
        model, "ddpm", steps=steps, grid=grid, n=len(images), shape=images.shape[1:], seed=seed
    )
    if validate_choice("method", method, METHODS) == "paper":
        edit = create_product_edit(Normal(visible, torch.where(known, 0, math.inf)))
    else:
        edit = create_replacement_edit(visible, known, repeats if method == "resample" else 1)
    if known.all():
        return replace(plan, start=images, times=[0.0])
    return replace(plan, start=plan.start.to(images), edit=edit)


def inpaint(
    model: Model, images: Tensor, known: Tensor | np.ndarray, seed: int = 0, **settings: object
) -> Tensor:
    """The images with their hidden pixels drawn anew. `known` is boolean, (H, W)."""
    return plan_inpainting(model, images, known, seed, **settings).run().result  # type: ignore[arg-type]
