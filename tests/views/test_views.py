import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import explorer as ex
from explorer.core.samplers.registry import SAMPLERS
from explorer.core.schedule import SCHEDULES
from explorer.images import fit_pixels, normalize_pixels, quantize_pixels
from explorer.models.loaders.loading import BUNDLED_MODELS
from explorer.paths import ASSETS
from explorer.scene.equations import render_html
from explorer.scene.stream import FRAME_BUDGET_BYTES, FrameSelection
from explorer.texts import format_text
from explorer.views import playback
from explorer.views.catalogue import VIEWS
from explorer.views.compare import integrator
from explorer.views.forward.spectrum import Spectrum
from explorer.views.settings import (
    NEVER,
    NON_EMPTY,
    FloatField,
    IntegerField,
    PromptField,
    SelectField,
    get_declarations,
)
from explorer.views.toy import create_toy_mixture
from explorer.views.view import Resources

QUICK = {
    "reverse": {"steps": 2},
    "guesses": {"steps": 2},
    "compare": {"source": "picture", "left_steps": 3, "right_steps": 2},
    "race": {"source": "picture", "calls": 3},
    "path_error": {"source": "picture", "samplers": ["ddim"]},
    "inversion": {"steps": 10},
    "inpaint": {"steps": 2},
    **{name: {"calls": 3} for name in ("bound", "term", "weights", "rate")},
}
IMAGE_VIEWS = [*QUICK, "forward", "schedules"]
# Modules that are a part of one view.
SHARED_TEXTS = {"lines": "derivation", "two_models": "reverse"}
POINT_VIEWS = [name for name, view in VIEWS.items() if hasattr(view.settings, "shape")]


@pytest.mark.parametrize("name", IMAGE_VIEWS)
@pytest.mark.parametrize(("picture", "schedule"), [("1x1", "ve"), ("3x40", "cosine")])
def test_edge_case_images_fill_every_track(run_view, name, picture, schedule):
    shown = run_view(name, picture=picture, schedule=schedule, **QUICK.get(name, {}))
    assert shown.find_missing_tracks() == set()


@pytest.mark.parametrize("name", POINT_VIEWS)
def test_a_dot_works_and_an_empty_drawing_says_what_to_do(run_view, name):
    quick = {"learning": {"run": False}, "flow": {"updates": 20}, "multiply": {"steps": 3}}.get(
        name, {}
    )
    dot = run_view(name, shape="drawn", drawing="0,1000", schedule="ve", **quick)
    assert dot.find_missing_tracks() == set()
    if name == "particles":
        assert "Draw a shape here" in repr(run_view(name, shape="drawn").scene)
    else:
        with pytest.raises(ex.InputError, match="Nothing is drawn yet"):
            run_view(name, shape="drawn")


def test_a_mask_of_nothing_or_of_everything_is_explained(run_view):
    everything = ";".join(f"w30 0,{y} 1000,{y}" for y in range(0, 1001, 100))
    for mask, message in (("", "The mask is empty"), (everything, "The mask hides everything")):
        assert message in repr(run_view("inpaint", picture="9x9", mask=mask, steps=2).scene)


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("bad", [None, -7e9, [[]]])
def test_any_bad_setting_is_refused_by_its_label(name, bad):
    for setting in get_declarations(VIEWS[name].settings):
        with pytest.raises(ex.InputError) as error_info:
            VIEWS[name].parse_settings({setting: bad})
        assert (
            format_text(f"control.{setting}") in str(error_info.value)
            or error_info.value.key == "strokes"
        )
        assert error_info.value.values["control"] == setting


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_starts_at_both_ends_of_each_control(name, photo, faces):
    view = VIEWS[name]
    resources = Resources(
        lambda _: torch.zeros(3, 2, 2, dtype=torch.uint8),
        lambda name: faces if name == "faces" else photo,
    )
    for setting, declaration in get_declarations(view.settings).items():
        if isinstance(kind := declaration.kind, IntegerField | FloatField):
            for end in (kind.low, kind.high):
                try:
                    next(view.stream_scene(view.parse_settings({setting: end}), resources))
                except ex.InputError as error:  # Two settings may still contradict each other.
                    assert error.key not in ("number", "whole"), (setting, end)  # noqa: PT017


@pytest.mark.parametrize("name", VIEWS)
def test_a_condition_names_settings_and_values_of_its_own_view(name):
    declarations = get_declarations(VIEWS[name].settings)
    for declaration in declarations.values():
        for other, values in declaration.when.items():
            if declaration.when is NEVER:
                continue
            kind = declarations[other].kind
            if values == NON_EMPTY:
                assert isinstance(kind, PromptField)
                continue
            menu = (
                SelectField(["auto", *BUNDLED_MODELS])
                if other == "model"
                else getattr(kind, "menu", kind)
            )
            assert set(values) <= set(menu.choices)


def test_no_view_uses_the_text_keys_of_another():
    for path in (ASSETS.parent / "explorer" / "views").rglob("*.py"):
        keys = re.findall(r'"(\w+)\.[\w.{]+', path.read_text("utf-8"))
        assert {key for key in keys if key in VIEWS} <= {SHARED_TEXTS.get(path.stem, path.stem)}, (
            path
        )


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_reverse_starts_at_forwards_x_t(run_view, schedule):
    settings = {"picture": "cat", "schedule": schedule, "seed": 5}
    forward, reverse = (
        run_view("forward", **settings),
        run_view("reverse", t=321, run=False, **settings),
    )
    x_t = forward["a"][321] * forward["x0"][0] + forward["sigma"][321] * forward["eps"][0]
    assert len(reverse["x"]) == 1
    assert torch.equal(reverse["x"][0], quantize_pixels(x_t))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_reverse_shows_what_python_gets_from_x_t_alone(run_view, photo, sampler):
    shown = run_view("reverse", picture="20x30", sampler=sampler, steps=4, seed=2)
    x_t = ex.add_noise(normalize_pixels(shown["x0"][0])[None], 150, photo.schedule, seed=2)
    run = ex.sample(photo, sampler, steps=4, x=x_t, t=150, seed=2)
    assert torch.equal(shown["x"][-1], quantize_pixels(run.result[0]))
    assert shown.get_last_number("calls") == run.calls


def test_a_fixed_size_model_shows_what_it_was_given(run_view):
    shown = run_view("reverse", picture="cat", model="fashion", steps=2)
    assert shown["x0"][0].shape == shown["x"][0].shape == (1, 28, 28)
    assert "fitted to the model" in repr(shown.scene)


@pytest.mark.parametrize("name", ["compare", "race", "path_error"])
def test_comparison_views_show_the_fitted_input(run_view, name):
    assert run_view(name, model="fashion", **QUICK[name])["x0"][0].shape == (1, 28, 28)


def test_the_close_up_can_be_moved_to_a_corner(run_view):
    shown = run_view("guesses", close_up_x=100, close_up_y=100, scene_only=True)
    whole = quantize_pixels(ex.load_image(ex.example_file("cat")))
    assert torch.equal(shown["x0"][0], whole[:, -104:, -104:])


def test_each_view_links_to_a_paper():
    assert all(re.fullmatch(r"\d{4}\.\d{5}", view.paper) for view in VIEWS.values())


def test_a_model_can_keep_its_own_schedule(run_view):
    own, linear = (
        run_view("reverse", steps=3, **settings)["x"][-1]
        for settings in ({"source": "own", "schedule": "ve"}, {"source": "noise"})
    )
    assert torch.equal(own, linear)


def test_the_plotted_spectrum_is_that_of_the_noisy_image(run_view):
    x0, shown = ex.load_image(ASSETS / "examples" / "cat.png"), run_view("forward", picture="cat")
    power = Spectrum(*x0.shape[1:]).compute_power(
        ex.add_noise(x0[None], 400, ex.schedule(), seed=0)[0]
    )
    torch.testing.assert_close(shown["power"][400], power, rtol=1e-3, atol=0)
    assert float(shown["noise_power"][400][-1]) == pytest.approx(
        ex.schedule().at(400).sigma ** 2, rel=0.05
    )


def test_a_wave_peaks_at_its_wavelength():
    spectrum, wave = (
        Spectrum(64, 64),
        torch.sin(torch.arange(64) * 2 * torch.pi / 8).expand(1, 64, 64),
    )
    assert float(spectrum.wavelengths[spectrum.compute_power(wave).argmax()]) == pytest.approx(
        8, rel=0.06
    )


@given(st.integers(0, 5000), st.integers(1, 20_000_000))
def test_key_frames_keep_both_ends_within_the_budget(last, size):
    kept = FrameSelection(last, size).indices
    assert (kept[0], kept[-1], kept) == (0, last, sorted(set(kept)))
    assert len(kept) * size <= FRAME_BUDGET_BYTES


def test_a_long_run_keeps_key_frames_and_says_so(run_view):
    shown = run_view("reverse", picture="1x1", steps=300)
    assert "key frames: 151 of 301" in repr(shown.scene)
    assert (len(shown["x"]), shown["t"][-1]) == (151, 0)


def test_compare_starts_both_sides_from_the_same_eight_noises(run_view):
    shown = run_view("compare", model="fashion", left_steps=7, right_steps=3)
    assert torch.equal(shown["left_x"][0], shown["right_x"][0])
    assert shown["left_x"][0].shape == (1, 2 * 28 + 2, 4 * 28 + 6)
    assert (shown.get_last_number("left_calls"), shown.get_last_number("right_calls")) == (7, 3)
    for side in ("left", "right"):  # Neither side runs ahead of the timeline.
        assert all(
            float(own) >= float(t)
            for own, t in zip(shown[f"{side}_t_text"], shown["t_text"], strict=True)
        )


@pytest.mark.parametrize("solver", integrator.SOLVERS)
def test_the_shaded_area_is_the_integral_that_the_solver_takes(solver):
    x = torch.tensor([[0.8]], dtype=torch.float64)
    [step] = ex.trajectory(create_toy_mixture(ex.schedule()), solver, x=x, timesteps=[400, 150])
    here, there = step.now.moment, step.u
    lam = np.linspace(here.lam, there.lam, 2001)
    area = np.trapezoid(np.exp(-lam) * integrator.compute_assumed_eps(step, lam), lam)
    assert float(step.x_u) == pytest.approx(there.a / here.a * 0.8 - there.a * area, abs=1e-6)


def test_users_text_stays_text():
    assert "&lt;img src=x&gt; $a$ {b}" in render_html("pane.x_t", t="<img src=x> $a$ {b}")


def test_the_crop_selects_a_square_for_a_model_of_fixed_size_only(run_view):
    crop = {"picture": "56x100", "crop_x": 100, "crop_y": 0, "crop_size": 50, "scene_only": True}
    whole, cropped = (run_view("reverse", model=name, **crop) for name in ("photo", "fashion"))
    assert torch.equal(cropped["x0"][0], fit_pixels(whole["x0"][0][:, :28, 72:], (1, 28, 28)))
    assert "[:, 0:28, 72:100]" in cropped.scene.code
    assert ["control crop" in s.scene.constants for s in (whole, cropped)] == [False, True]


def test_an_error_plot_grows_to_contain_its_curves(run_view):
    shown = run_view("path_error", samplers=["dpm3"], source="picture", model="fashion", t=1000)
    low, high = shown.scene.layers[1].cells[0].figure["layout"]["yaxis"]["range"]
    errors = shown["series0_error"]
    assert len(errors) == 5
    assert 10**low <= min(errors) < 400 < max(errors) <= 10**high


def test_the_seconds_of_a_frame_include_the_work_queued_on_the_device(monkeypatch):
    model, clock = create_toy_mixture(ex.schedule()), [0]
    monkeypatch.setattr(playback, "time", SimpleNamespace(perf_counter=lambda: clock[-1]))
    model.synchronize = lambda: clock.append(clock[-1] + 1)
    frames = playback.iterate_frames(ex.trajectory(model, "ddim", steps=2))
    assert [frame.seconds for frame in frames] == [1, 2, 2]
