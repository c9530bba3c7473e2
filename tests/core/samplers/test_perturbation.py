import math

import pytest
import torch

import explorer as ex
from explorer.core.likelihood.chain import Chain
from explorer.core.samplers.inpainting import METHODS, plan_inpainting

T, N = 200, 60_000
STANDARD = ex.GaussianMixture([[0.0]], 1, ex.schedule().through(range(5, 1001, 5)))
R = ex.observation([1.0], 1)
SCRATCHES = [[(0.05, 0.3), (0.95, 0.5)], [(0.7, 0.05), (0.45, 0.95)], [(0.1, 0.9), (0.3, 0.6)]]


def compute_moments(x):
    return [float(x.mean()), float(x.var())]


@pytest.mark.parametrize(("annealed", "limit"), [(False, [0.666, 0.334]), (True, [0.596, 0.377])])
def test_perturbed_chain_matches_its_moment_recursion(annealed, limit):
    mean, variance = 0.0, 1.0
    for t, beta in reversed(list(enumerate(Chain(STANDARD.schedule).beta.tolist(), 1))):
        noise, power = beta * (t > 1), 1 - (t - 1) / T if annealed else 1
        kept = math.sqrt(1 - beta) / (1 + noise * power)
        mean = kept * mean + noise * power / (1 + noise * power)
        variance = kept**2 * variance + noise / (1 + noise * power)
    x = ex.perturbed(STANDARD, R, annealed, n=N, variance="large").run().result
    assert compute_moments(x) == pytest.approx([mean, variance], rel=0.02)
    assert [mean, variance] == pytest.approx(limit, abs=0.01)


def test_the_corrected_chain_samples_the_posterior():
    x = ex.corrected(STANDARD, STANDARD.times(R), n=N, variance="large").run().result
    assert compute_moments(x) == pytest.approx([0.5, 0.5], rel=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_inpainting_preserves_known_pixels_and_ignores_hidden_ones(photo, coffee, method):
    x, known = coffee[..., :21, :30], ex.mask_of_strokes(SCRATCHES, (21, 30), 0.1)
    filled, blind = (
        ex.inpaint(photo, given, known, method=method, steps=4, repeats=2)
        for given in (x, x.where(known, math.nan))
    )
    assert torch.equal(filled[..., known], x[..., known])
    assert torch.equal(filled, blind)


def test_inpainting_has_lower_error_than_mean_fill(photo, coffee):
    known = ex.mask_of_strokes(SCRATCHES, coffee.shape[2:], 0.025)
    hidden, mean = coffee[..., ~known], coffee[..., known].mean(2, keepdim=True)
    gain = ex.psnr(ex.inpaint(photo, coffee, known)[..., ~known], hidden) - ex.psnr(mean, hidden)
    assert gain > 8


def test_inpainting_accepts_empty_and_full_masks(photo, coffee):
    x, everything = coffee[..., :8, :8], torch.ones(8, 8, dtype=torch.bool)
    untouched = plan_inpainting(photo, x, everything).run()
    assert (torch.equal(untouched.result, x), untouched.calls) == (True, 0)
    generated = ex.inpaint(photo, x, ~everything, method="replace", steps=5)
    assert torch.equal(generated, ex.inpaint(photo, -x, ~everything, method="replace", steps=5))
    assert generated.abs().max() <= 1


@pytest.mark.parametrize("known", [None, torch.ones(8, 8), torch.ones(8, 9, dtype=torch.bool)])
def test_invalid_mask_raises_input_error(photo, coffee, known):
    with pytest.raises(ex.InputError, match="boolean tensor of the images' height and width"):
        ex.inpaint(photo, coffee[..., :8, :8], known)


def test_nfe_includes_the_calls_of_an_edit(photo, coffee):
    for length in ({"steps": 10}, {"calls": 21}):
        assert ex.corrected(STANDARD, STANDARD.times(R), **length).run().calls == 20
    plan = plan_inpainting(photo, coffee[..., :8, :8], torch.eye(8).bool(), steps=3, repeats=4)
    assert [step.calls for step in plan] == [1, 5, 9]  # The first step is too noisy to repeat.
