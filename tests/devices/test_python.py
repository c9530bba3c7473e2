"""The Python API and training on a GPU, against the CPU. `make gpu` runs this file."""

import shutil
from functools import partial

import pytest
import torch

import explorer as ex
from explorer.cli import main
from explorer.core.samplers.metrics import compute_rmse_8bit
from explorer.core.samplers.registry import SAMPLERS
from explorer.training.session import TrainingConfig, TrainingSession
from explorer.training.trainer import Budget

IMAGE = ex.load_image(ex.example_file("coffee"), 24)[None]
KNOWN_MASK = ex.mask_of_strokes([[(0, 0), (1, 1)]], IMAGE.shape, 0.1)
POINTS = ex.shape("gaussians")
MIXTURE = ex.GaussianMixture([[-1.0], [1.0]], 0.2, ex.schedule().through(range(200, 1001, 200)))


def add_test_noise(model, x):
    return ex.add_noise(x, 200, model.schedule, seed=0)


def sample_points_like(x):
    return POINTS.draw(8, seed=0).float().to(x.device)


# Each takes `photo` and a batch of images, and returns a batch on that batch's device.
BATCH_FUNCTIONS = {
    "predict_x0": lambda model, x: model.predict_x0(add_test_noise(model, x), 200),
    "under": lambda model, x: model.under(ex.schedule("cosine")).predict_x0(x, 0.5),
    "markov_walk": lambda model, x: next(iter(ex.markov_walk(x, model.schedule, 0))),
    "invert": lambda model, x: ex.invert(model, x, "ddim", steps=2).result,
    "langevin": lambda model, x: next(iter(ex.langevin(model, x, t=70, step=0.01, steps=1))),
    "inpaint": lambda model, x: ex.inpaint(model, x, KNOWN_MASK.to(x.device), steps=2),
    "inpaint as the paper": lambda model, x: ex.inpaint(
        model, x, KNOWN_MASK, method="paper", steps=2
    ),
    "fit_image": lambda model, x: ex.fit_image(x[0], (1, 8, 8)).to(x.device),
    "exact denoiser": lambda _, x: (
        ex.sample(POINTS, "sde", x=sample_points_like(x), steps=3).result
    ),
    "2-D network": lambda _, x: ex.train_points(POINTS, updates=2).predict_x0(
        sample_points_like(x), 9
    ),
    **{
        name: lambda model, x, name=name: ex.sample(model, name, x=x, t=200, steps=2).result
        for name in SAMPLERS
    },
}
# These return numbers or tensors on any device.
NUMERIC_FUNCTIONS = {
    "elbo": lambda model, x: ex.elbo(model, x, calls=3).total,
    "bound_term": lambda model, x: ex.bound_term(model, x, t=50).bits,
    "log_likelihood": lambda _, x: ex.log_likelihood(MIXTURE, x[:, 0, 0, :1], trajectories=4).log_p,
    "psnr": lambda model, x: ex.psnr(add_test_noise(model, x), x),
    "rmse_8bit": lambda model, x: compute_rmse_8bit(add_test_noise(model, x), x),
    "png_bytes": lambda _, x: list(ex.png_bytes(x[0])),
    "from pure noise": lambda model, _: ex.sample(model, steps=2, shape=(3, 8, 8)).result,
    "schedule": lambda _, x: ex.Schedule.from_betas(x.new_full((5,), 0.1)).alpha_bar,
    "mixture": lambda _, x: ex.GaussianMixture(sample_points_like(x), 0.1).draw(4, seed=0),
    "observation": lambda _, x: ex.observation(x.new_ones(2), x.new_ones(2)).variance,
}


@pytest.fixture(scope="module")
def photos(gpu):
    return ex.load_model("photo", gpu), ex.load_model("photo", "cpu")


def assert_close(actual, expected, tolerance):
    actual, expected = (torch.as_tensor(x).cpu().double() for x in (actual, expected))
    assert (actual - expected).norm() <= tolerance * expected.norm()


def test_the_gpu_is_the_default_and_passes_verification(gpu):
    assert ex.load_model("photo").device == gpu


@pytest.mark.parametrize("name", BATCH_FUNCTIONS | NUMERIC_FUNCTIONS)
def test_each_function_matches_the_cpu_for_inputs_on_either_device(gpu, photos, tolerance, name):
    function, (on_gpu, on_cpu) = (BATCH_FUNCTIONS | NUMERIC_FUNCTIONS)[name], photos
    expected = function(on_cpu, IMAGE)
    for model, x in ((on_gpu, IMAGE.to(gpu)), (on_gpu, IMAGE.double()), (on_cpu, IMAGE.to(gpu))):
        result = function(model, x)
        assert_close(result, expected, tolerance)
        if name in BATCH_FUNCTIONS:
            assert result.device == x.device


def test_float32_is_not_rounded_to_tf32(gpu):
    """TF32 keeps 10 mantissa bits, which would cause an error of about 1e-3."""
    models = [ex.load_model("fashion", device) for device in (gpu, "cpu")]
    x = ex.prior_noise(models[0], 4, seed=0)
    assert_close(*(model.predict_x0(x, 500) for model in models), 1e-4)
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_guided_faces_agree_with_the_cpu(gpu, tolerance):
    prompts, guidance = [["red hair"], ["glasses", "sad"]], [2, 3]
    models = [ex.load_model("faces", name).given_each(prompts, guidance) for name in (gpu, "cpu")]
    x = ex.prior_noise(models[1], 2, seed=0)
    for x_t in (x.to(gpu), x.double()):
        assert_close(models[0].predict_x0(x_t, 700), models[1].predict_x0(x, 700), tolerance)
    assert models[0].device == gpu


@pytest.mark.parametrize(("precision", "max_error"), [("float32", 1e-4), ("auto", 0.02)])
def test_a_diffusers_model_agrees_with_the_cpu(gpu, tmp_path, precision, max_error):
    pytest.importorskip("diffusers")  # The other tests also run on a host without it.
    from tests.models.loaders.test_pipeline import save_tiny_pipeline

    save_tiny_pipeline(tmp_path, prediction_type="v_prediction")
    models = ex.load_model(tmp_path, gpu, precision), ex.load_model(tmp_path, "cpu")
    x = ex.prior_noise(models[0], 2, seed=0)
    assert_close(*(model.predict_x0(x, 300) for model in models), max_error)
    assert models[0].device == gpu


@pytest.mark.parametrize("size", [None, 8])
def test_training_saving_and_resuming_agree_with_the_cpu(
    gpu, tolerance, tmp_path, monkeypatch, size
):
    monkeypatch.setattr("explorer.training.session.select_dtype", lambda _: torch.float32)
    (tmp_path / "data").mkdir()
    shutil.copy(ex.example_file("cat"), tmp_path / "data")
    config, gradients, losses = TrainingConfig(str(tmp_path / "data"), size), [], []
    for device in (str(gpu), "cpu"):
        create_session = partial(
            TrainingSession, tmp_path / device.replace(":", ""), config, 1, device=device
        )
        session = create_session()
        progress = list(session.trainer.run_steps(Budget(steps=1)))
        gradients.append(torch.cat([p.grad.flatten() for p in session.trainer.module.parameters()]))
        session.save_state()
        progress += create_session().trainer.run_steps(Budget(steps=3))
        losses.append([step.loss for step in progress])
    assert gradients[0].device.type == gpu.type
    assert_close(*gradients, tolerance)
    assert losses[0] == pytest.approx(losses[1], rel=tolerance)
    assert len(losses[0]) == 3


def test_the_command_trains_in_its_default_precision_and_the_cpu_opens_the_result(gpu, tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(ex.example_file("cat"), tmp_path / "data")
    out = tmp_path / "out"
    main(["train", str(tmp_path / "data"), "--out", str(out), "--steps", "2", "--batch-size", "1"])
    model = ex.load_model(out, "cpu")
    x_t = add_test_noise(model, IMAGE)
    assert ex.psnr(model.predict_x0(x_t, 200), IMAGE) > ex.psnr(x_t, IMAGE) + 3
