"""The public functions that the homework notebooks build on."""

import sys

import pytest
import torch

import explorer as ex
from explorer import progress
from explorer.core.schedule import SCHEDULES

DATA = ex.shape("moons")


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("t", [torch.tensor([0, 1, 500, 1000]), [0.5, 3, 999.5, 3]])
def test_per_sample_timesteps_match_separate_calls(name, t):
    data = DATA.under(ex.schedule(name))
    x0, eps = data.draw(4, seed=0), data.draw(4, seed=1)
    x_t = ex.add_noise(x0, t, data.schedule, noise=eps)
    schedule_points = [data.schedule.at(float(each)) for each in t]
    expected = [point.a * x0[i] + point.sigma * eps[i] for i, point in enumerate(schedule_points)]
    torch.testing.assert_close(x_t, torch.stack(expected))
    for method in (data.predict_x0, data.score):
        separate_results = [method(x[None], each) for x, each in zip(x_t, t, strict=True)]
        torch.testing.assert_close(method(x_t, t), torch.cat(separate_results))


@pytest.mark.parametrize("t", [[1, 2], [1, 2, -1], [1, 2, 1001], [1, 2, torch.nan], [[1, 2, 3]]])
def test_invalid_timesteps_raise_input_error(t):
    with pytest.raises(ex.InputError, match="one for each of the 3"):
        ex.add_noise(DATA.draw(3, seed=0), t, DATA.schedule)


@pytest.mark.parametrize("t", [0, 30, 700])
def test_score_equals_gradient_of_log_density(t):
    x = DATA.noised(t).draw(9, seed=0).double().requires_grad_()
    [gradient] = torch.autograd.grad(DATA.log_density(x, t).sum(), x)
    torch.testing.assert_close(DATA.score(x, t), gradient)
    if t:
        torch.testing.assert_close(DATA.predict_eps(x, t), -DATA.schedule.at(t).sigma * gradient)


@pytest.mark.parametrize("name", ["photo", "fashion", "faces", "mixture", "points"])
def test_prediction_gradient_matches_finite_differences(name):
    others = {"mixture": lambda: DATA, "points": lambda: ex.train_points(DATA, updates=3)}
    model = others[name]() if name in others else ex.load_model(name, "cpu", "float32")
    model = model.given("glasses") if name == "faces" else model
    x, t = ex.prior_noise(model, 1, 0).requires_grad_(), model.schedule.T // 3
    x0_hat, weights = model.predict_x0(x, t), ex.prior_noise(model, 1, 1)
    [gradient] = torch.autograd.grad((x0_hat * weights).sum(), x)
    delta, x = 0.01 * gradient / gradient.norm(), x.detach()
    difference = (model.predict_x0(x + delta, t) - model.predict_x0(x - delta, t)) * weights
    torch.testing.assert_close(difference.sum() / 0.02, gradient.norm(), rtol=0.02, atol=0)
    torch.testing.assert_close(x0_hat, model.predict_x0(x, t), atol=1e-3, rtol=0)


def take_ddim_step(step):
    return step.u.a * step.now.x0_hat + step.u.sigma * step.now.eps_hat


def take_heun_step(step):
    if step.u.sigma == 0:
        return take_ddim_step(step)
    eps = (step.now.eps_hat + step.predict(take_ddim_step(step), step.u).eps_hat) / 2
    return step.u.a * (step.now.x / step.t.a + (step.u.level - step.t.level) * eps)


def test_custom_rule_matches_builtin_ddim():
    options = {"steps": 9, "grid": "karras", "n": 5}
    actual, expected = (ex.sample(DATA, rule, **options) for rule in (take_ddim_step, "ddim"))
    torch.testing.assert_close((actual.result, actual.calls), (expected.result, expected.calls))


def test_custom_rule_respects_nfe_budget_and_reports_stochasticity():
    assert [ex.sample(DATA, rule, calls=10).calls for rule in (take_ddim_step, take_heun_step)] == [
        10,
        9,
    ]
    rules = (take_ddim_step, lambda step: step.z(), lambda step: torch.randn_like(step.now.x))
    noisy = [ex.trajectory(DATA, rule, calls=3).sampler.adds_noise for rule in rules]
    assert noisy == [False, True, True]


@pytest.mark.parametrize(
    ("rule", "message"), [(lambda x, t, u: x, "one argument"), (lambda step: None, r"\(1, 2\)")]
)
def test_invalid_rule_raises_input_error(rule, message):
    with pytest.raises(ex.InputError, match=message):
        ex.sample(DATA, rule)


def test_training_on_mixture_samples_equals_training_on_mixture():
    models = [ex.train_points(data, updates=5) for data in (DATA, DATA.draw(50_000, seed=0))]
    assert torch.equal(*(model.predict_x0(DATA.draw(4, seed=0), 9) for model in models))


def test_model_subclass_requires_only_denoise():
    class StandardNormalModel(ex.Model):
        schedule, sample_shape = ex.schedule(), (2,)

        def denoise(self, y, level):
            return y / (1 + level**2)

    runs = (ex.sample(model, n=4).result for model in (StandardNormalModel(), ex.shape("normal")))
    torch.testing.assert_close(*runs)


def test_progress_bar_requires_interactive_session_and_delay(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 1e6)
    ex.sample(DATA, steps=7)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    ex.sample(DATA, steps=7)
    assert "0/7" in capsys.readouterr().err
    monkeypatch.delitem(sys.modules, "ipykernel")
    ex.sample(DATA, steps=7)
    assert not capsys.readouterr().err
