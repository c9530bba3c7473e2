"""ex.show and the displays of results, read back from their HTML."""

import base64
import io
import re
from collections import defaultdict
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

import explorer as ex
from explorer.images import make_image_grid, quantize_pixels
from explorer.scene.sending import encode_stream
from explorer.texts import load_catalogue
from explorer.views.catalogue import VIEWS
from explorer.views.settings import get_declarations

SHAPE = (3, 8, 8)
NORMAL_MODEL = ex.wrap(lambda x, t: 0 * x, "v", SHAPE, ex.schedule("cosine"))  # Exact for N(0, I).
MOONS = ex.shape("moons")
ASKS_FOR_INPUT = re.compile(r"\b([Cc]lick|Tap|Paint|Press (?!play)|Draw (here|a ))")


def collect_tracks(view, **settings):
    """Return the values of each track that `ex.show` packs into its player."""
    with patch("explorer.notebook.player.encode_stream", wraps=encode_stream) as encoder:
        ex.show(view, **settings)
    scene, *frames = encoder.call_args.args[0]
    values = defaultdict(list, {name: [value] for name, value in scene.constants.items()})
    for frame in frames:
        for name, each in frame.tracks.items():
            values[name].extend(each)
    return values


def render_image_grid(batch):
    return quantize_pixels(make_image_grid(batch, 2, gap=2))


def take_ddim_step(step):
    return step.u.a * step.now.x0_hat + step.u.sigma * step.now.eps_hat


@pytest.mark.parametrize("schedule", [ex.schedule("cosine"), ex.schedule(T=50, end=0.2)])
def test_reverse_view_uses_native_schedule(schedule):
    model = ex.wrap(lambda x, t: 0 * x, "v", SHAPE, schedule)
    shown = collect_tracks("reverse", model=model, source="noise", steps=np.int64(3), seed=2)
    assert shown["x"][-1].equal(
        render_image_grid(ex.sample(model, "ddpm", steps=3, n=4, seed=2).result)
    )


def test_tensor_is_accepted_as_image():
    face = ex.small_faces()[:1]
    torch.testing.assert_close(collect_tracks("forward", picture=face)["x0"][0], face[0])


def test_race_custom_rule_matches_builtin_ddim():
    shown = collect_tracks(
        "race",
        model=ex.guided(NORMAL_MODEL, NORMAL_MODEL, 2),
        lane1=take_ddim_step,
        lane2="ddim",
        grid="karras",
        calls=4,
    )
    assert shown["lane1_x"][-1].equal(shown["lane2_x"][-1])


@pytest.mark.parametrize(
    ("view", "settings"),
    [
        ("reverse", {"sampler": take_ddim_step, "steps": 2}),
        ("compare", {"left_sampler": take_ddim_step, "left_steps": 2, "right_steps": 2}),
        ("path_error", {"samplers": [take_ddim_step, "ddim"]}),
    ],
)
def test_views_accept_custom_rule(view, settings):
    assert 'id="scene"' in ex.show(view, model=NORMAL_MODEL, **settings).html


@pytest.mark.parametrize(
    "view", [k for k, v in VIEWS.items() if "model" in get_declarations(v.settings)]
)
def test_image_view_accepts_wrapped_model_and_rejects_point_model(view):
    assert 'id="scene"' in ex.show(view, model=NORMAL_MODEL).html
    with pytest.raises(ex.InputError, match="model of points"):
        ex.show(view, model=MOONS)


@pytest.mark.parametrize(
    ("view", "x"), [("particles", "x"), ("paths", "vp_ode_x"), ("langevin", "x")]
)
def test_playground_view_samples_from_model_argument(view, x):
    constant_model = ex.wrap(lambda x, t: torch.ones_like(x), "x0", (2,))
    options = {"fixed_t": 10, "step_size": 0.1} if view == "langevin" else {}
    points = collect_tracks(view, model=constant_model, shape=torch.zeros(3, 2), **options)[x][-1]
    assert (points.mean(0) - 1).abs().max() < 0.05


@pytest.mark.parametrize(
    ("view", "settings", "message"),
    [
        ("nowhere", {}, "Choose from"),
        ("reverse", {"step": 3}, "Invalid setting"),
        ("reverse", {"steps": 0}, "steps must be"),
        ("reverse", {"model": torch.nn.Identity()}, r"ex\.wrap"),
        ("reverse", {"model": ex.GaussianMixture([[0]], 1)}, r"shape \(1,\)"),
        ("forward", {"model": NORMAL_MODEL}, "runs no model"),
        ("draw", {"words": ["glases"]}, "glases"),
        ("forward", {"position": 1001}, "position"),
        ("particles", {"model": NORMAL_MODEL}, "model of pictures"),
        ("particles", {"shape": torch.zeros(4, 3)}, r"\(N, 2\)"),
    ],
)
def test_invalid_argument_raises_input_error(view, settings, message):
    with pytest.raises(ex.InputError, match=message):
        ex.show(view, **settings)


def test_offline_texts_request_no_pointer_input():
    """Such a sentence must stand between [[ and ]], in both languages."""
    english, korean = load_catalogue("en"), load_catalogue("ko")
    for key, sentence in english.items():
        if key.split(".")[0] in VIEWS and not key.endswith((".about", ".label", ".start")):
            saved = re.sub(r"\[\[.*?\]\]", "", sentence)
            assert not ASKS_FOR_INPUT.search(saved), key
        assert sentence.count("[[") == korean[key].count("[["), key


def extract_image(html):
    return Image.open(io.BytesIO(base64.b64decode(re.search('base64,([^"]*)', html)[1])))


def test_run_summary_shows_exact_pixels_and_nfe():
    run = ex.sample(NORMAL_MODEL, steps=7)
    shown = np.array(extract_image(run._repr_html_()).resize((8, 8), Image.Resampling.NEAREST))
    assert np.array_equal(shown, quantize_pixels(run.result[0]).permute(1, 2, 0))
    assert "<td>7</td>" in run._repr_html_()
    assert repr(run) == "Run(result=<float32 (1, 3, 8, 8)>, calls=7)"


@pytest.mark.parametrize("shape", [(1,), (2,), (5,), (4, 2, 2), (1, 3, 700)])
def test_run_summary_renders_any_shape_and_infinite_values(shape):
    model = ex.wrap(lambda x, t: x, "x0", shape)
    for rule in ("ddim", lambda step: step.now.x / 0):
        assert extract_image(ex.sample(model, rule, steps=1, n=3)._repr_html_()).width > 100


def test_bound_summary_shows_total():
    bound = ex.elbo(MOONS, MOONS.draw(5, seed=0), calls=4)
    assert extract_image(bound._repr_html_()).getbbox()
    for shown in (bound._repr_html_(), repr(bound)):
        assert f"{bound.total.mean():.4f} bits/dim" in shown
