import pytest
import torch

import explorer as ex
from explorer.core.guidance import Guided
from explorer.core.samplers.registry import SAMPLERS

NARROW, WIDE = (ex.GaussianMixture([[0.0]], variance**0.5) for variance in (1, 2))
X = torch.tensor([[0.9], [-1.7]], dtype=torch.float64)


@pytest.mark.parametrize("w", [0, 1, 2, 3])
def test_the_ode_and_ddpm_have_bradley_and_nakkirans_variances(w):
    model = ex.guided(NARROW, WIDE, w)
    gain = ex.sample(model, "dpm3", x=X, steps=50).result / X
    assert gain.square().flatten().tolist() == pytest.approx([2 ** (1 - w)] * 2, rel=2e-3)
    x = ex.sample(model, "ddpm", n=30_000).result
    assert float(x.var()) == pytest.approx((2 - 2 ** (2 - 2 * w)) / (2 * w - 1), rel=0.03)


def test_guidance_equals_classifier_guidance_by_bayes_rule():
    left, both = (ex.GaussianMixture(means, 0.5) for means in ([[-1.0]], [[-1.0], [1.0]]))
    dx = 1e-5

    def compute_tilted_log_density(x):
        log_p_left = left.log_density(x, 300) - both.log_density(x, 300)
        return both.log_density(x, 300) + 3 * log_p_left

    [step] = ex.trajectory(ex.guided(left, both, 3), x=X, t=300, steps=1)
    torch.testing.assert_close(
        step.now.score[:, 0],
        (compute_tilted_log_density(X + dx) - compute_tilted_log_density(X - dx)) / (2 * dx),
    )


@pytest.mark.parametrize(("w", "plain"), [(0, WIDE), (1, NARROW)])
def test_w_zero_and_one_equal_the_two_models_under_any_schedule(w, plain):
    cosine = ex.schedule("cosine")
    runs = [ex.sample(m.under(cosine), steps=9, n=3) for m in (ex.guided(NARROW, WIDE, w), plain)]
    assert torch.equal(runs[0].result, runs[1].result)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_nfe_includes_both_models_and_respects_the_budget(sampler):
    model = ex.guided(NARROW, WIDE, 2)
    plain, double = (ex.trajectory(m, sampler, steps=5) for m in (NARROW, model))
    assert [step.calls for step in double] == [2 * step.calls for step in plain]
    assert ex.sample(model, sampler, calls=25).calls == 2 * ex.sample(WIDE, sampler, calls=12).calls
    assert ex.sample(ex.guided(model, WIDE, 2), sampler, steps=1).calls == 3
    with pytest.raises(ex.InputError, match=r"calls must be an integer in \[2,"):
        ex.sample(model, sampler, calls=1)


def test_subclass_can_batch_both_predictions():
    class BatchedGuided(Guided):
        def both(self, y, level):
            return y, -y

    torch.testing.assert_close(BatchedGuided(NARROW, WIDE, 2).denoise(X, 1.0), 3 * X)


def test_networks_must_agree_on_a_shape(photo, fashion):
    assert ex.sample(ex.guided(fashion, fashion, 2), "ddpm", steps=2).result.abs().max() <= 1
    assert ex.guided(photo, photo, 2).any_size
    with pytest.raises(ex.InputError, match="shape"):
        ex.guided(photo, fashion, 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: ex.elbo(model, X),
        lambda model: ex.bound_term(model, X, 5),
        lambda model: ex.log_likelihood(model, X),
        lambda model: ex.log_likelihood_by_quadrature(model, 0.5),
    ],
)
def test_guided_model_has_no_bound_or_likelihood(call):
    with pytest.raises(ex.InputError, match="no bound and no likelihood"):
        call(ex.guided(NARROW, WIDE, 2))
