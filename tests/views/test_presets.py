"""Each preset's text makes a claim. These tests hold the views to those claims."""

from statistics import median

import pytest
import torch

from explorer.images import normalize_pixels
from explorer.scene.equations import render_html
from explorer.scene.stream import FRAME_BUDGET_BYTES
from explorer.views.catalogue import VIEWS
from explorer.views.reverse.guesses import measure_detail
from tests.views.metrics import compute_block_rmse, compute_rmse

PRESETS = [(name, preset) for name, view in VIEWS.items() for preset in view.presets]


@pytest.mark.parametrize(("name", "preset"), PRESETS)
def test_a_preset_selects_its_takeaway(run_view, name, preset):
    scene = run_view(name, preset, scene_only=True).scene
    assert scene.layers[0].html == render_html(f"{name}.preset.{preset}.takeaway")


def test_a_preset_takeaway_requires_its_schedule(run_view):
    assert run_view("integrator", "short", schedule="ve").scene.layers[0].html == render_html(
        "integrator.takeaway"
    )


def test_cosine_keeps_more_signal_and_ve_keeps_all(run_view):
    kept = [
        float(run_view("forward", preset)["a"][500]) for preset in (None, "cosine", "exploding")
    ]
    assert kept == pytest.approx([0.28, 0.70, 1], abs=0.005)


def test_the_walk_has_the_jumps_noise_at_every_key_frame(run_view):
    shown = run_view("forward", "walk", picture="cat")
    assert list(map(float, shown["walked_std"])) == pytest.approx(
        list(map(float, shown["sigma"])), abs=0.01
    )
    assert shown.bytes < 1.05 * FRAME_BUDGET_BYTES


def test_algorithm_two_adds_more_noise_than_it_removes_at_each_step(run_view):
    shown = run_view("reverse", "literal", picture="8x8")
    assert (shown["from_t"][0], shown["to_t"][0]) == (50, 49)
    assert "x_u" not in repr(shown.scene)
    assert float(shown["added"][0]) > 4 * float(shown["removed"][0])


def test_reverse_opens_where_it_succeeds(run_view):
    shown = run_view("reverse")
    assert shown["x_db"][-1] > shown["x_db"][0] + 9
    assert float(shown["agreement"][0]) > 0.95


def test_from_deep_noise_the_layout_comes_back_and_the_detail_is_made_up(run_view):
    shown = run_view("reverse", "deep")
    result, original = shown["x"][-1].float(), shown["x0"][0].float()
    assert compute_block_rmse(result, original) < 0.6 * compute_block_rmse(
        original.mean((1, 2), keepdim=True).expand_as(original), original
    )
    edges = torch.stack([result.diff().flatten(), original.diff().flatten()])
    assert torch.corrcoef(edges)[0, 1] < 0.3
    assert edges[0].std() > 0.5 * edges[1].std()


@pytest.mark.parametrize(("view", "preset"), [("reverse", "clothes"), ("compare", "paper")])
def test_runs_of_a_thousand_steps_are_on_clothes(run_view, view, preset):
    assert run_view(view, preset, scene_only=True).scene.models == ["fashion"]


def test_the_more_is_lost_the_more_the_samples_differ_and_their_mean_blurs(run_view):
    little, much = (run_view("guesses", preset, steps=10) for preset in ("little", "much"))
    distances = [compute_rmse(s["sample0_x"][-1], s["sample1_x"][-1]) for s in (little, much)]
    assert distances[0] < 10 < 2 * distances[0] < distances[1]
    assert much.get_last_number("mean_detail") < 0.6 * little.get_last_number("mean_detail")


def test_samples_are_sharper_than_the_mean_but_further_from_the_original(run_view):
    shown = run_view("guesses")
    for sample in ("sample0", "sample1", "sample2", "sample3"):
        assert shown.get_last_number(f"{sample}_detail") > shown.get_last_number("mean_detail")
        assert (
            shown.get_last_number(f"{sample}_db")
            < shown.get_last_number("average_db")
            <= shown.get_last_number("mean_db")
        )


def test_only_the_short_linear_schedule_leaves_signal(run_view):
    counts = [
        repr(run_view("schedules", p).scene).count("Leaves signal")
        for p in (None, "short", "rescaled")
    ]
    assert counts == [0, 1, 0]


def test_linear_spends_its_last_third_on_almost_pure_noise(run_view):
    shown = run_view("schedules", "cosine")
    assert shown["linear_alpha_bar"][667] < 0.02 < 0.2 < shown["cosine_alpha_bar"][667]


def test_ve_has_no_drift(run_view):
    drifts = run_view("schedules", "sde").scene.layers[1].cells[0].figure["data"]
    assert [any(curve["y"]) for curve in drifts] == [True, True, True, False]


def test_from_an_image_both_samplers_keep_the_layout_and_differ_in_detail(run_view):
    shown = run_view("compare", "picture")
    left, right = shown["left_x"][-1], shown["right_x"][-1]
    assert max(compute_block_rmse(side, shown["x0"][0]) for side in (left, right)) < 10
    assert compute_rmse(left, right) > 10


def test_the_papers_budgets_all_give_usable_samples(run_view):
    shown = run_view("race", "papers")
    assert [shown.get_last_number(f"lane{lane}_calls") for lane in (1, 2, 3)] == [1000, 50, 10]
    assert max(shown.get_last_number("lane2_error"), shown.get_last_number("lane3_error")) < 15
    sharp = measure_detail(normalize_pixels(shown["reference"][-1]))
    assert measure_detail(normalize_pixels(shown["lane1_x"][-1])) == pytest.approx(sharp, rel=0.3)


def measure_pair_distances(shown, column_count):
    """The distance between the two sides of Compare, for each sample of its two-row grid."""
    left, right = (
        [tile for row in shown[name][-1].chunk(2, -2) for tile in row.chunk(column_count, -1)]
        for name in ("left_x", "right_x")
    )
    return list(map(compute_rmse, left, right, strict=True))


@pytest.mark.parametrize(("model", "column_count"), [("fashion", 4), ("faces", 2)])
def test_ddim_keeps_most_samples_and_ddpm_does_not(run_view, model, column_count):
    ddim_distances, ddpm_distances = [], []
    for seed in range(3):
        ddim, ddpm = (
            run_view("compare", preset, model=model, seed=seed)
            for preset in ("ddim_keeps", "ddpm_changes")
        )
        ddim_distances += measure_pair_distances(ddim, column_count)
        ddpm_distances += measure_pair_distances(ddpm, column_count)
    assert 5 * median(ddim_distances) < median(ddpm_distances)


def test_ten_steps_lose_detail(run_view):
    few, many = (
        run_view("compare", "ten_steps"),
        run_view("compare", model="fashion", right_steps=200),
    )
    for side in ("left_x", "right_x"):
        assert measure_detail(normalize_pixels(few[side][-1])) < measure_detail(
            normalize_pixels(many[side][-1])
        )


def test_clipping_rescues_long_steps(run_view):
    shown = run_view("compare", "clipping")
    good = normalize_pixels(
        run_view("compare", model="fashion", left_steps=1, right_steps=100)["right_x"][-1]
    )
    unclipped, clipped = (normalize_pixels(shown[f"{side}_x"][-1]) for side in ("left", "right"))
    assert (unclipped - good).norm() > (clipped - good).norm()
    background = good < -0.95  # Where the damage shows: speckles on black.
    assert (unclipped[background] + 1).mean() > 2 * (clipped[background] + 1).mean()


def test_dpm_solver_one_and_ddim_coincide(run_view):
    shown = run_view("race", "twins", model="fashion")
    assert (shown["lane1_x"][-1].int() - shown["lane2_x"][-1]).abs().max() <= 1
    assert shown["lane1_error_text"] == shown["lane2_error_text"]


def test_the_race_names_and_marks_the_closest_lane(run_view):
    shown = run_view("race", model="fashion")
    assert min((2, 3, 4), key=lambda lane: shown.get_last_number(f"lane{lane}_error")) == 4
    assert [shown[f"lane{lane}_mark"][-1] for lane in (1, 2, 3, 4)] == ["", "", "", "★ "]
    assert shown["verdict"][-1].startswith("DPM++ 2M ends closest")
    assert "tie" in run_view("race", "twins", model="fashion")["verdict"][-1]


def test_the_lanes_own_budgets_count_only_while_they_show(run_view):
    shown = run_view("race", model="fashion", calls=3, calls2=7)
    assert shown.get_last_number("lane2_calls") == 3


def test_third_order_blows_up(run_view):
    shown = run_view("race", "blow_up")
    assert shown.get_last_number("lane3_error") > 255 > 5 * shown.get_last_number("lane1_error")


def test_euler_in_t_against_the_exponential_integrator(run_view):
    shown = run_view("race", "euler")
    assert shown.get_last_number("lane1_error") > shown.get_last_number("lane2_error")
    assert shown.get_last_number("lane3_error") > shown.get_last_number("lane4_error")


def test_slopes_are_the_orders_and_the_grid_and_clipping_matter(run_view):
    baseline = run_view("path_error")
    assert [baseline.get_last_number(f"series{i}_slope") for i in range(4)] == pytest.approx(
        [-1, -2, -3.3, -2], abs=0.35
    )
    for preset in ("uniform", "clipped"):
        assert run_view("path_error", preset, samplers=["dpm++2m"]).get_last_number(
            "series0_error"
        ) > 4 * baseline.get_last_number("series3_error")


def test_general_solvers_trail_the_exponential_ones(run_view):
    dpm1, dpm2, euler, heun, _ = map(
        run_view("path_error", "general").get_last_number, (f"series{i}_error" for i in range(5))
    )
    assert euler > dpm1
    assert heun > dpm2


def test_all_samplers_approach_the_distribution(run_view):
    shown = run_view("distributions", "same_grid")
    assert all(
        shown.get_last_number(f"series{i}_error") < min(0.025, shown[f"series{i}_error"][0] / 8)
        for i in range(4)
    )


def test_the_large_variance_widens_the_bumps(run_view):
    small, large = (
        run_view("distributions", preset, samplers=["ddpm"]) for preset in (None, "large")
    )
    widths = [x[x > 0.75].std() for x in (small["series0_samples"][3], large["series0_samples"][3])]
    assert widths[0] < 0.13
    assert abs(widths[1] - 0.15) < abs(widths[0] - 0.15)


def test_inversion_improves_with_steps_and_with_order(run_view):
    first, second = (
        run_view("inversion", "few", picture="cat"),
        run_view("inversion", "second_order", picture="cat"),
    )
    assert first["series0_error"] == sorted(first["series0_error"], reverse=True)
    assert second.get_last_number("series0_error") < first.get_last_number("series0_error") / 5
    assert second.get_last_number("series0_slope") < first.get_last_number("series0_slope") - 0.5


def test_order_pays_on_a_short_step_only(run_view):
    short, long = (run_view("integrator", p)["error"][4:] for p in ("short", "long"))
    assert short[0] > 5 * short[1] > 25 * short[2]
    assert min(long[1:]) > long[0]
