"""Flow matching on the page."""

import pytest
import torch

import explorer as ex
from explorer.scene.equations import render_html
from explorer.views.playground.flow import STEPS
from explorer.views.quizzes import MISSTATEMENTS

QUIZZES = {quiz.name: quiz for quiz in MISSTATEMENTS}


def test_forward_cross_fades_and_prints_alpha_bar_and_snr(run_view):
    result = run_view("forward", "flow", picture="4x4")
    a, sigma = 1 - 300 / 1001, 300 / 1001
    assert [float(result[name][300]) for name in ("a", "sigma", "alpha_bar", "snr")] == (
        pytest.approx([a, sigma, a**2 / (a**2 + sigma**2), a**2 / sigma**2])
    )
    assert (result["snr_text"][0], result["snr_text"][300]) == ("∞", "5.46")


def test_schedules_prints_each_ones_numbers_and_where_signal_equals_noise(run_view):
    result = run_view("schedules", "flow")
    assert float(result["linear_beta"][1000]) == pytest.approx(0.02)
    assert result["linear_snr"][259] > 1 > result["linear_snr"][260]
    assert result["flow_snr"][500] > 1 > result["flow_snr"][501]


def test_a_released_link_keeps_its_four_schedules_and_its_takeaway(run_view):
    result = run_view("schedules", shown=["linear", "cosine", "sigmoid", "ve"], curves="sde")
    assert result.scene.layers[0].html == render_html("schedules.preset.sde.takeaway")
    assert "Flow matching" not in repr(result.scene)


def test_paths_bend_until_reflow_and_then_one_step_is_enough(run_view):
    result = run_view("flow", **QUIZZES["straight"].settings)
    one, many = 1 - len(STEPS), -1  # The last round of keyframes starts where the view opens.
    assert (result["steps"][one], result["steps"][many]) == (1, 32)
    floor = result["floor"][one]
    assert result["reflowed_distance"][one] < 2 * floor < result["exact_distance"][one] / 5
    assert result["exact_distance"][many] < 2 * floor
    assert result["reflowed_detour"][many] < 0.02 < 0.5 < result["exact_detour"][many]
    assert result.bytes < 1e6


def test_one_step_lands_on_the_mean_before_reflow_and_on_the_modes_after(run_view):
    result, data = run_view("flow", "islands", updates=200), ex.shape("gaussians")
    before, after = (result[f"{lane}_x"][1 - len(STEPS)] for lane in ("exact", "reflowed"))
    assert (before - data.mean).norm(dim=1).max() < 0.02
    assert torch.cdist(before, data.means.float()).min() > 5 * 0.2
    distances, modes = torch.cdist(after, data.means.float()).min(1)
    assert (distances < 3 * 0.2).float().mean() > 0.8
    assert (modes.bincount() / len(modes)).tolist() == pytest.approx(data.weights, abs=0.04)


def test_a_diffusion_network_gives_the_same_samples_with_flow_matching_steps(run_view):
    result = run_view("compare", **QUIZZES["same_model"].settings)
    assert (result["left_x"][-1].int() - result["right_x"][-1]).abs().max() <= 1
