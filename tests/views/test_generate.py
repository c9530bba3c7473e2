"""The claims that the Generate tab makes, and those of other views about faces."""

import json
import zlib
from statistics import fmean

import pytest
import torch

import explorer as ex
from explorer.images import normalize_pixels, quantize_pixels
from explorer.paths import CHECKPOINTS
from explorer.views.generate import draw, morph, prompts, redraw
from explorer.views.generate.guidance import load_measured_tradeoff
from explorer.views.reverse.guesses import measure_detail
from explorer.views.strokes import read_strokes
from tests.views.metrics import compute_block_rmse, compute_rmse

PINK_HAIR = torch.tensor([245, 151, 151]).view(3, 1, 1)
CHIN = (..., slice(58, 74), slice(36, 60))


def test_a_prompt_reuses_the_same_noise(run_view, faces):
    shown = run_view("draw", words=["sunglasses"])
    plain = ex.sample(faces, "dpm++2m", steps=20, n=8)
    assert torch.equal(shown["face3_x"][0], quantize_pixels(ex.prior_noise(faces, 8, 0)[3]))
    assert torch.equal(shown["face3_unconditional"][0], quantize_pixels(plain.result[3]))
    assert shown.get_last_number("calls") == 2 * plain.calls


def test_an_unseen_label_pair_is_combined(run_view):
    def sample_faces(*preset, **settings):
        shown = run_view("draw", *preset, **settings)
        return torch.stack([shown[f"face{i}_x"][-1] for i in range(draw.COUNT)])

    def measure_pink_fraction(pixels):
        return ((pixels - PINK_HAIR).abs().amax(1) < 45).float().mean((1, 2))

    both, beardless = sample_faces("unseen"), sample_faces(words=["pink hair", "no beard"])
    assert measure_pink_fraction(both[..., :32, 32:64]).median() > 0.15
    assert compute_rmse(both[CHIN], beardless[CHIN]) > 15


def test_early_predictions_are_blurs_that_resemble_each_other(run_view):
    shown = run_view("draw", "guess")
    early, last = (
        normalize_pixels(torch.stack([part[f"face{i}_x0_hat"][-1] for i in range(draw.COUNT)]))
        for part in (shown.truncate_at(draw.PRESETS["guess"]["position"]), shown)
    )
    assert measure_detail(early) < 0.75 * measure_detail(last)
    assert early.std(0).mean() < 0.75 * last.std(0).mean()


def test_large_guidance_exceeds_the_pixel_range(run_view):
    shown = run_view("guidance", "strong")
    words, none = (normalize_pixels(shown[name][10]) for name in ("conditional", "unconditional"))
    assert (none + 10 * (words - none)).abs().max() > 1.2


def test_guidance_draws_the_equation_and_misses_the_tilted_density(run_view):
    shown = run_view("guidance")
    words, none = (normalize_pixels(shown[name][2]) for name in ("conditional", "unconditional"))
    assert compute_rmse(quantize_pixels(words - none), shown["difference"][2]) < 1.5
    assert shown["std"][:2] == pytest.approx(shown["tilted_std"][:2], abs=0.05)
    assert shown["std"][-1] < 0.85 * shown["tilted_std"][-1]


def test_the_measured_tradeoff_is_that_of_the_bundled_weights():
    trade, weights = (
        load_measured_tradeoff(),
        (CHECKPOINTS / "faces" / "model.safetensors").read_bytes(),
    )
    assert trade["checksum"] == zlib.crc32(weights)
    assert trade["obedience"][2] > 2 * trade["obedience"][0]
    assert trade["variety"][2] < trade["variety"][0] == 1


def test_the_line_weakens_the_noise_and_pulls_faces_towards_the_average(faces):
    first, second = ex.prior_noise(faces, 16, 0).chunk(2)
    stds = {}
    for walk, strength in (("arc", 1), ("line", 0.71)):
        a, b = morph.compute_weights(walk, 0.5)
        x = a * first + b * second
        assert float(x.std()) == pytest.approx(strength, abs=0.01)
        stds[walk] = ex.sample(faces, "dpm++2m", x=x, steps=10).result.std(0).mean()
    assert stds["line"] < 0.9 * stds["arc"]


def test_a_walk_between_prompts_keeps_its_noise_and_changes_the_face(run_view):
    noise, *_, faces = torch.stack(run_view("morph", "words")["x"]).split(len(morph.FRACTIONS))
    assert (noise == noise[0]).all()
    assert compute_rmse(faces[0], faces[-1]) > 20


def test_redraw_changes_and_prompt_effect_grow_with_t(run_view):
    last = len(redraw.TIMES) - 1
    baseline, prompted = (run_view("redraw", p).truncate_at(last) for p in (None, "words"))
    assert baseline["rmse"][0] < 20 < 40 < baseline["rmse"][-1]
    changes = list(map(compute_rmse, baseline["result"], prompted["result"], strict=True))
    assert changes[redraw.PRESETS["words"]["position"]] > 3 * changes[redraw.TIMES.index(150)]


def test_labels_change_a_redrawing_far_less_at_every_low_t_over_eight_seeds(run_view, faces):
    preset = redraw.PRESETS["words"]
    x0 = normalize_pixels(run_view("redraw", scene_only=True)["x0"][0])[None]

    def measure_mean_change(t):
        x_t = torch.cat([ex.add_noise(x0, t, faces.schedule, seed=seed) for seed in range(8)])
        plain, prompted = (
            quantize_pixels(
                ex.sample(model, prompts.SAMPLER, x=x_t, t=t, steps=redraw.STEPS).result
            )
            for model in (faces, faces.given(*preset["words"]))
        )
        return fmean(map(compute_rmse, plain, prompted, strict=True))

    low_t_changes = [measure_mean_change(t) for t in redraw.TIMES if t <= 150]
    assert measure_mean_change(redraw.TIMES[preset["position"]]) > 3 * max(low_t_changes)


def test_a_redrawn_photo_keeps_only_its_rough_colours(run_view):
    shown = run_view("redraw", "photo").truncate_at(len(redraw.TIMES) - 1)
    given, kept, free = (
        shown["x0"][0],
        *(shown["result"][position] for position in (redraw.PRESETS["photo"]["position"], -1)),
    )
    assert compute_block_rmse(kept, given) < compute_block_rmse(free, given)
    assert compute_rmse(kept, given) > 20
    assert shown["rmse"][0] < shown["rmse"][redraw.TIMES.index(redraw.OPENING_T)] / 2


def test_a_stroke_keeps_its_own_width_and_colour():
    thin, wide = read_strokes("w2 1,2;w30 #c93305 3,4 5,6")
    assert (thin.width, wide.width, wide.colour) == (0.02, 0.3, "#c93305")


def test_from_pure_noise_the_prediction_starts_as_the_average_face(run_view):
    shown = run_view("reverse", "noise", steps=10)
    first, last = (shown["x0_hat"][i] for i in (0, -1))
    distances = [
        compute_rmse(image_grid[:, :96], image_grid[:, -96:]) for image_grid in (first, last)
    ]
    assert shown.scene.models == ["faces"]
    assert 3 * distances[0] < distances[1]


def test_inpainting_half_a_face_gives_distinct_samples(run_view):
    image_grid = run_view("inpaint", "face", repeats=2)["x0_hat"][-1]
    assert compute_rmse(image_grid[:, :96, :96], image_grid[:, :96, -96:]) > 10
    assert torch.equal(image_grid[:, 80:96, :96], image_grid[:, 80:96, -96:])


def test_samples_of_a_lost_face_are_sharper_than_their_mean_and_differ(run_view):
    shown = run_view("guesses", "face", steps=12)
    assert min(
        shown.get_last_number(f"sample{i}_detail") for i in range(4)
    ) > shown.get_last_number("mean_detail")
    assert compute_rmse(shown["sample0_x"][-1], shown["sample1_x"][-1]) > 20


@pytest.mark.parametrize(
    ("view", "beyond", "within"),
    [
        ("reverse", {"t": 1000}, {"t": 400}),
        ("reverse", {"source": "noise", "model": "photo"}, {"source": "noise"}),
        ("inpaint", {"mask": "w22 420,360 460,360"}, {}),
    ],
)
def test_faces_is_suggested_outside_the_domain_of_photo(run_view, view, beyond, within):
    scenes = (repr(run_view(view, run=False, **settings).scene) for settings in (beyond, within))
    assert ["Try the faces model" in scene for scene in scenes] == [True, False]


def test_the_prompt_control_offers_the_labels_of_the_model(run_view, faces):
    def get_options(model):
        scene = run_view("draw", model=model, words=["bun"], scene_only=True).scene
        return json.loads(scene.constants["control words"])["groups"], scene.code

    groups, code = get_options("faces")
    assert [[value for value, _ in group] for group in groups] == [*map(list, faces.words.values())]
    assert '.given("bun"' in code
    groups, code = get_options("fashion")
    assert groups == []
    assert ".given(" not in code


def test_labels_of_another_model_are_ignored_and_guidance_falls_back_to_its_first(run_view):
    assert '.given("bun", g' in run_view("draw", words=["fox", "bun"], scene_only=True).scene.code
    assert '["black hair"]' in run_view("guidance", words=["fox"], scene_only=True).scene.code


@pytest.mark.parametrize(("view", "settings"), [("guidance", {}), ("morph", {"between": "words"})])
def test_a_view_of_prompts_explains_an_unconditional_model(run_view, view, settings):
    assert "fashion accepts no prompt" in repr(run_view(view, model="fashion", **settings).scene)


@pytest.mark.parametrize("prompt", [["x" * 301], ["x"] * 101])
def test_an_oversized_prompt_is_refused(prompt):
    with pytest.raises(ex.InputError, match="at most 100 strings, each with at most 300"):
        draw.VIEW.parse_settings({"words": prompt})


def test_a_stroke_appears_in_its_colour_and_the_opening_frame_is_computed_first(run_view):
    shown = run_view("redraw", model="fashion", painting="w30 #ffffff 500,500")
    assert shown["x0"][0][0, 14, 14] == 255
    assert shown["t"][0] == redraw.OPENING_T
    coloured = run_view("redraw", painting="w30 #c93305 500,500", scene_only=True)
    assert coloured["x0"][0][:, 48, 48].tolist() == [0xC9, 0x33, 0x05]
