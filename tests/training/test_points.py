import pytest
import torch

import explorer as ex


def compute_bound(model, x):
    return -ex.elbo(model, x, model.schedule.T, variance=model.variance).total.mean()


@pytest.mark.parametrize("name", ["linear", "ve", "flow"])
def test_a_learned_beta_is_no_worse_than_its_start_and_keeps_the_first(name):
    data = ex.shape("gaussians", ex.schedule(name))
    fixed, learned = (
        ex.train_points(data, objective, T=10, updates=200)
        for objective in ("bound", "bound_and_beta")
    )
    x = data.draw(4000, seed=9)
    expected = data.log_density(x).mean() / 2 / torch.log(torch.tensor(2))
    assert expected - 1 < compute_bound(fixed, x) < compute_bound(learned, x) < expected
    assert learned.schedule.betas[0] == fixed.schedule.betas[0]


def test_the_learned_variance_is_the_one_that_sampling_uses():
    data = ex.GaussianMixture([[0.0, 0.0]], 0.6)
    model = ex.train_points(data, "bound", T=4, updates=120)
    learned, small = (
        float(ex.sample(model, "ddpm", n=5000, variance=variance).result.std())
        for variance in ("learned", "small")
    )
    assert learned == pytest.approx(0.6, abs=0.03)
    assert small < 0.5


def test_training_does_not_advance_the_global_generator():
    before = torch.get_rng_state()
    ex.train_points(ex.shape("moons"), updates=2)
    assert torch.equal(torch.get_rng_state(), before)
