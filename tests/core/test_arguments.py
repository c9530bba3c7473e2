"""Every public function of the maths handles an unusual argument or raises InputError."""

import contextlib
import inspect
from collections.abc import Iterator
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

import explorer as ex
from explorer.core.samplers.loop import Run, Trajectory

SCHEDULE = ex.schedule().through([100, 300, 1000])
LINE, PLANE = (ex.GaussianMixture(means, 0.5, SCHEDULE) for means in ([[0.0]], [[0.0, 1.0]]))
R, POINTS = ex.observation([1.0, 0.0], 1), PLANE.draw(3, seed=0)
PIXELS = torch.arange(3 * 4 * 6, dtype=torch.uint8).view(1, 3, 4, 6) * 3
IMAGES, KNOWN = PIXELS / 127.5 - 1, torch.arange(6).expand(4, 6) < 3
IMAGE = Image.fromarray(PIXELS[0].permute(1, 2, 0).numpy())
# Other forms of IMAGES: a function that takes one must give what it gives for IMAGES.
SAME_IMAGES = [IMAGES.numpy(), IMAGES.tolist(), PIXELS, PIXELS.numpy(), PIXELS.float(), IMAGE]
ACCEPTED_IMAGES = [IMAGES.double(), IMAGES.contiguous(memory_format=torch.channels_last)]
INVALID_VALUES = [
    *SAME_IMAGES,
    *(IMAGES, IMAGES[0], IMAGES[:0], IMAGES / 0, IMAGE.tobytes(), IMAGE.convert("L")),
    *(None, True, -1, 2.5, np.nan, "photo", [], [[1], [1, 2]], {}, object(), np.array(1.0)),
    *(torch.tensor(1), np.ones(2), torch.nn.Identity(), SCHEDULE, SCHEDULE.at(0), LINE, R),
]


def build_cases(photo):
    """Each function, with a valid value for each of its arguments."""
    photo = photo.under(SCHEDULE)
    run = {"sampler": "ddim", "steps": 1, "t": 2, "grid": "uniform", "clip": False, "eta": 0}
    noise = {"calls": 2, "n": 1, "shape": (3, 4, 6), "seed": 0, "variance": "small"}
    bound = {"model": photo, "images": IMAGES, "seed": 0, "variance": "large"}
    inpainting = {"known": KNOWN, "seed": 0, "method": "resample", "steps": 1, "repeats": 1}
    return {
        ex.add_noise: {"x0": IMAGES, "t": [2], "schedule": SCHEDULE, "seed": 0, "noise": None},
        ex.markov_walk: {"x0": IMAGES, "schedule": SCHEDULE, "seed": 0},
        ex.sample: {"model": photo, "x": IMAGES, **run},
        ex.invert: {"model": photo, "x0": IMAGES, **run},
        ex.trajectory: {"model": photo, "x": IMAGES, "timesteps": [0, 1], "steps": None},
        ex.prior_noise: {"model": photo, "n": 1, "seed": 0, "shape": (3, 4, 6)},
        ex.elbo: {**bound, "calls": 1, "clip": True},
        ex.bound_term: {**bound, "t": 2},
        ex.log_likelihood: {"model": PLANE, "x0": POINTS, "trajectories": 2, "variance": "large"},
        ex.log_likelihood_by_quadrature: {"model": LINE, "x0": 0.5, "variance": "large"},
        ex.inpaint: {"model": photo, "images": IMAGES, "grid": "karras", **inpainting},
        ex.langevin: {"model": photo, "x": IMAGES, "t": 1, "step": 0.01, "steps": 1, "seed": 0},
        ex.observation: {"value": [1.0, 0.0], "std": 1},
        ex.perturbed: {"model": PLANE, "r": R, "annealed": False, **noise, "shape": (2,)},
        ex.corrected: {"model": PLANE, "posterior": PLANE.times(R), "calls": 2},
        ex.guided: {"conditional": PLANE, "unconditional": PLANE, "w": 2},
        ex.posterior: {"t": SCHEDULE.at(2), "u": SCHEDULE.at(1), "eta": 1},
        ex.schedule: {"name": "linear", "T": 10, "start": 0.01, "end": 0.02},
        ex.Schedule: {"log_alpha_bar": SCHEDULE.log_alpha_bar, "scale": "vp"},
        ex.Schedule.from_betas: {"betas": [0.1, 0.2]},
        SCHEDULE.through: {"times": [1, 2]},
        SCHEDULE.time_of: {"level": 1},
        **{method: {"t": 1} for method in (SCHEDULE.at, SCHEDULE.f, SCHEDULE.g, PLANE.noised)},
        photo.predict_x0: {"x_t": IMAGES, "t": 1, "clip": False},
        **{method: {"x_t": POINTS, "t": [1, 2, 2]} for method in (PLANE.predict_eps, PLANE.score)},
        ex.wrap: {
            "net": lambda x, t: x,
            "predicts": "v",
            "shape": (2,),
            "time": "index",
            "data_range": (0, 1),
        },
        photo.under: {"schedule": SCHEDULE},
        ex.GaussianMixture: {"means": [[0, 1]], "std": 1, "schedule": SCHEDULE, "weights": [1]},
        PLANE.draw: {"n": 1, "seed": 0},
        PLANE.log_density: {"x": POINTS, "t": 1},
        PLANE.reverse_step: {"x_t": POINTS[0], "t": 2, "u": 1},
        PLANE.times: {"r": R},
        ex.shape: {"name": "normal", "schedule": SCHEDULE},
        ex.drawn: {"lines": [[(0, 0), (1, 1)]], "schedule": SCHEDULE},
        ex.train_points: {"data": PLANE, "objective": "simple", "T": 2, "updates": 1, "seed": 0},
        ex.exact_denoiser: {"images": IMAGES, "schedule": SCHEDULE},
        ex.nearest: {"samples": IMAGES, "images": torch.cat([IMAGES, -IMAGES])},
        ex.look_inside: {"model": photo, "x_t": IMAGES, "t": 1, "row": 0, "column": 0},
        ex.train_pictures: {"images": torch.zeros(2, 1, 8, 8), "target": "v", "until": 0},
        ex.compute_frechet_distance: {"samples": POINTS, "reference": -POINTS},
        ex.compute_precision_recall: {"samples": POINTS, "reference": -POINTS, "k": 1},
        ex.binomial.load: {"folder": ex.binomial.CHECKPOINTS / "heartbeat"},
    }


def compute_outcome(function, arguments):
    """The result, with any lazy work done."""
    result = function(**arguments)
    if isinstance(result, Trajectory):
        result = result.run()
    if isinstance(result, Iterator):
        *_, result = result
    for name in ("total", "bits"):
        result = getattr(result, name, result)
    return result.result if isinstance(result, Run) else result


def test_every_public_function_of_the_maths_has_a_case(photo):
    public = [getattr(ex, name) for name in ex.__all__]
    other_modules = (
        "explorer.images",
        "explorer.errors",
        "explorer.models.loaders.loading",
        "explorer.notebook",
    )
    maths_functions = [
        f
        for f in public
        if callable(f) and not inspect.getmodule(f).__name__.startswith(other_modules)
    ]
    assert set(maths_functions) - set(build_cases(photo)) == {
        ex.Model,
        ex.small_faces,
    }  # No arguments.


@pytest.mark.parametrize("invalid_value", INVALID_VALUES, ids=lambda odd: type(odd).__name__)
def test_invalid_argument_raises_only_input_error(photo, invalid_value):
    for function, arguments in build_cases(photo).items():
        for name in arguments:
            with contextlib.suppress(ex.InputError):
                result = compute_outcome(function, arguments | {name: invalid_value})
                assert not isinstance(result, torch.Tensor) or result.isfinite().all()


def get_tensors(result):
    """The tensors to compare, of a result that may be a model or an `InspectionResult`."""
    if isinstance(result, ex.Model):
        return result.predict_x0(IMAGES, 1)
    return (result.x0_hat, result.influence) if hasattr(result, "influence") else result


def test_images_in_another_form_are_refused_or_give_the_same_result(photo):
    comparison_count = 0
    for function, arguments in build_cases(photo).items():
        expected = compute_outcome(function, arguments)
        for name in (name for name, value in arguments.items() if value is IMAGES):
            for images in (*SAME_IMAGES, *ACCEPTED_IMAGES):
                try:
                    actual = compute_outcome(function, arguments | {name: images})
                except ex.InputError:
                    assert all(images is not accepted for accepted in ACCEPTED_IMAGES), function
                    continue
                torch.testing.assert_close(
                    get_tensors(actual),
                    get_tensors(expected),
                    check_dtype=False,
                    atol=1e-3,
                    rtol=1e-3,
                )
                comparison_count += 1
    assert comparison_count >= 10 * len(ACCEPTED_IMAGES)


def test_large_points_and_high_noise_levels_are_accepted(photo):
    distant_mixture, ve = (
        ex.GaussianMixture([[200.0, 100.0]], 5, ex.schedule("ve")),
        ex.schedule("ve"),
    )
    x0 = distant_mixture.draw(3, seed=0)
    torch.testing.assert_close(ex.add_noise(x0, 1, ve, seed=0), x0, atol=0.05, rtol=0)
    assert ex.invert(distant_mixture, x0, steps=3).result.isfinite().all()
    assert photo.under(ve).predict_x0(ex.add_noise(IMAGES, 1000, ve, seed=0), 1000).abs().max() < 2


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.predict_x0(POINTS, [1, 2, 3]),
        lambda model: model.predict_eps(POINTS, 2),
        lambda model: model.score(POINTS, [1, 2, 2]),
        lambda model: ex.sample(model, n=3, steps=2),
        lambda model: ex.sample(model, x=POINTS, steps=2),
        lambda model: ex.invert(model, POINTS, steps=2),
        lambda model: ex.sample(model, "ddpm", x=POINTS),
        lambda model: ex.elbo(model, POINTS),
        lambda model: list(ex.langevin(model, POINTS, 1, 0.01, 3)),
    ],
)
def test_input_is_validated_once_per_public_call(call):
    model = PLANE.under(SCHEDULE)
    model.check_shape = Mock(wraps=model.check_shape)
    call(model)
    model.check_shape.assert_called_once_with((3, 2))
