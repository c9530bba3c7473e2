"""Flow matching and reflow on points."""

import pytest
import torch

import explorer as ex
from explorer.core.samplers.registry import SAMPLERS
from explorer.scene.planes import compute_distance_and_floor

DATA = ex.shape("gaussians", ex.schedule("flow"))


@pytest.fixture(scope="module")
def reflowed():
    return ex.train_points(ex.shape("gaussians"), "reflow", updates=1)


def test_flow_matching_learns_the_exact_velocity_and_has_a_bound():
    model, x0 = ex.train_points(ex.shape("gaussians"), "flow", updates=200), DATA.draw(2000, seed=9)
    assert model.schedule.scale == "flow"
    for t in (200, 500, 900):
        x_t = ex.add_noise(x0, t, model.schedule, seed=0)
        learned, exact = (x_t - one.predict_x0(x_t, t) for one in (model, DATA))
        assert (learned - exact).norm() < 0.2 * exact.norm()
    for sampler in ("euler", "ddpm"):
        x = ex.sample(model, sampler, steps=40, n=2000).result
        assert compute_distance_and_floor(x, DATA, 9)[0] < 0.1
    nats = 2 * torch.log(torch.tensor(2)) * ex.elbo(model, x0).total.mean()
    best_gaussian = torch.distributions.MultivariateNormal(DATA.mean, DATA.covariance)
    assert -DATA.log_density(x0).mean() < nats < best_gaussian.entropy()


def test_reflow_on_a_table_of_points_takes_one_step():
    model = ex.train_points(DATA.draw(4000, seed=0), "reflow", updates=150)
    x = ex.sample(model, "euler", steps=1, n=2000).result
    assert compute_distance_and_floor(x, DATA, 9)[0] < 0.15


@pytest.mark.parametrize("name", SAMPLERS)
def test_only_the_ode_samples_a_reflowed_model(reflowed, name):
    if SAMPLERS[name].adds_noise:
        with pytest.raises(ex.InputError, match=f"reflowed.*{SAMPLERS[name].label}"):
            ex.sample(reflowed, name, steps=3)
    else:
        assert ex.sample(reflowed, name, steps=3).result.isfinite().all()


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda m, x: ex.sample(m, "ddim", eta=0.5), "eta=0.5"),
        (lambda m, x: ex.sample(m.under(ex.schedule()), "ddpm"), "DDPM"),
        (lambda m, x: ex.sample(ex.guided(DATA, m, 2), "sde"), "SDE"),
        (lambda m, x: ex.perturbed(m, ex.observation([0.0, 0.0], 1)), "DDPM"),
        (lambda m, x: next(ex.langevin(m, x, 100, 0.01, 1)), "langevin"),
        (ex.elbo, "elbo"),
        (ex.log_likelihood, "log_likelihood"),
    ],
)
def test_all_that_needs_a_score_is_refused_by_name(reflowed, use, name):
    with pytest.raises(ex.InputError, match=f"reflowed.*{name}"):
        use(reflowed, DATA.draw(2, seed=0))


def test_a_flow_model_takes_a_length_or_another_schedule():
    assert ex.train_points(DATA, "flow", T=40, updates=1).schedule.at(40).level == pytest.approx(40)
    assert ex.train_points(DATA, "flow", schedule=ex.schedule(), updates=1).schedule.scale == "vp"
    with pytest.raises(ex.InputError, match="not both"):
        ex.train_points(DATA, "flow", T=40, schedule=ex.schedule())
    with pytest.raises(ex.InputError, match=r"simple.*flow, reflow"):
        ex.train_points(DATA, "rectified")


@pytest.mark.parametrize("objective", ["flow", "reflow"])
@pytest.mark.parametrize("data", [None, torch.zeros(5, 3), ex.GaussianMixture([[0.0]], 1)])
def test_what_is_not_points_in_the_plane_is_refused(objective, data):
    with pytest.raises(ex.InputError) as refusal:
        ex.train_points(data, objective)
    assert refusal.value.key == "not_points"
