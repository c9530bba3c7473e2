"""The `data_range` of a wrapped network, and the decision to clip."""

import diffusers
import pytest
import torch

import explorer as ex
from explorer.models.adapter import ImageModelAdapter
from tests.core.samplers.test_clipping import DIRECTORY

SCHEDULE, SHAPE = ex.schedule(), (1, 8, 8)
UNIT_IMAGE = 2 * torch.eye(8)[None, None] - 1
STANDARDIZED = (torch.eye(8)[None, None] - 0.1307) / 0.3081


def wrap_exact(image, error=0.0, **options):
    """The exact ε for one image, times 1 − `error`."""

    def predict_eps(x_t, index):
        now = SCHEDULE.at(int(index[0]) + 1)
        return (1 - error) * (x_t - now.a * image) / now.sigma

    return ex.wrap(predict_eps, shape=SHAPE, **options)


@pytest.mark.parametrize("options", [{}, {"data_range": None}, {"data_range": (-0.5, 2.9)}])
@pytest.mark.parametrize("sampler", ["ddim", "ddpm", "sde"])
@pytest.mark.parametrize("steps", [1, 20])
def test_standardized_data_is_not_clipped(options, sampler, steps):
    actual = ex.sample(wrap_exact(STANDARDIZED, **options), sampler, steps=steps).result
    torch.testing.assert_close(actual, STANDARDIZED, atol=1e-3, rtol=0)


def test_a_declared_range_is_what_clip_clamps_to():
    for data_range, expected in (((0, 2), STANDARDIZED.clamp(0, 2)), (None, STANDARDIZED)):
        run = ex.sample(wrap_exact(STANDARDIZED, data_range=data_range), steps=2, clip=True)
        torch.testing.assert_close(run.result, expected, atol=1e-3, rtol=0)


def test_a_result_that_depends_on_an_omitted_range_is_refused():
    with pytest.raises(ex.InputError, match="data_range"):
        ex.sample(wrap_exact(STANDARDIZED, error=0.05))
    with pytest.raises(ex.InputError, match="data_range"):
        ex.elbo(wrap_exact(STANDARDIZED), STANDARDIZED)


def test_a_start_outside_the_assumed_range_is_not_clipped():
    """Samples from noise stay near 0, so only the start shows the range."""
    model = ex.wrap(lambda x, index: x if index[0] < 30 else 0 * x, "x0", SHAPE)
    x = ex.add_noise(STANDARDIZED, 10, SCHEDULE, seed=0)
    assert ex.trajectory(model, "ddpm").clip
    assert ex.sample(model, "ddpm", x=x, t=10).result.max() > 2.5


def test_networks_for_the_unit_range_stay_clipped():
    unet = diffusers.UNet2DModel.from_pretrained(DIRECTORY / "unet", low_cpu_mem_usage=False)
    trained = ex.wrap(unet, shape=SHAPE, schedule=ex.schedule("cosine"))
    inexact = [wrap_exact(UNIT_IMAGE, error) for error in (0, 0.05, 0.2, 0.5, 1)]
    for model in (trained, *inexact):
        assert ex.trajectory(model, "ddpm").clip
        assert ex.trajectory(model, "ddpm", x=ex.add_noise(UNIT_IMAGE, 99, SCHEDULE, 0), t=99).clip


def test_clipping_is_decided_for_each_run():
    gain = torch.zeros(())
    model = ex.wrap(lambda x, t: gain * x, shape=SHAPE, schedule=ex.schedule("cosine"))
    derived = [model, model.under(SCHEDULE), ex.guided(model, model, 2), ImageModelAdapter(model)]
    assert not any(each.needs_clip or ex.trajectory(each).clip for each in derived)
    gain.fill_(0.99)
    for each in derived:
        assert each.needs_clip
        assert ex.sample(each, steps=5).result.abs().max() <= 1


def test_the_bound_is_invariant_to_the_scale_of_the_data():
    """Data and noise levels that are both 4 times larger describe the same 8-bit model."""
    bounds = []
    for scale in (1, 4):
        schedule = ex.schedule("ve", 20, start=0.01 * scale, end=50 * scale)
        model = ex.wrap(lambda x, t: 0.9 * x, "x0", SHAPE, schedule, data_range=(-scale, scale))
        bounds.append(ex.elbo(model, 0.3 * scale * UNIT_IMAGE))
    torch.testing.assert_close(*(bound.total for bound in bounds))
    torch.testing.assert_close(*(bound.distortion for bound in bounds))


def test_the_views_and_a_notebook_display_the_declared_range():
    model = wrap_exact(2 * UNIT_IMAGE + 1, data_range=(-1, 3))
    actual = ex.sample(ImageModelAdapter(model), "ddpm", steps=5).result
    torch.testing.assert_close(actual, UNIT_IMAGE, atol=1e-3, rtol=0)
    runs = (
        ex.sample(wrap_exact(UNIT_IMAGE / 2)),
        ex.sample(wrap_exact(UNIT_IMAGE + 1, data_range=(-1, 3))),
    )
    assert len({run._repr_html_().split('"')[1] for run in runs}) == 1


@pytest.mark.parametrize("data_range", [(1, -1), 2, (0, float("inf")), "wide", (0, 1, 2)])
def test_an_invalid_range_is_refused(data_range):
    with pytest.raises(ex.InputError, match="data_range must be"):
        wrap_exact(UNIT_IMAGE, data_range=data_range)
