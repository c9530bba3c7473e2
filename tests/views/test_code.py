"""Show the code: each view's program is run, and must give what the view showed."""

from functools import cache

import pytest
import torch

from explorer.images import make_image_grid, quantize_pixels
from explorer.views.catalogue import VIEWS
from explorer.views.training.inside import render_influence


def render_image_grid(batch, columns=4):
    return quantize_pixels(make_image_grid(batch, min(columns, len(batch)), gap=2))


def compare_forward(shown, result):
    return result[0], shown["a"][-1] * shown["x0"][0] + shown["sigma"][-1] * shown["eps"][0]


def compare_pixels(first, second):
    """For pixels from batches of different sizes, whose roundings differ."""
    return int((first.int() - second).abs().max()) // 3, 0


def get_last_numbers(shown, *names):
    return [shown.get_last_number(name) for name in names]


def get_last_values(shown, *names):
    return [shown[name][-1] for name in names]


SMALL = {"model": "fashion", "picture": "cat", "calls": 5}
DOT = {"shape": "drawn", "drawing": "300,400 350,420;700,700"}
# view: (settings, a function of what was shown and of the program's result, giving both alike).
CASES = {
    "latent": ({}, lambda s, r: compare_pixels(render_image_grid(r), s["decoded"][-1])),
    "attention": ({"layer": 3}, lambda s, r: (float(r[2].max()), s["max_cross"][-1])),
    "draw": ({"model": "fashion"}, lambda s, r: (render_image_grid(r[7:]), s["face7_x"][-1])),
    "guidance": ({"words": ["bun"]}, lambda s, r: compare_pixels(render_image_grid(r), s["x"][-1])),
    "morph": ({}, lambda s, r: compare_pixels(render_image_grid(r), s["x"][-1])),
    "redraw": (
        {"painting": "w9 #ffffff 1,1 900,900"},
        lambda s, r: (render_image_grid(r), s["result"][-1]),
    ),
    "forward": ({"picture": "cat"}, compare_forward),
    "reverse": (
        {"model": "fashion", "sampler": "ddim", "eta": 0.5, "steps": 3, "clip": "on"},
        lambda s, r: (render_image_grid(r), s["x"][-1]),
    ),
    "guesses": ({"steps": 3}, lambda s, r: (render_image_grid(r[3]), s["sample3_x"][-1])),
    "inpaint": ({"model": "fashion", "steps": 3}, lambda s, r: (render_image_grid(r), s["x"][-1])),
    "schedules": (
        {"T": 50, "beta_end": 0.1, "shown": ["linear"]},
        lambda s, r: (r[0].sqrt().tolist(), s["linear_a"]),
    ),
    "compare": (
        {"left_steps": 3, "right_steps": 2, "model": "fashion"},
        lambda s, r: (list(map(render_image_grid, r)), get_last_values(s, "left_x", "right_x")),
    ),
    "race": (
        {"calls": 4, "budgets": "own", "calls4": 6, "model": "fashion"},
        lambda s, r: (render_image_grid(r[3], 2), s["lane4_x"][-1]),
    ),
    "path_error": (
        {"samplers": ["dpm2"], "model": "fashion"},
        lambda s, r: (float(r[0]), s["series0_error"][-1]),
    ),
    "distributions": ({"samplers": ["ddpm"]}, lambda s, r: (r[0], s["series0_samples"][-1])),
    "inversion": (
        {"model": "fashion", "steps": 10},
        lambda s, r: (render_image_grid(r), s["x"][-1]),
    ),
    "integrator": ({}, lambda s, r: (float(r[2]), s.get_last_number("x_u"))),
    "derivation": ({}, lambda s, r: (r[0], s.get_last_number("exact"))),
    "bound": (
        SMALL,
        lambda s, r: (list(map(float, r)), get_last_numbers(s, "prior", "steps", "decoder")),
    ),
    "term": ({"calls": 12}, lambda s, r: (float(r), s["bits"][-1])),
    "weights": (SMALL, lambda s, r: (r[0, 1:].numpy(), s["simple_weighted_error"][-1])),
    "rate": (
        SMALL,
        lambda s, r: ([r[0][0], r[1][0]], get_last_values(s, "rate_curve", "distortion_curve")),
    ),
    "particles": (DOT, lambda s, r: (r, s["x"][-1])),
    "paths": (
        DOT,
        lambda s, r: (r, get_last_values(s, "vp_sde_x", "vp_ode_x", "ve_sde_x", "ve_ode_x")),
    ),
    "langevin": (DOT, lambda s, r: (r, s["x"][-1])),
    "flow": (
        DOT | {"updates": 20},
        lambda s, r: (r, get_last_values(s, "exact_x", "reflowed_x")),
    ),
    "true_step": ({}, lambda s, r: (r[0].numpy(), s["window"][-1][:2])),
    "one_example": ({"target": "v"}, lambda s, r: (float(r), s["loss"][-1])),
    "learn_faces": ({"updates": 20}, lambda s, r: (render_image_grid(r), s["x"][-1])),
    "copying": (
        {"updates": 20},
        lambda s, r: (
            [float(near.distance[5]) for near in r],
            get_last_values(s, "exact5_distance", "few5_distance", "many5_distance"),
        ),
    ),
    "inside": (
        {"one_word": "beard"},
        lambda s, r: (render_image_grid(render_influence(r[0], r[1])), s["influence"][-1]),
    ),
    "learning": ({"updates": 20, "chain_length": 5}, lambda s, r: (r, s["x"][-1])),
    "trajectories": (DOT, lambda s, r: (float(r), s["estimate"][-1])),
    "multiply": (
        {"steps": 5, "evidence": "coordinate"},
        lambda s, r: (list(r), get_last_values(s, "paper_x", "corrected_x")),
    ),
    "bits": ({"rows": 5}, lambda s, r: (quantize_pixels(2.0 * r[None] - 1), s["x"][-1])),
}


def execute_code(code, name="result"):
    load = "load = lambda name: ex.load_model(name, 'cpu', 'float32')\n"
    exec(load + code.replace("ex.load_model(", "load("), names := {})
    return names[name]


@pytest.mark.parametrize("name", VIEWS)
def test_the_shown_code_reproduces_the_view(run_view, name):
    settings, both = CASES[name]
    shown, run = run_view(name, schedule="sigmoid", seed=3, **settings), cache(execute_code)
    end = max(max(positions) for positions in shown.positions.values() if positions)
    # A program without slots is held to the view's end.
    for position in (end // 3, end) if "⟦" in shown.scene.code else (end,):
        here = shown.truncate_at(position)
        torch.testing.assert_close(*both(here, run(here.code)), atol=6e-4, rtol=1e-4)
    assert shown.find_missing_tracks() == set()


@pytest.mark.parametrize("name", ["draw", "reverse", "guesses", "compare", "race", "inversion"])
def test_the_code_of_a_run_follows_the_timeline(run_view, name):
    assert "⟦" in run_view(name, **CASES[name][0]).scene.code


def test_the_code_also_gives_the_prediction_that_is_shown(run_view):
    here = run_view("draw", model="fashion", show="x0_hat").truncate_at(4)
    assert torch.equal(
        render_image_grid(execute_code(here.code, "prediction")[:1]), here["face0_x0_hat"][-1]
    )
    here = run_view("race", model="fashion", calls=6).truncate_at(3)
    assert torch.equal(
        render_image_grid(execute_code(here.code, "predictions")[1], 2), here["lane2_x0_hat"][-1]
    )


def test_the_code_for_an_upload_names_no_upload(run_view):
    shown = run_view("forward", picture="5x7")
    assert "your-photo.jpg" in shown.scene.code
    assert "5x7" not in shown.scene.code
