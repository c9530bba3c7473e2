"""The samplers' agreement with each other on a trained network, and the limit on a batch."""

from itertools import combinations

import pytest
import torch

import explorer as ex
from explorer.core.samplers.grids import GRIDS
from explorer.core.samplers.metrics import compute_rmse_8bit, plan_converged_run
from explorer.core.samplers.registry import SAMPLERS


def test_deterministic_samplers_converge_to_one_image_from_a_photo(photo):
    x0 = ex.load_image(ex.example_file("cat"), 256)[None, :, 100:116, 100:116]
    x = ex.add_noise(x0, 200, photo.schedule, seed=0)
    names = [name for name, each in SAMPLERS.items() if not each.adds_noise and name != "dpm1"]
    results = [ex.sample(photo, name, x=x, t=200, calls=400).result for name in names]
    results.append(plan_converged_run(photo, x, 200).run().result)
    assert max(compute_rmse_8bit(*pair) for pair in combinations(results, 2)) < 0.15


@pytest.mark.parametrize("grid", GRIDS)
def test_a_fine_grid_takes_its_last_step_from_t_1_on_a_network(photo, grid):
    times = ex.trajectory(photo, x=torch.zeros(1, 3, 4, 4), t=200, steps=400, grid=grid).times
    assert (times[0], *times[-2:], len(times)) == pytest.approx((200, 1, 0, 401))
    assert times == sorted(set(times), reverse=True)


def test_ddim_with_eta_one_is_ddpm_given_its_grid_and_clipping(photo):
    options = {"steps": 5, "shape": (3, 8, 8)}
    actual = ex.sample(photo, "ddim", eta=1, grid="uniform", clip=True, **options).result
    torch.testing.assert_close(actual, ex.sample(photo, "ddpm", **options).result)


def test_an_oversized_batch_is_refused_before_its_noise_is_drawn(photo, monkeypatch):
    monkeypatch.delattr("explorer.core.samplers.sampling.NoiseStream")
    with pytest.raises(ex.InputError, match="n can be at most 19418"):
        ex.sample(photo, n=10**6, shape=(3, 96, 96))
