import itertools
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import explorer as ex
from explorer.core.noise import NoiseStream
from explorer.core.samplers.grids import GRIDS, build_timesteps
from explorer.core.samplers.metrics import (
    compute_wasserstein,
    fit_log_log_slope,
    plan_converged_run,
)
from explorer.core.samplers.registry import SAMPLERS
from explorer.core.schedule import SCHEDULES

MIXTURE = ex.GaussianMixture([[-1.0, 0.5], [1.5, -0.5]], 0.3, weights=[0.3, 0.7])
GAUSSIAN = ex.GaussianMixture([[0.4, -0.2]], 0.5)
START = torch.tensor([[0.9, -1.3], [-0.4, 0.2]], dtype=torch.float64)
DETERMINISTIC = [name for name, sampler in SAMPLERS.items() if not sampler.adds_noise]


class Spy(ex.GaussianMixture):
    def __init__(self, schedule=None):
        super().__init__([[-3.0, 3.0]], 0.5, schedule)
        self.levels = []

    def denoise(self, y, level):
        self.levels.append(level)
        return super().denoise(y, level)


def compute_gaussian_flow(x, t, u, model=GAUSSIAN):
    """On Gaussian data the ODE keeps each point's distance from the mean, in deviations."""
    start, end = model.schedule.at(t), model.schedule.at(u)
    ratio = np.hypot(0.5 * end.a, end.sigma) / np.hypot(0.5 * start.a, start.sigma)
    return end.a * GAUSSIAN.means + ratio * (x - start.a * GAUSSIAN.means)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    ("sampler", "options"),
    [*((name, {}) for name in SAMPLERS), ("ddpm", {"variance": "large"}), ("ddim", {"eta": 0.6})],
)
def test_samples_match_mixture_weights_means_and_std(sampler, options, schedule):
    model = MIXTURE.under(ex.schedule(schedule))
    x = ex.sample(model, sampler, calls=300, n=2000, grid="karras", **options).result
    right = x[:, 0] > 0.25
    assert float(right.float().mean()) == pytest.approx(0.7, abs=0.04)
    for cluster, mean in zip((x[~right], x[right]), MIXTURE.means, strict=True):
        np.testing.assert_allclose(cluster.mean(0), mean, atol=0.05)
        np.testing.assert_allclose(cluster.std(0), 0.3, atol=0.035)


def compute_path_error(model, sampler, times, monkeypatch):
    result = ex.sample(model, sampler, x=START, timesteps=times).result
    return float((result - compute_gaussian_flow(START, times[0], times[-1], model)).norm())


def compute_distribution_error(model, sampler, times, monkeypatch):
    """On Gaussian data x_u is affine in x_t and in each z, so its moments need no sampling.

    Row 0 starts at the mean and gets no noise. Row 1 starts one deviation off, and each later
    row gets z = 1 at one draw.
    """
    start, end = model.noised(times[0]), model.noised(times[-1])
    rows = torch.eye(2 * len(times), dtype=torch.float64)[..., None].expand(-1, -1, 2)
    draws = iter(rows[2:])
    monkeypatch.setattr(NoiseStream, "sample_normal", lambda _: next(draws))
    x = start.means + start.variance.sqrt() * rows[1]
    x = ex.sample(model, sampler, x=x, timesteps=times).result
    return float((x[0] - end.means).norm() + ((x - x[0]).square().sum(0) - end.variance).norm())


@pytest.mark.parametrize("name", ["linear", "flow"])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_order_of_convergence(sampler, name, monkeypatch):
    error = compute_distribution_error if SAMPLERS[sampler].adds_noise else compute_path_error
    schedule, counts, errors = ex.schedule(name), (40, 80, 160), []
    if (sampler, name) == ("dpm++3m", "linear"):  # Its h³ term dominates up to about 500 steps.
        counts = (1280, 2560)
    for steps in counts:
        levels = np.geomspace(schedule.at(900).level, schedule.at(100).level, steps + 1)
        times = [schedule.time_of(level) for level in levels]
        errors.append(error(GAUSSIAN.under(schedule), sampler, times, monkeypatch))
    assert -fit_log_log_slope(counts, errors) == pytest.approx(SAMPLERS[sampler].order, abs=0.3)


def test_the_converged_solution_agrees_with_scipy():
    def compute_slope(level, y):
        return (y - MIXTURE.denoise(torch.from_numpy(y)[None], level)[0].numpy()) / level

    t_start = MIXTURE.schedule.at(1000)
    y = solve_ivp(
        compute_slope, (t_start.level, 1e-6), START[0].numpy() / t_start.a, rtol=1e-9, atol=1e-9
    ).y[:, -1]
    np.testing.assert_allclose(
        plan_converged_run(MIXTURE, START[:1], 1000).run().result[0], y, atol=1e-3
    )


@pytest.mark.parametrize(("sampler", "schedule"), list(itertools.product(SAMPLERS, SCHEDULES)))
@settings(max_examples=3)
@given(st.integers(4, 999))
def test_any_step_count_on_any_grid_gives_finite_samples(sampler, schedule, steps):
    for grid in GRIDS:
        model = GAUSSIAN.under(ex.schedule(schedule, 30))
        for count in (1, 2, 3, steps % 26 + 4, 30):
            assert ex.sample(model, sampler, steps=count, grid=grid, n=2).result.isfinite().all()


@settings(max_examples=60)
@given(*(st.sampled_from(list(t)) for t in (SAMPLERS, SCHEDULES, GRIDS)), st.integers(1, 1000))
def test_full_length_run_is_finite_and_counts_every_call(sampler, schedule, grid, steps):
    spy = Spy(ex.schedule(schedule))
    run = ex.sample(spy, sampler, steps=steps, grid=grid, n=2)
    assert run.result.isfinite().all()
    assert (
        steps <= run.calls == len(spy.levels) <= SAMPLERS[sampler].calls_per_step * (steps - 1) + 1
    )


@given(
    st.sampled_from(list(GRIDS)),
    st.sampled_from(list(SCHEDULES)),
    st.floats(0.01, 1000),
    st.integers(1, 200),
)
def test_grid_decreases_strictly_from_t_start_to_zero(grid, schedule, t_start, steps):
    times = build_timesteps(grid, ex.schedule(schedule), t_start, steps)
    assert (times[0], times[-1], len(times)) == (t_start, 0, steps + 1)
    assert (np.diff(times) < 0).all()


@given(st.sampled_from(list(SAMPLERS)), st.integers(1, 40))
def test_nfe_is_within_one_step_of_the_budget(sampler, calls):
    call_counts = ex.sample(GAUSSIAN, sampler, calls=calls).calls
    assert calls - SAMPLERS[sampler].calls_per_step < call_counts <= calls


def test_a_run_stops_after_any_number_of_steps():
    run = ex.trajectory(ex.shape("moons"), "ddpm", steps=4, n=3)
    for k, x in enumerate([run.start, *(step.x_u for step in run)]):
        assert torch.equal(run.run(k).result, x)
        assert run.run(k).calls == k
    with pytest.raises(ex.InputError):
        run.run(5)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_last_step_returns_x0_hat_in_one_call(sampler):
    run = ex.sample(MIXTURE, sampler, x=START, t=70.5, steps=1)
    assert run.calls == 1
    torch.testing.assert_close(run.result, MIXTURE.predict_x0(START, 70.5))


def test_a_skipping_step_takes_beta_from_both_ends_of_the_grid():
    step = next(
        iter(ex.trajectory(MIXTURE, "ddpm", x=START, timesteps=[700, 333], variance="large"))
    )
    alpha_bar = MIXTURE.schedule.alpha_bar
    assert step.transition.variance == pytest.approx(float(1 - alpha_bar[700] / alpha_bar[333]))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_ddim_is_dpm_solver_1_and_euler_in_the_level(schedule):
    model, times = MIXTURE.under(ex.schedule(schedule)), [1000, 811, 420.5, 33]
    moments = [model.schedule.at(t) for t in times]
    y = START / moments[0].a
    for start, end in itertools.pairwise(moments):
        y = y + (end.level - start.level) * (y - model.denoise(y, start.level)) / start.level
    for sampler in ("ddim", "dpm1"):
        result = ex.sample(model, sampler, x=START, timesteps=times).result
        torch.testing.assert_close(result, moments[-1].a * y)
    euler = ex.sample(model, "euler", x=START, timesteps=times).result
    assert torch.allclose(euler, result) == (schedule == "flow")


@given(st.sampled_from([None, *GRIDS]), st.integers(1, 40), st.integers(1, 1000))
def test_under_flow_eulers_step_is_ddims(grid, steps, T):
    model = MIXTURE.under(ex.schedule("flow", T))
    euler, ddim = (
        list(ex.trajectory(model, sampler, x=START, steps=steps, grid=grid))
        for sampler in ("euler", "ddim")
    )
    assert all(step.transition is None for step in euler[:-1])  # No step fell back to DDIM.
    torch.testing.assert_close(euler[-1].x_u, ddim[-1].x_u, atol=1e-10, rtol=0)


@pytest.mark.parametrize("sampler", ["euler", "heun", "rk4"])
def test_flow_solvers_in_t_keep_their_order_from_T(sampler):
    model, counts = GAUSSIAN.under(ex.schedule("flow")), (20, 40, 80)
    errors = [
        compute_path_error(model, sampler, np.linspace(1000, 300, n + 1), None) for n in counts
    ]
    assert -fit_log_log_slope(counts, errors) == pytest.approx(SAMPLERS[sampler].order, abs=0.3)


@pytest.mark.parametrize("sampler", DETERMINISTIC)
def test_flow_and_linear_map_equal_y_to_equal_samples(sampler):
    y, samples = 150 * START, []
    for name in ("linear", "flow"):
        model = MIXTURE.under(ex.schedule(name))
        t_start = model.schedule.get_point_at_level(150)
        run = ex.sample(model, sampler, x=t_start.a * y, t=t_start.t, steps=300, grid="quadratic")
        samples.append(run.result)
    torch.testing.assert_close(
        *samples, atol=0.01 if SAMPLERS[sampler].order == 1 else 1e-3, rtol=0
    )


def test_ddim_with_eta_one_is_ddpm():
    common = {"steps": 17, "n": 5, "grid": "uniform"}
    ddim, ddpm = ex.sample(MIXTURE, "ddim", eta=1, **common), ex.sample(MIXTURE, "ddpm", **common)
    assert torch.equal(ddim.result, ddpm.result)


def test_the_noise_estimate_is_recomputed_after_clipping():
    step = next(iter(ex.trajectory(Spy(), "ddim", x=START, timesteps=[800, 400], clip=True)))
    start, end, corner = step.now.moment, step.u, torch.tensor([-1.0, 1.0]).double()
    expected = end.a * corner + end.sigma * (START - start.a * corner) / start.sigma
    torch.testing.assert_close(step.x_u, expected)


def test_points_and_inversions_are_not_clipped(photo, coffee):
    assert ex.sample(Spy(), "ddpm", steps=20).result.abs().min() > 1.2
    assert not ex.trajectory(photo, "ddim", x=coffee, timesteps=[0, 100]).clip


@pytest.mark.parametrize("sampler", ["dpm2", "dpm3", "dpm++2m"])
def test_high_order_solvers_are_stable_at_the_end_of_the_cosine_schedule(sampler):
    model = MIXTURE.under(ex.schedule("cosine"))
    result = ex.sample(model, sampler, x=START, steps=12, grid="uniform").result
    assert (result - plan_converged_run(model, START, 1000).run().result).abs().max() < 0.25


@pytest.mark.parametrize("schedule", ["cosine", "sigmoid"])
@pytest.mark.parametrize("sampler", ["euler", "heun", "rk4", "sde"])
def test_solvers_in_t_are_stable_near_the_drift_pole(sampler, schedule):
    x = ex.sample(MIXTURE.under(ex.schedule(schedule)), sampler, calls=21, n=4000).result
    assert compute_wasserstein(x[:, 0], MIXTURE.draw(4000, seed=0)[:, 0]) < 0.15


def test_third_order_reports_its_points_at_thirds_of_the_step():
    step = next(iter(ex.trajectory(MIXTURE, "dpm3", x=START, timesteps=[800, 200])))
    thirds = np.linspace(step.now.moment.lam, step.u.lam, 4)[1:3]
    assert [probe.moment.lam for probe in step.probes] == pytest.approx(thirds)


@pytest.mark.parametrize("sampler", DETERMINISTIC)
def test_inversion_finds_the_exact_noise_and_reconstructs_x0(sampler):
    settings = {"steps": 400, "grid": "karras"}
    code = ex.invert(GAUSSIAN, START, sampler, **settings).result
    torch.testing.assert_close(code, compute_gaussian_flow(START, 0, 1000), atol=0.05, rtol=0)
    torch.testing.assert_close(
        ex.sample(GAUSSIAN, sampler, x=code, **settings).result, START, atol=0.04, rtol=0
    )


def test_a_sample_depends_on_its_seed_and_index_only():
    few, many = (ex.sample(MIXTURE, "ddpm", steps=30, n=n, seed=3).result for n in (2, 700))
    torch.testing.assert_close(few, many[:2])
    assert not torch.allclose(few, ex.sample(MIXTURE, "ddpm", steps=30, n=2, seed=4).result)


def test_run_retains_no_past_states():
    states = []
    for step in ex.trajectory(MIXTURE, "dpm++2m", steps=50):
        states.append(weakref.ref(step.x_u))
        assert sum(state() is not None for state in states) <= 4


@pytest.mark.parametrize(
    ("sampler", "options", "message"),
    [
        ("plms", {}, "ddpm, ddim"),
        ("ddim", {"steps": 0}, "steps must be"),
        ("ddim", {"steps": True}, "steps must be"),
        ("ddim", {"x": START, "t": 1001}, "t must be"),
        ("ddim", {"t": 200}, "x is required"),
        ("ddim", {"timesteps": [300, 0]}, "x is required"),
        ("ddim", {"seed": -1}, "seed must be"),
        ("ddim", {"eta": -1}, "eta must be"),
        ("ddpm", {"eta": 0.5}, "does not accept the option eta"),
        ("ddim", {"grid": "even"}, "uniform, quadratic"),
        ("ddim", {"clip": "off"}, "True or False"),
        ("ddim", {"timesteps": [500, 500, 0]}, r"strictly decreasing.*got \[500, 500, 0\]"),
        ("ddim", {"timesteps": [500, 0], "steps": 3}, "not both"),
        ("ddpm", {"x": START, "timesteps": [0, 500]}, "stochastic"),
        ("ddim", {"x": START * torch.inf}, "infinite"),
        ("ddim", {"x": torch.zeros(2, 3)}, "shape"),
    ],
)
def test_invalid_settings_raise_input_error(sampler, options, message):
    with pytest.raises(ex.InputError, match=message):
        ex.sample(MIXTURE, sampler, **options)
