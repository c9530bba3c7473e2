import numpy as np
import pytest
import torch
from scipy import stats

import explorer as ex

MIXTURE = ex.GaussianMixture([[-1.0], [2.0]], 0.4, weights=[1, 3])


def compute_density(x, a=1.0, sigma=0.0):
    std = np.hypot(0.4 * a, sigma)
    return 0.25 * stats.norm.pdf(x, -a, std) + 0.75 * stats.norm.pdf(x, 2 * a, std)


@pytest.mark.parametrize("t", [5, 250.5, 900])
def test_prediction_equals_the_posterior_mean_by_quadrature(t):
    now, x0, x_t = (
        MIXTURE.schedule.at(t),
        np.linspace(-6, 7, 40_001),
        torch.tensor([[0.3]]).double(),
    )
    joint = compute_density(x0) * stats.norm.pdf(0.3, now.a * x0, now.sigma)
    assert float(MIXTURE.predict_x0(x_t, t)) == pytest.approx((joint * x0).sum() / joint.sum())
    assert float(MIXTURE.log_density(x_t, t).exp()) == pytest.approx(
        compute_density(0.3, now.a, now.sigma)
    )


def test_exact_samples_have_the_mixture_moments():
    x = MIXTURE.draw(50_000, seed=0)
    assert float(x.mean()) == pytest.approx(1.25, abs=0.02)
    assert float(x.var()) == pytest.approx(0.16 + 0.25 * 0.75 * 9, abs=0.04)


@pytest.mark.parametrize("bad", [([1.0, 2.0], 1), ([[1.0]], -1), ([[1.0]], 1, None, [1, 1])])
def test_invalid_mixture_raises_input_error(bad):
    with pytest.raises(ex.InputError):
        ex.GaussianMixture(*bad)


@pytest.mark.parametrize("name", ["linear", "ve"])
@pytest.mark.parametrize(("sampler", "steps"), [("sde", 200), ("dpm++2m", 40)])
def test_sde_and_ode_reproduce_weights_and_moments(name, sampler, steps):
    data = ex.shape("gaussians", ex.schedule(name))
    x = ex.sample(data, sampler, steps=steps, n=10_000).result.double()
    nearest = torch.cdist(x, data.means).argmin(1)
    assert (nearest.bincount() / len(x)).tolist() == pytest.approx(data.weights.tolist(), abs=0.02)
    torch.testing.assert_close(x.mean(0), data.mean, atol=0.05, rtol=0)
    torch.testing.assert_close(x.T.cov(), data.covariance, atol=0.07, rtol=0)
    assert float((x - data.means[nearest]).std()) == pytest.approx(0.2, rel=0.04)


def test_the_true_reverse_step_and_the_product_follow_bayes_rule():
    data, x_t = ex.shape("moons"), torch.tensor([[0.3, -0.4]], dtype=torch.float64)
    x, later, earlier = data.draw(50, seed=0).double(), data.schedule.at(300), data.schedule.at(120)
    decay = later.a / earlier.a
    step = torch.distributions.Normal(decay * x, (1 - decay**2) ** 0.5).log_prob(x_t).sum(1)
    expected = data.log_density(x, 120) + step - data.log_density(x_t, 300)
    torch.testing.assert_close(data.reverse_step(x_t, 300, 120).log_density(x), expected)
    r = torch.distributions.Normal(1.0, 0.5).log_prob(x[:, 0])
    ratio = data.times(ex.observation([1, 0], [0.5, torch.inf])).log_density(x) - data.log_density(
        x
    )
    assert (ratio - r).std() < 1e-9


def test_grid_density_equals_pointwise_density():
    data, across, down = (
        ex.shape("swiss_roll").noised(40),
        torch.linspace(-2, 2, 7),
        torch.linspace(2, -1, 5),
    )
    points = torch.cartesian_prod(down, across).flip(1)
    torch.testing.assert_close(
        data.compute_density_on_grid(across, down).flatten(), data.log_density(points).exp()
    )


def test_langevin_converges_to_the_stationary_std():
    data = ex.GaussianMixture([[2.0]], 0.5)
    target = data.noised(100)
    variance = float(target.variance)
    *_, x = ex.langevin(data, torch.zeros(20_000, 1), 100, step=0.2 * variance, steps=80)
    assert [float(x.mean()), float(x.var())] == pytest.approx(
        [float(target.mean), variance / (1 - 0.2 / 2)], rel=0.03
    )


def test_drawn_handles_empty_single_point_and_long_lines():
    with pytest.raises(ex.InputError, match="Nothing is drawn"):
        ex.drawn([[]])
    assert ex.drawn([[[1, 2]]]).means.tolist() == [[1, 2]]
    assert len(ex.drawn([[[-3, i / 50], [3, i / 50]] for i in range(100)]).means) <= 300


def test_arrays_of_any_memory_layout_are_accepted():
    means = np.array([[0.0, 1], [2, 3]])
    data = ex.GaussianMixture(means[::-1], np.array([0.1, 0.2]), weights=np.array([1, 3])[::-1])
    assert (data.mean.tolist(), data.variance.tolist()) == ([1.5, 2.5], pytest.approx([0.01, 0.04]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ex.GaussianMixture([[0], [1, 2]], 1), "means must"),
        (
            lambda: ex.GaussianMixture([[0], [1]], 1, weights=[-1, -3]),
            r"non-negative.*got \[-1, -3\]",
        ),
        (lambda: ex.GaussianMixture([[0]], "wide"), "std must"),
        (lambda: ex.GaussianMixture([[0]], 1, "cosine"), "must be a Schedule.*got str"),
        (lambda: ex.GaussianMixture([[0]], 0).log_density(torch.zeros(1, 1)), "no density"),
        (lambda: ex.shape("moons").draw(-1), "n must"),
        (lambda: ex.shape("moons").log_density(torch.zeros(1, 3)), "shape"),
        (lambda: ex.shape("moons").times(ex.observation([1], 1)), "each dimension"),
        (lambda: ex.shape("moons").reverse_step(torch.zeros(3), 9, 1), "shape"),
        (lambda: ex.log_likelihood_by_quadrature(ex.shape("moons"), 0), "shape"),
        (lambda: ex.train_points(torch.zeros(9, 3)), "Expected a GaussianMixture"),
    ],
)
def test_invalid_input_raises_input_error(call, message):
    with pytest.raises(ex.InputError, match=message):
        call()
