"""The claims that the Playground and Inpaint make, in their presets and quizzes."""

import numpy as np
import pytest
import torch

import explorer as ex
from explorer.views.playground.particles import STEPS
from explorer.views.playground.true_step import compute_kl_to_fit
from explorer.views.reverse.inpaint import SCRATCHES

FOUR = ex.shape("gaussians")


def compute_mode_fractions(x):
    nearest = torch.cdist(x.double(), FOUR.means).argmin(1)
    return (nearest.bincount(minlength=4) / len(x)).tolist()


def test_particles_recover_the_distribution_but_not_their_initial_positions(run_view):
    result = run_view("particles", "smooth", dropped_at=100, point_x=1.0, point_y=1.5)
    start, noisiest, end = (result["x"][i] for i in (0, STEPS, -1))
    assert float(noisiest.std()) == pytest.approx(1, abs=0.05)
    assert (
        ex.shape("moons").log_density(end).mean()
        > ex.shape("moons").log_density(start).mean() - 0.1
    )
    assert (end - start).norm(dim=1).mean() > 1
    assert (len(result["particle"][99]), result["particle"][100].tolist()) == (0, [[1.0, 1.5]])


def test_the_ve_std_grows_to_fifty_and_the_window_follows(run_view):
    result = run_view("particles", "exploding")
    assert float(result["x"][STEPS].std()) == pytest.approx(50, rel=0.05)
    assert result["window"][STEPS][2] == pytest.approx(50 * result["window"][0][2], rel=0.01)


def test_all_four_lanes_stay_near_the_exact_marginals(run_view):
    result = run_view("paths", "weights")
    for lane in ("vp_sde", "vp_ode", "ve_sde", "ve_ode"):
        assert compute_mode_fractions(result[f"{lane}_x"][-1]) == pytest.approx(
            FOUR.weights.tolist(), abs=0.04
        )
        assert np.mean(result[f"{lane}_distance"]) < 1.6 * np.mean(result["floor"])


def test_langevin_needs_overlapping_modes_and_small_steps(run_view):
    islands, bridges, coarse = (run_view("langevin", p) for p in ("islands", "bridges", "coarse"))
    assert max(compute_mode_fractions(islands["x"][-1])) < 0.4
    assert bridges["distance"][-1] < 0.08 < 0.3 < islands["distance"][-1]
    marginal, x = FOUR.noised(20), coarse["x"][-1].double()
    variance_ratio = (
        torch.cdist(x, marginal.means).min(1).values.square().mean() / marginal.variance.sum()
    )
    assert float(variance_ratio.sqrt()) == pytest.approx(2, abs=0.15)


def test_the_true_step_is_gaussian_only_if_short_or_if_the_data_is(run_view):
    modes, normal = (run_view("true_step", preset)["kl"] for preset in ("modes", "normal"))
    assert modes[0] < 1e-5 < 1 < modes[-1]
    assert max(normal) < 1e-6


def test_the_kl_by_quadrature_is_that_by_sampling():
    step = ex.shape("swiss_roll").reverse_step(torch.zeros(2), 400, 5)
    x = step.draw(20_000, seed=0).double()
    fit = torch.distributions.MultivariateNormal(step.mean, step.covariance)
    assert compute_kl_to_fit(step) == pytest.approx(
        float((step.log_density(x) - fit.log_prob(x)).mean()), abs=0.03
    )


def test_training_improves_the_score_and_the_bound(run_view):
    simple, bound = (run_view("learning", p, updates=200, chain_length=12) for p in (None, "bound"))
    assert simple["error"][-1] < 0.7 * simple["error"][0]
    assert bound["K"][-1] > simple["K"][-1] > simple["K"][0]


def test_a_learned_schedule_spends_more_steps_on_low_noise(run_view):
    result = run_view("learning", "beta", updates=200, chain_length=12)
    assert result["betas"][-1][1:4].sum() < 0.5 * result["betas"][0][1:4].sum()
    assert result["K"][-1] > result["fixed_K"][-1]


def test_the_weight_variance_vanishes_only_with_the_large_variance(run_view):
    point = {"shape": "gaussians", "point_x": -1.3, "point_y": 1.0}
    large, small = (run_view("trajectories", preset, **point) for preset in (None, "small"))
    assert (
        large["log_weight_std"][-1]
        < 0.15
        < 0.7
        < min(small["log_weight_std"][-1], large["log_weight_std"][0])
    )
    exact = float(FOUR.log_density(torch.tensor([[-1.3, 1.0]])))
    assert large["estimate"][-1] == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize(
    ("preset", "paper"), [("gaussian", [0.67, 0.33]), ("annealed", [0.6, 0.38])]
)
def test_the_papers_chain_is_biased_and_the_other_is_not(run_view, preset, paper):
    result = run_view("multiply", preset)
    for name, expected in (("paper", paper), ("corrected", [0.5, 0.5]), ("exact", [0.5, 0.5])):
        measured = [result.get_last_number(f"{name}_{moment}") for moment in ("mean", "variance")]
        assert measured == pytest.approx(expected, abs=0.035)


def test_a_known_coordinate_gets_the_wrong_mode_weights(run_view):
    result = run_view("multiply", "coordinate")
    exact, paper, corrected = (
        compute_mode_fractions(result[f"{name}_x"][-1])[2]
        for name in ("exact", "paper", "corrected")
    )
    assert abs(corrected - exact) < 0.02 < 0.1 < abs(paper - exact)
    assert (result["paper_x"][-1][:, 0] == 1.6).all()


def test_sixty_rows_end_as_heartbeats(run_view):
    assert run_view("bits", "many")["exact_count"][::100] == ["60/60", "0/60", "60/60"]


def test_a_large_hole_is_filled_far_worse_than_scratches(run_view):
    hole, scratches = (run_view("inpaint", preset, steps=4) for preset in ("hole", None))
    assert hole.get_last_number("db") < scratches.get_last_number("db") - 3


def test_resampling_beats_the_other_two_methods(run_view):
    default, *others = (
        run_view("inpaint", p, picture="face", mask=SCRATCHES.replace("w2", "w7"))
        for p in (None, "paper", "replace")
    )
    assert default.get_last_number("db") > max(other.get_last_number("db") for other in others) + 1
