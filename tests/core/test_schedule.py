import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.special import gammaln

import explorer as ex
from explorer.core.schedule import SCHEDULES

names = st.sampled_from(list(SCHEDULES))


def test_linear_alpha_bar_is_the_cumulative_product():
    alpha_bar = ex.schedule().alpha_bar
    assert alpha_bar.dtype == torch.float64
    expected = np.cumprod([1, *(1 - np.linspace(1e-4, 0.02, 1000))])
    np.testing.assert_allclose(alpha_bar, expected, rtol=1e-12)
    assert ex.schedule().levels[[1, -1]].tolist() == pytest.approx([0.0100, 157.4], rel=1e-3)


def test_linear_schedule_retains_signal_at_T_100():
    assert float(ex.schedule(T=100).alpha_bar[-1]) == pytest.approx(0.36, abs=0.005)


def test_cosine_follows_its_formula_and_caps_beta():
    cosine = ex.schedule("cosine")
    curve = np.cos((np.arange(1000) / 1000 + 0.008) / 1.008 * np.pi / 2) ** 2
    np.testing.assert_allclose(cosine.alpha_bar[:-1], curve / curve[0], rtol=1e-10)
    assert float(cosine.betas.max()) == pytest.approx(0.999)
    assert cosine.at(1000).level == pytest.approx(2e4, rel=0.05)


def test_sigmoid_is_symmetric_about_its_middle():
    alpha_bar = ex.schedule("sigmoid").alpha_bar[1:-1]
    np.testing.assert_allclose(alpha_bar + alpha_bar.flip(0), 1, rtol=1e-10)


def test_ve_has_unit_signal_and_geometric_sigma():
    moments = [ex.schedule("ve", 5, start=0.1, end=1000).at(t) for t in range(6)]
    assert [now.a for now in moments] == [1] * 6
    assert [now.sigma for now in moments] == pytest.approx([0, 0.1, 1, 10, 100, 1000])


@pytest.mark.parametrize("t", [2.5, 17.3, 500.5, 999.9])
def test_linear_matches_its_gamma_function_at_fractional_t(t):
    rise = (0.02 - 1e-4) / 999
    max_level = (1 - 1e-4) / rise + 1
    exact = t * math.log(rise) + gammaln(max_level) - gammaln(max_level - t)
    assert 2 * math.log(ex.schedule().at(t).a) == pytest.approx(exact, abs=1e-8)


@given(names, st.integers(1, 300))
def test_noise_level_increases_strictly_for_small_T(name, T):
    one = ex.schedule(name, T)
    times = np.union1d(np.linspace(0, T, 200).round(6), np.linspace(0, 1, 21).round(6))
    assert (np.diff([one.at(float(t)).level for t in times]) > 0).all()


@given(names, st.floats(0.01, 1000))
def test_time_of_inverts_the_level(name, t):
    one = ex.schedule(name)
    assert one.time_of(one.at(t).level) == pytest.approx(t, abs=1e-7)


@pytest.mark.parametrize("name", SCHEDULES)
def test_the_sde_has_the_schedules_marginals(name):
    one = ex.schedule(name)
    early, late = one.at(100), one.at(700)
    drift = quad(one.f, 100, 700, epsrel=1e-4)[0]
    added = quad(lambda t: (one.g(t) / one.at(t).a) ** 2, 100, 700, epsrel=1e-4)[0]
    assert math.exp(drift) == pytest.approx(late.a / early.a, rel=1e-4)
    assert added == pytest.approx(late.level**2 - early.level**2, rel=1e-4)


def test_tables_are_differentiable_in_beta():
    betas = torch.tensor([0.1, 0.2], requires_grad=True)
    ex.Schedule.from_betas(betas).alpha_bar[-1].backward()
    assert betas.grad.tolist() == pytest.approx([-0.8, -0.9])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "cubic"}, "linear, cosine"),
        ({"T": 0}, "T must be"),
        ({"T": 10.5}, "an integer"),
        ({"T": 10, "end": 0.02 * 1000 / 10}, "β end"),
        ({"start": math.nan}, "β start"),
        ({"end": 0.9}, "too small for float32"),
        ({"name": "ve", "start": 60}, "start < end"),
        ({"name": "cosine", "start": 0.1}, "offset"),
    ],
)
def test_invalid_schedule_raises_input_error(settings, message):
    with pytest.raises(ex.InputError, match=message):
        ex.schedule(**settings)


@given(st.integers(1, 10_000), st.floats(0, 1))
def test_flow_is_linear_at_fractional_t(T, fraction):
    flow, tau = ex.schedule("flow", T), fraction * T / (T + 1)
    now = flow.at(fraction * T)
    assert [now.a, now.sigma] == pytest.approx([1 - tau, tau], abs=1e-14)
    assert flow.f(now.t) * (T + 1) == pytest.approx(-1 / (1 - tau))
    assert flow.g(now.t) ** 2 * (T + 1) == pytest.approx(2 * tau / (1 - tau))
    assert [float(flow.levels[-1]), flow.prior_std] == pytest.approx([T, 1])


def test_flow_scale_applies_to_any_noise_levels():
    now = ex.Schedule(ex.schedule().log_alpha_bar, "flow").at(300)
    assert [now.a + now.sigma, now.level] == pytest.approx([1, ex.schedule().at(300).level])
