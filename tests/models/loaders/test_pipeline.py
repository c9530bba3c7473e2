"""diffusers is the independent library here: its schedulers drive the same networks."""

import copy
import json
import os
import subprocess
import sys

import diffusers
import numpy as np
import pytest
import safetensors.torch
import torch

import explorer as ex
from explorer.models.inference.backends import EAGER_BACKEND, Backend
from explorer.models.loaders.hub import fetch_pipeline
from explorer.models.loaders.loading import PRECISIONS

TIMES = [1000, 750, 500, 250, 0]  # diffusers' "trailing" spacing, in our t.
LABELS = [t - 1 for t in TIMES[:-1]]


def save_tiny_pipeline(directory, safe=True, out_channels=3, **scheduler):
    torch.manual_seed(0)
    unet = diffusers.UNet2DModel(
        sample_size=8,
        out_channels=out_channels,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    pipeline = diffusers.DDPMPipeline(unet.eval(), diffusers.DDPMScheduler(**scheduler))
    pipeline.save_pretrained(directory, safe_serialization=safe)
    return pipeline


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(
    scope="module",
    params=[
        "cifar10",
        *(
            f"{prediction} {betas}"
            for prediction in ("v_prediction", "sample")
            for betas in ("squaredcos_cap_v2", "scaled_linear")
        ),
    ],
)
def case(request, tmp_path_factory):
    """Our model, the peer's pipeline, and noise for both."""
    if request.param == "cifar10":
        try:
            model = ex.load_model("cifar10", "cpu", "float32")
        except ex.InputError as error:
            if error.key not in ("offline", "hub_refused", "hub_silent", "hub_intercepted"):
                raise
            pytest.skip(str(error))
        directory = fetch_pipeline("google/ddpm-cifar10-32", may_change=False)
        parts = (
            part.from_pretrained(directory)
            for part in (diffusers.UNet2DModel, diffusers.DDPMScheduler)
        )
        peer = diffusers.DDPMPipeline(*parts)
    else:
        directory, (prediction, betas) = tmp_path_factory.mktemp("pipeline"), request.param.split()
        peer = save_tiny_pipeline(directory, prediction_type=prediction, beta_schedule=betas)
        model = ex.load_model(directory, "cpu", "float32")
    peer.unet.requires_grad_(False)
    return model, peer, torch.randn(1, *model.sample_shape, generator=torch.manual_seed(1))


def run_scheduler(peer, scheduler, x):
    for label in scheduler.timesteps:
        x = scheduler.step(peer.unet(x, label).sample, label, x).prev_sample
    return x


def assert_agrees(actual, expected):
    assert (actual - expected).abs().max() <= 1e-3 * max(1, expected.abs().max())


@pytest.mark.parametrize("clip", [False, True])
def test_ddim_agrees(case, clip):
    model, peer, x = case
    scheduler = diffusers.DDIMScheduler.from_config(
        peer.scheduler.config, clip_sample=clip, timestep_spacing="trailing"
    )
    scheduler.set_timesteps(4)
    expected = x
    for label in scheduler.timesteps:
        output = peer.unet(expected, label).sample
        expected = scheduler.step(
            output, label, expected, use_clipped_model_output=True
        ).prev_sample
    assert_agrees(ex.sample(model, "ddim", x=x, timesteps=TIMES, clip=clip).result, expected)


@pytest.mark.parametrize("t_start", [1000, 990])
def test_2m_agrees(case, t_start):
    model, peer, x = case
    scheduler = diffusers.DPMSolverMultistepScheduler.from_config(
        peer.scheduler.config, solver_type="midpoint", final_sigmas_type="zero"
    )
    scheduler.set_timesteps(timesteps=[t_start - 1, *LABELS[1:]])
    actual = ex.sample(model, "dpm++2m", x=x, timesteps=[t_start, *TIMES[1:]], clip=False).result
    assert_agrees(actual, run_scheduler(peer, scheduler, x))


@pytest.mark.parametrize("variance", ["small", "large"])
@pytest.mark.parametrize("t", [2, 600])
def test_ddpm_has_the_same_mean_and_variance(case, variance, t):
    model, peer, x = case
    scheduler = diffusers.DDPMScheduler.from_config(
        peer.scheduler.config, variance_type=f"fixed_{variance}"
    )
    expected_variance = scheduler._get_variance(t - 1)
    noise = torch.randn(x.shape, generator=torch.manual_seed(2))
    expected = scheduler.step(
        peer.unet(x, t - 1).sample, t - 1, x, torch.manual_seed(2)
    ).prev_sample
    [step] = ex.trajectory(model, "ddpm", x=x, timesteps=[t, t - 1], variance=variance)
    assert step.transition.variance == pytest.approx(float(expected_variance), rel=1e-3)
    mean = step.transition.mean(step.now.x0_hat, step.now.eps_hat)
    assert_agrees(mean, expected - expected_variance.sqrt() * noise)


def test_T_and_betas_are_honoured_and_times_stay_fractional(tmp_path):
    betas = np.linspace(0.01, 0.3, 40).tolist()
    peer = save_tiny_pipeline(
        tmp_path, num_train_timesteps=40, trained_betas=betas, prediction_type="sample"
    )
    model, x = ex.load_model(tmp_path, "cpu", "float32"), torch.ones(1, 3, 8, 8)
    np.testing.assert_allclose(model.schedule.betas, betas, rtol=1e-6)
    expected = peer.unet(x, torch.tensor([19.5])).sample.detach()
    torch.testing.assert_close(model.predict_x0(x, 20.5), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("file", "setting", "value"),
    [
        ("scheduler/scheduler_config.json", "variance_type", "learned_range"),
        ("scheduler/scheduler_config.json", "prediction_type", "flow"),
        ("scheduler/scheduler_config.json", "rescale_betas_zero_snr", True),
        ("scheduler/scheduler_config.json", "thresholding", True),
        ("scheduler/scheduler_config.json", "_class_name", "ScoreSdeVeScheduler"),
        ("unet/config.json", "num_class_embeds", 10),
        ("unet/config.json", "time_embedding_type", "fourier"),
        ("unet/config.json", "out_channels", 6),
        ("unet/config.json", "sample_size", None),
        ("unet/config.json", "sample_size", 9),
        ("unet/config.json", "sample_size", [8, 7]),
        ("unet/config.json", "_class_name", "UNet2DConditionModel"),
        ("model_index.json", "vqvae", ["diffusers", "VQModel"]),
    ],
)
def test_unsupported_setting_is_named_in_the_error(tmp_path, file, setting, value):
    save_tiny_pipeline(tmp_path)
    edit_json(tmp_path / file, **{setting: value})
    with pytest.raises(ex.InputError, match=setting):
        ex.load_model(tmp_path)


def test_missing_weights_are_refused_not_left_random(tmp_path):
    save_tiny_pipeline(tmp_path)
    path = tmp_path / "unet" / "diffusion_pytorch_model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    del weights["conv_out.bias"]
    safetensors.torch.save_file(weights, path)
    with pytest.raises(ex.InputError, match=r"conv_out\.bias"):
        ex.load_model(tmp_path)


def test_bin_weights_load_without_executing_code(tmp_path):
    marker = tmp_path / "ran"

    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    save_tiny_pipeline(tmp_path, safe=False)
    (tmp_path / "unet" / "custom.py").write_text(f"import os; os.mkdir({str(marker)!r})")
    edit_json(tmp_path / "model_index.json", unet=["custom", "Net"])
    assert ex.load_model(tmp_path).sample_shape == (3, 8, 8)
    torch.save({"x": DirectoryCreator()}, tmp_path / "unet" / "diffusion_pytorch_model.bin")
    with pytest.raises(ex.InputError, match="damaged"):
        ex.load_model(tmp_path)
    assert not marker.exists()


def test_offline_a_download_fails_clearly_and_bundled_models_work(tmp_path):
    program = """
import explorer as ex
try:
    ex.load_model("cifar10")
except ex.InputError as error:
    print(error.key, ex.sample(ex.load_model("fashion"), steps=2).calls)
"""
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", program], env=env).split() == [
        b"offline",
        b"2",
    ]


@pytest.mark.parametrize(
    "files",
    [["fp16.safetensors"], ["fp16.bin"], ["bin", "fp16.safetensors"], ["safetensors", "fp16.bin"]],
)
def test_variant_loads_in_float32_unless_full_weights_exist(tmp_path, files):
    full = save_tiny_pipeline(tmp_path, prediction_type="sample").unet
    halved = copy.deepcopy(full).half()
    (tmp_path / "unet" / "diffusion_pytorch_model.safetensors").unlink()
    for suffix in files:
        save = torch.save if suffix.endswith("bin") else safetensors.torch.save_file
        weights = (halved if "fp16" in suffix else full).state_dict()
        save(weights, tmp_path / "unet" / f"diffusion_pytorch_model.{suffix}")
    x, best = torch.ones(1, 3, 8, 8), halved.float() if "fp16" in files[0] else full
    prediction = ex.load_model(tmp_path, "cpu").predict_x0(x, 300)
    torch.testing.assert_close(prediction, best(x, 299).sample.detach(), atol=2e-5, rtol=0)


def test_weights_in_shards_load(tmp_path):
    unet = save_tiny_pipeline(tmp_path, prediction_type="sample").unet
    (tmp_path / "unet" / "diffusion_pytorch_model.safetensors").unlink()
    unet.save_pretrained(tmp_path / "unet", max_shard_size="50KB")
    x = torch.ones(1, 3, 8, 8)
    prediction = ex.load_model(tmp_path, "cpu").predict_x0(x, 300)
    torch.testing.assert_close(prediction, unet(x, 299).sample.detach(), atol=2e-5, rtol=0)


@pytest.mark.parametrize("variant", [None, "ema"])
@pytest.mark.parametrize("is_safetensors", [True, False])
def test_sharded_weights_take_precedence_over_fp16(tmp_path, variant, is_safetensors):
    unet = save_tiny_pipeline(tmp_path, prediction_type="sample").unet
    directory = tmp_path / "unet"
    (directory / "diffusion_pytorch_model.safetensors").unlink()
    copy.deepcopy(unet).half().save_pretrained(directory, variant="fp16")
    unet.save_pretrained(
        directory, max_shard_size="50KB", variant=variant, safe_serialization=is_safetensors
    )
    x = torch.ones(1, 3, 8, 8)
    actual = ex.load_model(tmp_path, "cpu").predict_x0(x, 300)
    torch.testing.assert_close(actual, unet(x, 299).sample.detach(), atol=2e-5, rtol=0)


def test_a_weight_missing_from_its_shard_is_refused(tmp_path):
    unet = save_tiny_pipeline(tmp_path).unet
    unet.save_pretrained(tmp_path / "unet", max_shard_size="50KB")
    for path in (tmp_path / "unet").glob("*-of-*"):
        weights = safetensors.torch.load(path.read_bytes())
        weights.pop("conv_out.bias", None)
        safetensors.torch.save_file(weights, path)
    with pytest.raises(ex.InputError, match=r"conv_out\.bias"):
        ex.load_model(tmp_path)


@pytest.mark.parametrize("variance_type", ["learned_range", "learned"])
def test_a_learned_variance_agrees_with_ddpm_scheduler(tmp_path, monkeypatch, variance_type):
    peer = save_tiny_pipeline(
        tmp_path, out_channels=6, variance_type=variance_type, prediction_type="v_prediction"
    )
    peer.unet.requires_grad_(False).conv_out.bias[3:] += 3 * (variance_type == "learned")
    peer.save_pretrained(tmp_path)
    wrapped = ex.wrap(peer.unet, "v", (3, 8, 8), data_range=(-1, 1))
    models = [ex.load_model(tmp_path, "cpu"), *[wrapped] * (variance_type == "learned_range")]
    x, noise = torch.randn(2, 2, 3, 8, 8, generator=torch.manual_seed(1))
    monkeypatch.setattr("explorer.core.samplers.step.Step.z", lambda _: noise)
    monkeypatch.setattr("diffusers.schedulers.scheduling_ddpm.randn_tensor", lambda *_, **__: noise)
    times = [1000, 999, 600, 20, 19, 1, 0]
    peer.scheduler.set_timesteps(timesteps=[t - 1 for t in times[:-1]])
    expected = run_scheduler(peer, peer.scheduler, x)
    for model in models:
        run = ex.sample(model, "ddpm", x=x, timesteps=times, variance="learned")
        assert_agrees(run.result, expected)
        assert ex.elbo(model, x.clamp(-1, 1), 3, variance="learned").total.isfinite().all()


@pytest.mark.parametrize("betas", ["linear", "scaled_linear", "squaredcos_cap_v2"])
def test_zero_terminal_snr_agrees_with_ddim_scheduler(tmp_path, betas):
    peer = save_tiny_pipeline(
        tmp_path, prediction_type="v_prediction", beta_schedule=betas, rescale_betas_zero_snr=True
    )
    peer.unet.requires_grad_(False)
    scheduler = diffusers.DDIMScheduler.from_config(
        peer.scheduler.config, clip_sample=False, timestep_spacing="trailing"
    )
    scheduler.set_timesteps(4)
    assert scheduler.alphas_cumprod[-1] == 0
    model = ex.load_model(tmp_path, "cpu")
    x = ex.prior_noise(model, 1, 0)
    assert_agrees(ex.sample(model, x=x, timesteps=TIMES).result, run_scheduler(peer, scheduler, x))


def test_a_cpu_computes_in_float32_even_if_it_has_bfloat16(tmp_path, monkeypatch):
    save_tiny_pipeline(tmp_path, prediction_type="v_prediction")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    x = torch.ones(2, 3, 8, 8)
    assert torch.equal(*(ex.load_model(tmp_path, "cpu", p).predict_x0(x, 300) for p in PRECISIONS))


@pytest.mark.parametrize(
    ("kind", "safe", "magnified"),
    [("epsilon", 20, 10), ("epsilon", 200, 260), ("sample", 900, 100)],
)
def test_bfloat16_is_accurate_and_disabled_where_error_is_magnified(
    tmp_path, monkeypatch, kind, safe, magnified
):
    """The CPU's autocast stands in for CUDA's."""
    save_tiny_pipeline(tmp_path, prediction_type=kind)
    monkeypatch.setattr(
        "explorer.models.inference.acceleration.list_backends",
        lambda device, bfloat16, _: [Backend(device, bfloat16=bfloat16), EAGER_BACKEND],
    )
    x = torch.randn(2, 3, 8, 8, generator=torch.manual_seed(0))
    models = [ex.load_model(tmp_path, "cpu", precision) for precision in PRECISIONS]
    assert torch.equal(*(model.predict_x0(x, magnified) for model in models))
    rounded, exact = (model.predict_x0(x, safe) for model in models)
    assert 0 < (rounded - exact).norm() < 0.02 * exact.norm()
