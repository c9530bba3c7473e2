import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import explorer as ex
from explorer.core.forward import compute_step_variance, sample_forward_noise
from explorer.core.noise import NoiseStream
from explorer.core.samplers.sampling import prior_noise
from explorer.core.schedule import SCHEDULES

X0 = torch.full((1, 20_000), 0.7)


@pytest.mark.parametrize("name", SCHEDULES)
def test_add_noise_and_markov_walk_agree_in_distribution_only(name):
    schedule = ex.schedule(name)
    now, jumped = schedule.at(300), ex.add_noise(X0, 300, schedule, seed=0)
    walked = next(itertools.islice(ex.markov_walk(X0, schedule, seed=0), 299, None))
    for x_t in (jumped, walked):
        assert stats.kstest(x_t[0], stats.norm(0.7 * now.a, now.sigma).cdf).pvalue > 0.001
    assert abs(stats.pearsonr(jumped[0], walked[0]).statistic) < 0.03


def test_add_noise_is_the_identity_at_t_zero():
    assert torch.equal(ex.add_noise(X0, 0, ex.schedule(), seed=0), X0)


def test_add_noise_draws_independent_standard_normal_noise_at_each_call():
    schedule = ex.schedule()
    moment = schedule.at(300)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        first, second = (ex.add_noise(X0, 300, schedule) for _ in range(2))
        torch.manual_seed(0)
        assert torch.equal(ex.add_noise(X0, 300, schedule), first)
    assert stats.kstest(first[0], stats.norm(0.7 * moment.a, moment.sigma).cdf).pvalue > 0.001
    assert abs(stats.pearsonr(first[0], second[0]).statistic) < 0.03


def test_seed_or_noise_determines_the_result_without_the_global_generator():
    schedule, noise, state = ex.schedule(), sample_forward_noise(X0, 0), torch.get_rng_state()
    expected = schedule.at(300).a * X0 + schedule.at(300).sigma * noise
    for arguments in ({"seed": 0}, {"noise": noise}):
        assert torch.equal(ex.add_noise(X0, 300, schedule, **arguments), expected)
    assert torch.equal(torch.get_rng_state(), state)


def test_noise_streams_are_independent_and_preserve_the_global_generator():
    before = torch.get_rng_state()
    prior = prior_noise(ex.GaussianMixture(X0, 1), 1, seed=0)
    assert abs(stats.pearsonr(prior[0], sample_forward_noise(X0, 0)[0]).statistic) < 0.03
    assert torch.equal(before, torch.get_rng_state())


@given(st.integers(1, 40), st.integers(1, 600), st.sampled_from([1, 2, 100, 784, 3000]))
def test_a_samples_noise_does_not_depend_on_the_batch(few, more, size):
    small, large = (NoiseStream(5, "test", (n, size)) for n in (few, few + more))
    for _ in range(2):
        assert torch.equal(small.sample_normal(), large.sample_normal()[:few])


@given(st.sampled_from(list(SCHEDULES)), st.integers(2, 999), st.floats(0.05, 0.95))
def test_the_posterior_is_bayes_rule(name, t, fraction):
    later, earlier = ex.schedule(name).at(t), ex.schedule(name).at(fraction * t)
    x0, x_t = 0.3, -1.1
    keep, beta = later.a / earlier.a, compute_step_variance(earlier, later)
    precision = keep**2 / beta + 1 / earlier.sigma**2
    mean = (keep * x_t / beta + earlier.a * x0 / earlier.sigma**2) / precision
    q = ex.posterior(later, earlier)
    assert q.variance == pytest.approx(1 / precision, rel=1e-8)
    assert q.mean(x0, (x_t - later.a * x0) / later.sigma) == pytest.approx(mean, abs=1e-8)


@given(st.integers(2, 1000))
def test_single_step_has_the_coefficients_of_algorithm_2(t):
    linear = ex.schedule()
    beta, q = float(linear.betas[t - 1]), ex.posterior(linear.at(t), linear.at(t - 1))
    assert q.scale == pytest.approx(1 / math.sqrt(1 - beta))
    assert q.removed == pytest.approx(beta / math.sqrt(1 - linear.alpha_bar[t]))


@given(st.floats(0, 100))
def test_every_eta_keeps_the_marginal_variance(eta):
    q = ex.posterior(ex.schedule().at(600), ex.schedule().at(200), eta)
    assert q.carried**2 + q.variance == pytest.approx(q.u.sigma**2)


TRAINING_DATA_SOURCES = {
    "add_noise": lambda **seed: ex.add_noise(X0, 100, ex.schedule(), **seed),
    "markov_walk": lambda **seed: next(ex.markov_walk(X0, ex.schedule(), **seed)),
    "draw": lambda **seed: ex.shape("gaussians").draw(50, **seed),
    "binomial": lambda **seed: next(ex.binomial.load().forward(50, **seed)),
}


@pytest.mark.parametrize("name", TRAINING_DATA_SOURCES)
def test_training_data_differs_between_calls_unless_seeded(name):
    sample_batch = TRAINING_DATA_SOURCES[name]
    torch.manual_seed(0)
    first, second = sample_batch(), sample_batch()
    assert not torch.equal(first, second)
    torch.manual_seed(0)
    assert torch.equal(sample_batch(), first)
    assert torch.equal(sample_batch(seed=0), sample_batch(seed=0))
