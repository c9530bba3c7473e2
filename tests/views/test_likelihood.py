"""The claims that the Likelihood tab makes, in its lines, presets and quizzes."""

import copy

import numpy as np
import pytest
import torch

import explorer as ex
from explorer.core.data_space import LatentSpace
from explorer.views.catalogue import VIEWS
from explorer.views.likelihood.lines import POSITION
from explorer.views.quizzes import GUIDED_PATH, MISSTATEMENTS
from explorer.views.view import Resources

CAT = ex.load_image(ex.example_file("cat"))
QUIZZES = {quiz.name: quiz for quiz in (*MISSTATEMENTS, *GUIDED_PATH)}


def get_line_values(result, track="value"):
    return dict(zip(POSITION, result[track], strict=True))


def get_gap(result):
    return float(get_line_values(result, "gap")["bound"])


@pytest.mark.parametrize("variance", ["small", "large"])
def test_equal_lines_agree_jensen_adds_a_gap_and_closed_forms_reduce_variance(run_view, variance):
    result = run_view("derivation", reverse_variance=variance)
    value, error = get_line_values(result), get_line_values(result, "error")
    for identical in (
        "bound markov bayes telescope",
        "closed marginal square posterior gaussians means noise",
    ):
        first, *others = identical.split()
        assert [value[name] for name in others] == pytest.approx(
            [value[first]] * len(others), abs=1e-6
        )
    for name, same in [("importance", "likelihood"), ("vae", "jensen"), ("closed", "telescope")]:
        assert abs(value[name] - value[same]) < 4 * (error[name] + error[same])
    assert abs(value["chain"] - result.get_last_number("exact")) < 4 * error["chain"]
    assert value["jensen"] > value["likelihood"] + 4 * error["jensen"]
    assert error["closed"] < 0.7 * error["separate"]


def test_jensens_gap_is_the_kl_between_the_two_plotted_curves(run_view):
    result = run_view("derivation")
    q, p, grid = (result[name][0].numpy() for name in ("q", "p", "grid"))
    assert np.trapezoid(p, grid) == pytest.approx(1, abs=1e-3)
    assert float(get_line_values(result, "gap")["jensen"]) == pytest.approx(
        np.trapezoid(q * np.log(q / p), grid), abs=4 * get_line_values(result, "error")["jensen"]
    )


def test_the_derivations_presets(run_view):
    default, long, small = (
        get_gap(run_view("derivation", preset)) for preset in (None, "long", "small")
    )
    assert 3 * long < min(default, small)
    unlikely = run_view("derivation", "unlikely")
    assert unlikely.get_last_number("exact") > 3 * float(unlikely["exact"][0])


def test_the_bound_of_the_default_image_and_of_a_smoother_one(run_view):
    default, smooth = run_view("bound", calls=16), run_view("bound", "rocket", calls=16)
    assert 0.4 < default.get_last_number("decoder") / default.get_last_number("total") < 0.65
    assert (
        default.get_last_number("total") < 8 * len(ex.png_bytes(CAT, smallest=True)) / CAT.numel()
    )
    maps = torch.stack(smooth["map"][3:8]).float()
    assert maps[..., :30, 60:110].mean() < 0.7 * maps[..., 60:140, 120:136].mean()
    assert sum(smooth["flat_bits"][3:8]) < 0.7 * sum(smooth["edge_bits"][3:8])
    assert default["terms"][-1][:50].sum() > 0.8 * default.get_last_number("steps")


def test_the_small_variance_costs_more_at_first_and_more_calls_change_little(run_view):
    default, small, many = (run_view("bound", p, picture="face") for p in (None, "small", "many"))
    assert small["terms"][-1][0] > default["terms"][-1][0]
    assert small["terms"][-1][-100:].sum() < default["terms"][-1][-100:].sum()
    assert many.get_last_number("total") == pytest.approx(
        default.get_last_number("total"), abs=0.05
    )


def test_the_plotted_curves_have_the_stated_kl_and_the_bin_its_mass(run_view):
    result, z = run_view("term", calls=8), np.linspace(-5, 5, 201)
    q, p = (result[name][2].numpy() for name in ("q", "p"))
    assert np.trapezoid(q * np.log2(q / p), z) == pytest.approx(result["bits"][2], rel=0.01)
    assert np.trapezoid(result["in_bin"][0], result["bin"][0]) == pytest.approx(
        2 ** -result["bits"][0], rel=0.01
    )


def test_with_the_small_variance_both_curves_have_one_width(run_view):
    result, z = run_view("term", "small", calls=8), np.linspace(-5, 5, 201)
    for curve in (result["q"][2].numpy(), result["p"][2].numpy()):
        mean = np.trapezoid(z * curve, z)
        assert np.trapezoid((z - mean) ** 2 * curve, z) == pytest.approx(1, abs=0.01)


def test_the_cosine_schedules_last_weights_are_large_but_its_weighted_errors_small(run_view):
    result = run_view("weights", "cosine", picture="face", calls=8)
    weights = result.scene.layers[2].cells[0].figure["data"][-1]["y"]
    assert weights[-1] > 1000 * weights[500]
    assert result["large_weighted_error"][-1][-1] < result["large_weighted_error"][-1][500]


def test_a_flat_pixel_costs_less_than_the_default_edge_pixel(run_view):
    flat, edge = (sum(run_view("term", preset)["bits"]) for preset in ("flat", None))
    assert flat < edge


def test_low_noise_dominates_the_bound_and_distortion_falls_with_rate(run_view):
    weights, rate = run_view("weights", picture="face"), run_view("rate", picture="face")
    assert (
        weights["large_cumulative_percent"][-1][40]
        > 80
        > 60
        > weights["simple_cumulative_percent"][-1][40]
    )
    assert (rate["rate_curve"][-1].diff() <= 0).all()
    assert rate["rate_curve"][-1][100] < 0.1 * rate["rate_curve"][-1][0]
    assert rate["distortion_curve"][-1][[0, 100, 500]].diff().min() > 0


def test_a_smoother_image_reaches_the_same_error_with_fewer_bits(run_view):
    default, smooth = (run_view("rate", preset, calls=10) for preset in (None, "rocket"))
    costs = [
        np.interp(10, s["distortion_curve"][-1][:500], s["rate_curve"][-1][:500])
        for s in (default, smooth)
    ]
    assert costs[1] < costs[0]


def test_the_misstatements_about_noise(run_view):
    def run_quiz(name):
        return run_view(QUIZZES[name].view, **QUIZZES[name].settings)

    assert run_quiz("amplitude")["add_text"][-1] == "0.1414"
    assert [float(v) for v in run_quiz("variance")["variance"][::1000]] == pytest.approx(
        [0.1, 1], abs=0.1
    )
    assert "0.364" in repr(run_quiz("prior").scene)
    halfway = [
        float(run_quiz("schedule")[f"{name}_alpha_bar"][500]) for name in ("linear", "cosine")
    ]
    assert halfway == pytest.approx([0.08, 0.5], abs=0.01)
    race = run_quiz("solvers")
    assert race.get_last_number("lane4_error") < min(
        race.get_last_number("lane2_error"), race.get_last_number("lane3_error")
    )


def test_the_cumulative_fractions_match_the_terms_of_the_bound(run_view):
    terms = run_view("bound", picture="face", calls=8)["terms"][-1]
    fractions = run_view("weights", picture="face", calls=8)["large_cumulative_percent"][-1]
    assert fractions == pytest.approx((100 * terms.cumsum(0) / terms.sum()).numpy(), abs=0.5)


@pytest.mark.parametrize("name", ["bound", "term", "weights", "rate"])
def test_a_latent_model_is_refused_by_name(fashion, name):
    model, view = copy.copy(fashion), VIEWS[name]
    model.data_space = LatentSpace((1, 28, 28), (1, 28, 28), torch.neg, torch.neg)
    resources = Resources(lambda _: torch.zeros(3, 9, 9, dtype=torch.uint8), lambda _: model)
    with pytest.raises(ex.InputError, match="my-model is a latent model"):
        next(view.stream_scene(view.parse_settings({"model": "my-model"}), resources))


def test_a_bound_has_no_total_before_its_last_call(run_view):
    result = run_view("bound", picture="face", calls=6)
    assert (len(result["terms"]), len(result["total"])) == (6, 1)


def test_an_axis_grows_to_fit_an_image_with_a_large_bound(run_view):
    result = run_view("bound", picture="9x9", calls=4)
    assert (
        10
        < result.get_last_number("total")
        < result.scene.layers[-1].cells[1].figure["layout"]["xaxis"]["range"][1]
    )
