import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.distributions import Normal as TorchNormal
from torch.distributions import kl_divergence

import explorer as ex
from explorer.core.likelihood.bound import select_probe_times
from explorer.core.likelihood.chain import Chain
from explorer.core.normal import Normal
from explorer.core.schedule import SCHEDULES
from explorer.views.toy import create_toy_mixture

LN2 = math.log(2)
positive, real = st.floats(1e-6, 100), st.floats(-5, 5)


def convert_to_float64(*values):
    return [torch.tensor(value, dtype=torch.float64) for value in values]


def create_coarse_schedule(T):
    """The linear schedule's process in T even steps."""
    return ex.schedule().through([1000 * i / T for i in range(1, T + 1)])


@given(real, positive, real, positive)
def test_closed_form_kl_equals_torch(mean, variance, other_mean, other_variance):
    a, b, c, d = convert_to_float64(mean, variance, other_mean, other_variance)
    expected = kl_divergence(TorchNormal(a, b.sqrt()), TorchNormal(c, d.sqrt()))
    assert float(Normal(a, b).kl(Normal(c, d))) == pytest.approx(
        float(expected), rel=1e-9, abs=1e-12
    )


@given(st.floats(-1.5, 1.5), st.floats(1e-6, 1))
def test_decoder_bin_masses_sum_to_one(mean, variance):
    values = torch.linspace(-1, 1, 256, dtype=torch.float64)
    log_mass = Normal(*convert_to_float64(mean, variance)).compute_log_bin_mass(values)
    assert log_mass.isfinite().all()
    assert float(log_mass.exp().sum()) == pytest.approx(1)
    edges = stats.norm.cdf(
        float(values[100]) + torch.tensor([-1, 1.0]).double() / 255, mean, variance**0.5
    )
    assert float(log_mass[100].exp()) == pytest.approx(edges[1] - edges[0], abs=1e-9)


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("t", [2, 300, 1000])
def test_chain_tables_equal_the_sampler_posterior(name, t):
    schedule, (x0, eps) = ex.schedule(name), convert_to_float64(0.3, -1.1)
    step, chain = ex.posterior(schedule.at(t), schedule.at(t - 1)), Chain(schedule)
    q = chain.compute_posterior(t, chain.compute_marginal(t, x0).draw(eps), x0)
    assert [float(q.mean), float(q.variance)] == pytest.approx(
        [float(step.mean(x0, eps)), step.variance]
    )


def test_eps_weight_equals_the_ddpm_paper_formula():
    schedule = ex.schedule()
    beta, alpha_bar = schedule.betas, schedule.alpha_bar[1:]
    expected = beta**2 / (2 * beta * (1 - beta) * (1 - alpha_bar))
    torch.testing.assert_close(Chain(schedule, "large").eps_weight, expected)


@pytest.mark.parametrize("name", SCHEDULES)
def test_eps_weight_formula_holds_for_every_scale(name):
    chain = Chain(ex.schedule(name), "small")
    expected = chain.beta**2 / (
        2 * chain.fixed_variance * (chain.signal_decay * chain.a * chain.level) ** 2
    )
    torch.testing.assert_close(chain.eps_weight, expected)


@given(st.sampled_from(list(SCHEDULES)), st.integers(1, 60), st.integers(1, 80))
def test_probe_times_are_nested_across_budgets(name, T, calls):
    chain = Chain(ex.schedule(name, T))
    assert sorted(select_probe_times(chain, T)) == list(range(1, T + 1))
    assert select_probe_times(chain, calls) == select_probe_times(chain, T)[:calls]


@pytest.mark.parametrize("variance", ["small", "large"])
def test_quadrature_gives_the_closed_form_on_gaussian_data(variance):
    model = ex.GaussianMixture([[0.0]], 0.5, create_coarse_schedule(20))
    chain, std = Chain(model.schedule, variance), 1.0
    for i in reversed(range(20)):
        gain = (
            chain.from_x_t[i] + chain.from_x0[i] * 0.25 / (0.25 + chain.level[i] ** 2) / chain.a[i]
        )
        std = float(gain**2 * std + chain.fixed_variance[i])
    assert ex.log_likelihood_by_quadrature(model, 0.7, variance) == pytest.approx(
        stats.norm.logpdf(0.7, 0, std**0.5), abs=1e-6
    )


@pytest.mark.parametrize("variance", ["small", "large"])
@pytest.mark.parametrize("x0", [-1.2, 0.0, 0.25])
def test_bound_exceeds_the_nll_and_equals_the_mean_log_weight(variance, x0):
    model = create_toy_mixture(create_coarse_schedule(50))
    nats = LN2 * ex.elbo(model, torch.full((4000, 1), x0), calls=50, variance=variance).total
    error = float(nats.std()) / 4000**0.5
    assert nats.mean() > -ex.log_likelihood_by_quadrature(model, x0, variance) + 3 * error
    log_weights = ex.log_likelihood(
        model, torch.tensor([[x0]]), 4000, variance=variance
    ).log_weights
    assert float(nats.mean()) == pytest.approx(-float(log_weights.mean()), abs=6 * error)


def test_flow_bound_equals_the_mean_log_weight():
    model, x0 = create_toy_mixture(ex.schedule("flow", 40)), torch.tensor([[0.25]])
    nats = LN2 * ex.elbo(model, x0.expand(4000, 1), calls=40).total
    evidence, error = ex.log_likelihood(model, x0, 4000), float(nats.std()) / 4000**0.5
    assert float(nats.mean()) == pytest.approx(-float(evidence.log_weights.mean()), abs=6 * error)
    exact = ex.log_likelihood_by_quadrature(model, 0.25)
    assert abs(evidence.log_p - exact) < 4 * evidence.error
    assert nats.mean() > -exact


def test_gap_to_the_entropy_decreases_with_T():
    gaps = []
    for T in (10, 30, 100, 300):
        model = create_toy_mixture(create_coarse_schedule(T))
        x0 = model.draw(10_000, seed=0)
        gaps.append(float((LN2 * ex.elbo(model, x0, calls=T).total + model.log_density(x0)).mean()))
    assert gaps == sorted(gaps, reverse=True)
    assert 0 < gaps[-1] < gaps[0] / 5


@pytest.mark.parametrize("x0", [-1.3, 0.2, 1.0])
def test_trajectories_estimate_the_likelihood(x0):
    model = create_toy_mixture(create_coarse_schedule(200))
    estimate = ex.log_likelihood(model, torch.tensor([[x0]]), 2000)
    assert (
        abs(estimate.log_p - ex.log_likelihood_by_quadrature(model, x0)) < 4 * estimate.error < 0.1
    )


def test_32_calls_give_the_full_sum(fashion):
    images = ex.sample(fashion, "dpm++2m", calls=10, n=3).result
    estimate, full = (ex.elbo(fashion, images, calls) for calls in (32, 1000))
    assert (estimate.calls, full.calls) == (32, 1000)
    assert abs((estimate.total - full.total).mean()) < 0.02
    assert torch.equal(estimate.decoder, full.decoder)
    torch.testing.assert_close(full.steps, full.measured_bits[:, 1:].sum(1))
    torch.testing.assert_close(full.rate[:, 0], full.prior + full.steps)


def test_interpolation_does_not_underestimate_noisy_errors():
    model = create_toy_mixture(create_coarse_schedule(300))
    estimate, full = (
        ex.elbo(model, model.draw(10_000, seed=0), calls).total.mean() for calls in (32, 300)
    )
    assert abs(estimate - full) < 0.03


@pytest.mark.parametrize("name", SCHEDULES)
def test_bound_is_finite_for_black_white_and_noise(photo, name):
    noise = torch.randn(3, 16, 16, generator=torch.manual_seed(0))
    images = torch.stack([-torch.ones(3, 16, 16), torch.ones(3, 16, 16), noise])
    black, white, noisy = ex.elbo(photo.under(ex.schedule(name)), images, calls=12).total.tolist()
    assert 0 < min(black, white) <= max(black, white) < 4 < 8 < noisy < math.inf


def test_bound_is_independent_of_the_batch(photo, coffee):
    pair = torch.cat([coffee, -coffee])[..., :24, :24]
    assert ex.elbo(photo, pair, 4).total[0] == pytest.approx(ex.elbo(photo, pair[:1], 4).total[0])


@pytest.mark.parametrize(
    ("scale", "settings", "message"),
    [
        (255, {}, "0..255"),
        (1, {"calls": 0}, "calls must be"),
        (1, {"variance": "huge"}, "Invalid variance"),
        (1, {"variance": "learned"}, "no learned variance"),
    ],
)
def test_invalid_input_raises_input_error(photo, coffee, scale, settings, message):
    with pytest.raises(ex.InputError, match=message):
        ex.elbo(photo, scale * coffee, **settings)
