"""The claims of the presets that use `animals`, and the duration notice of a slow model."""

from itertools import combinations

import pytest
import torch

import explorer as ex
from explorer.images import normalize_pixels, quantize_pixels
from explorer.images.padding import pad_to_square
from explorer.ui.links import read_link
from explorer.views.generate import draw, redraw
from explorer.views.generate.prompts import ANIMALS_STEPS, SAMPLER
from explorer.views.reverse.guesses import measure_detail
from tests.views.metrics import compute_rmse
from tests.views.test_code import execute_code

SPECIES = ("cat", "dog", "fox", "tiger")


@pytest.fixture(scope="module")
def animals():
    return ex.load_model("animals", "cpu", "float32")


def classify_species(model, pixels):
    """Return the label in SPECIES with the lowest denoising error on the uint8 image `pixels`."""
    x0, classifier = normalize_pixels(pixels)[None], model.given_each([[s] for s in SPECIES], 1)
    errors = 0
    for t in (300, 400, 500, 600):
        x_t = ex.add_noise(x0, t, model.schedule, seed=t).expand(len(SPECIES), -1, -1, -1)
        errors += (classifier.predict_x0(x_t, t) - x0).square().mean((1, 2, 3)).log()
    return SPECIES[errors.argmin()]


@pytest.mark.parametrize("view", ["draw", "guidance", "morph", "redraw"])
def test_subject_selects_the_model_and_a_link_without_it_uses_faces(run_view, view):
    def get_model_name(**settings):
        return run_view(view, scene_only=True, **settings).scene.models[0]

    link = read_link(f"v=2&view={view}&model=auto", ["faces", "animals"])
    assert get_model_name(**link["settings"]) == "faces"
    assert get_model_name(subject="photographs") == "animals"
    assert get_model_name(subject="photographs", model="faces") == "faces"


@pytest.mark.parametrize(("shape", "top", "left"), [((3, 6, 12), 4, 0), ((1, 12, 6), 0, 3)])
def test_padding_retains_every_pixel(shape, top, left):
    image = torch.rand(shape, generator=torch.manual_seed(0))
    padded = pad_to_square(image)
    assert padded.shape == (shape[0], 12, 12)
    assert torch.equal(padded[:, top : top + shape[1], left : left + shape[2]], image)


def test_only_the_cat_example_is_padded_instead_of_cropped(run_view):
    for picture, is_padded in (("cat", True), ("coffee", False)):
        scene = run_view("reverse", scene_only=True, model="animals", picture=picture).scene
        assert ("pad_to_square" in scene.code) == is_padded
        assert ("control crop" in scene.constants) != is_padded


def test_the_cat_is_restored_as_a_cat_and_the_code_reproduces_both_models(run_view, animals):
    result = run_view("reverse", "animals")
    assert classify_species(animals, result["x"][-1]) == "cat"
    assert torch.equal(result["x"][0], result["baseline_x"][0])
    both = torch.cat(execute_code(result.code + "\nboth = result, baseline", "both"))
    for actual, track in zip(quantize_pixels(both), ("x", "baseline_x"), strict=True):
        assert compute_rmse(actual, result[track][-1]) < 1


def test_both_edits_give_a_tiger_and_inversion_changes_less(run_view, animals, monkeypatch):
    monkeypatch.setattr(redraw, "INVERSION_TIMES", (redraw.OPENING_T,))
    result = run_view("redraw", "tiger")
    for track in ("result", "baseline_result"):
        assert classify_species(animals, result[track][0]) == "tiger"
    assert result["baseline_rmse"][0] < 0.8 * result["rmse"][0]
    edited = quantize_pixels(execute_code(result.code, "edited")[0])
    assert compute_rmse(edited, result["baseline_result"][0]) < 1


def test_inpainting_the_cat_gives_distinct_completions(run_view):
    grid = run_view("inpaint", "animal", steps=4, repeats=1)["x0_hat"][-1]
    sides = (slice(128), slice(-128, None))
    samples = [grid[:, rows, columns] for rows in sides for columns in sides]
    for first, second in combinations(samples, 2):
        assert torch.equal(first[:, 80:], second[:, 80:])
        assert compute_rmse(first[:, :72], second[:, :72]) > 8


def sample_animals(model, x):
    return ex.sample(model, SAMPLER, x=x, steps=ANIMALS_STEPS).result.clamp(-1, 1)


def test_a_dark_negative_prompt_gives_lighter_cats(animals):
    preset, x = draw.PRESETS["negative"], ex.prior_noise(animals, 2, 0)
    with_negative, without = (
        sample_animals(animals.given("cat", guidance=preset["guidance"], negative=negative), x)
        for negative in (preset["negative"], None)
    )
    assert (with_negative.mean((1, 2, 3)) > without.mean((1, 2, 3))).all()


def test_guidance_gives_a_fox_and_then_exaggerates_the_contrast(animals):
    x = ex.prior_noise(animals, 1, 0).expand(2, -1, -1, -1)
    moderate, strong = sample_animals(animals.given_each([["fox"]], [2, 10]), x)
    assert classify_species(animals, quantize_pixels(moderate)) == "fox"
    assert strong.std() > 1.1 * moderate.std()


def test_the_label_changes_a_sample_less_than_the_noise(animals):
    x = ex.prior_noise(animals, 2, 0)[[0, 0, 1]]
    cat, tiger, other_cat = sample_animals(animals.given_each([["cat"], ["tiger"], ["cat"]]), x)
    assert (cat - tiger).norm() < (cat - other_cat).norm()


def test_fresh_noise_gives_less_contrast_and_detail(run_view):
    result = run_view("compare", "animals")
    stochastic, deterministic = (normalize_pixels(result[k][-1]) for k in ("left_x", "right_x"))
    assert stochastic.std() < deterministic.std()
    assert measure_detail(stochastic) < measure_detail(deterministic)


@pytest.mark.parametrize(
    ("view", "settings", "expected"),
    [
        ("draw", {}, "about 16 s"),  # 8 samples, 20 steps.
        ("draw", {"words": ["bun"]}, "about 48 s"),  # Also a guided run, with twice the calls.
        ("reverse", {"source": "noise", "steps": 600, "model": "faces"}, "about 4 minutes"),
    ],
)
def test_a_slow_model_announces_its_duration(run_view, monkeypatch, view, settings, expected):
    assert "slow on a CPU" not in repr(run_view(view, scene_only=True, **settings).scene)
    monkeypatch.setattr(ex.Model, "estimate_call_seconds", lambda self: 0.1)
    assert expected in repr(run_view(view, scene_only=True, **settings).scene)
