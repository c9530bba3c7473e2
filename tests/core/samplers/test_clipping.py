"""`cosine-epsilon` predicts ε under the cosine schedule, for discs of 8 px within ±0.8."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from gradio_client import Client

import explorer as ex
from explorer.core.samplers.metrics import compute_rmse_8bit, plan_converged_run
from explorer.core.samplers.registry import SAMPLERS
from explorer.core.schedule import SCHEDULES
from explorer.images import make_image_grid
from explorer.server.app import run_server
from explorer.server.services import Services

DIRECTORY = Path(__file__).parent / "cosine-epsilon"


@pytest.fixture(scope="module")
def model():
    return ex.load_model(DIRECTORY, "cpu")


@pytest.fixture(scope="module")
def discs():
    """Soft discs, over the data's range of centres and radii."""
    positions, pixels = torch.linspace(1.5, 5.5, 17), torch.arange(8.0)
    row, column, radius = torch.cartesian_prod(positions, positions, torch.linspace(1, 3, 9)).T
    offsets = (pixels - row[:, None])[:, :, None], (pixels - column[:, None])[:, None]
    return 0.8 * torch.tanh(1.5 * (radius[:, None, None] - torch.hypot(*offsets)))[:, None]


def compute_distance(x, discs):
    """The mean RMS distance to the nearest disc. Clipped noise lies near 1."""
    return float(torch.cdist(x.flatten(1), discs.flatten(1)).amin(1).mean() / 8)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_sampler_generates_discs_by_default(model, discs, sampler, schedule):
    """Under VE some solvers fail at 7 steps even on the exact model."""
    model = model.under(ex.schedule(schedule))
    exact = ex.GaussianMixture(discs.flatten(1), 0.05, model.schedule)
    one, few, many = (ex.sample(model, sampler, steps=steps, n=4).result for steps in (1, 7, 32))
    best = ex.sample(exact, sampler, steps=7, n=4).result
    assert torch.cat([one, few, many]).abs().max() <= 1
    assert compute_distance(few, discs) < 0.25 or (
        schedule == "ve" and compute_distance(best, discs) > 0.25
    )
    assert compute_distance(many, discs) < 0.12


def test_the_error_is_magnified_by_the_level_unless_it_is_clipped(model):
    x, max_level = ex.prior_noise(model, 4, 0), model.schedule.at(1000).level
    assert 0.02 < model.predict_x0(x, 1000, clip=False).std() / max_level < 0.1
    assert ex.sample(model, x=x, steps=7, clip=False).result.abs().max() > 100
    assert model.predict_x0(x, 1000).abs().max() <= 1


def test_needs_clip_is_measured_not_inferred_from_the_schedule(tmp_path):
    path = shutil.copytree(DIRECTORY, tmp_path / "copy") / "scheduler" / "scheduler_config.json"
    config = json.loads(path.read_text()) | {"beta_schedule": "linear"}
    for beta_end, needed in ((0.02, True), (0.008, False)):  # Maximum noise levels of 157 and 7.5.
        path.write_text(json.dumps(config | {"beta_end": beta_end}))
        assert ex.load_model(tmp_path / "copy", "cpu").needs_clip == needed


def test_default_clipping_applies_to_reference_inversion_inpainting_and_bound(model, discs):
    x0 = plan_converged_run(model, ex.prior_noise(model, 4, 0), 1000).run().result
    assert compute_distance(x0, discs) < 0.12
    code = ex.invert(model, x0).result
    assert float(code.std()) == pytest.approx(1, abs=0.2)
    assert compute_rmse_8bit(ex.sample(model, x=code).result, x0) < 12  # The DDIM paper has 12.2.
    assert compute_distance(ex.inpaint(model, x0, torch.arange(8).expand(8, 8) < 4), discs) < 0.12
    assert ex.elbo(model, x0).total.max() < 8
    assert ex.sample(ex.guided(model, model, 2), steps=7).result.abs().max() <= 1


def test_default_clipping_applies_in_the_http_api(model, discs, tmp_path):
    with run_server(Services("cpu", [str(DIRECTORY)])) as address:
        client = Client(address, verbose=False, download_files=tmp_path, analytics_enabled=False)
        path = client.predict(model=DIRECTORY.name, steps=16, n=4, api_name="/sample")
        client.close()
    x = ex.sample(model, steps=16, n=4).result
    assert compute_distance(x, discs) < 0.12
    assert Path(path).read_bytes() == ex.png_bytes(make_image_grid(x, columns=2))
