import contextlib
import json
import shutil
from functools import partial

import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch.nn.functional import avg_pool2d

import explorer as ex
from explorer.core.schedule import SCHEDULES
from explorer.models.inference import devices
from explorer.models.loaders.checkpoint import read_checkpoint
from explorer.models.loaders.loading import BUNDLED_MODELS
from explorer.paths import ASSETS, CHECKPOINTS


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_each_is_small_and_has_a_card(name):
    max_megabytes = {"animals": 30, "faces-latent": 12}.get(name, 10)
    assert (CHECKPOINTS / name / "model.safetensors").stat().st_size <= max_megabytes * 10**6
    assert "ddpm-explorer train" in (CHECKPOINTS / name / "README.md").read_text("utf-8")


def test_photo_has_lower_error_than_the_best_gaussian_blur(photo, coffee):
    x_t = ex.add_noise(coffee, 115, photo.schedule, seed=0)
    y = (x_t / photo.schedule.at(115).a).numpy()
    blurs = (torch.from_numpy(gaussian_filter(y, (0, 0, r, r))) for r in (0.6, 0.8, 1, 1.3, 1.6))
    best = max(ex.psnr(blur, coffee) for blur in blurs)
    assert ex.psnr(photo.predict_x0(x_t, 115), coffee) > best + 2


@pytest.mark.parametrize(("t", "tolerance"), [(300, 0.06), (600, 0.2)])
def test_photo_preserves_layout_and_colours_at_high_noise(photo, coffee, t, tolerance):
    result = ex.sample(
        photo, steps=10, x=ex.add_noise(coffee, t, photo.schedule, seed=0), t=t
    ).result
    assert avg_pool2d(result - coffee, 32).square().mean().sqrt() < tolerance


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (37, 5), (65, 33)])
def test_photo_takes_any_size(photo, shape):
    x0 = torch.full((1, 3, *shape), 0.4)
    prediction = photo.predict_x0(ex.add_noise(x0, 20, photo.schedule, seed=0), 20)
    assert prediction.shape == x0.shape
    assert (prediction - x0).abs().mean() < 0.1


@pytest.mark.parametrize("image_size", [65, 66, 69, 71])
def test_odd_and_even_sizes_are_denoised_equally_well(photo, image_size):
    x0 = ex.load_image(ASSETS / "examples" / "astronaut.png")[None, :, :96, 64:160]
    x_t, window = (
        ex.add_noise(x0, 57, photo.schedule, seed=0),
        (..., slice(image_size), slice(image_size)),
    )
    odd_size, full_result = photo.predict_x0(x_t[window], 57), photo.predict_x0(x_t, 57)[window]
    assert (
        ex.psnr(odd_size, x0[window]) > ex.psnr(full_result, x0[window]) - 0.3
    )  # It sees less context.


@pytest.mark.parametrize("name", SCHEDULES)
def test_network_receives_the_noise_level_under_another_schedule(photo, coffee, name):
    other, native = photo.under(ex.schedule(name)), photo.schedule.at(200)
    t = other.schedule.time_of(native.level)
    predictions = [
        m.predict_x0(ex.add_noise(coffee, u, m.schedule, seed=0), u)
        for m, u in ((photo, 200), (other, t))
    ]
    torch.testing.assert_close(*predictions, atol=1e-4, rtol=0)


def test_network_receives_only_trained_noise_levels(fashion):
    model, levels = fashion.under(ex.schedule("cosine")), []
    model._call_network = lambda y, level: levels.append(level) or fashion._call_network(y, level)
    result = ex.sample(model, timesteps=[1000, 999, 900, 700, 500, 200, 50, 1, 0.1, 0]).result
    assert (min(levels), max(levels)) == pytest.approx((0.0100, 157.4), rel=1e-3)
    assert result.abs().max() < 1.3


def test_fashion_generates_varied_garments_on_black(fashion):
    x = ex.sample(fashion, "ddpm", steps=50, n=32).result
    assert x.shape == (32, 1, 28, 28)
    assert x[:, :, [0, 0, -1, -1], [0, -1, 0, -1]].mean() < -0.95
    assert float(x.mean()) == pytest.approx(2 * 0.286 - 1, abs=0.12)  # The data set's mean grey.
    assert torch.pdist(x.flatten(1)).min() > 2


def test_one_level_for_the_batch_equals_one_for_each_image(photo, coffee):
    y, level = coffee.repeat(2, 1, 2, 2), torch.full((2, 1, 1, 1), 0.3)
    denoiser = read_checkpoint(CHECKPOINTS / "photo").denoiser
    torch.testing.assert_close(denoiser(y, level[:1]), denoiser(y, level))


def test_shape_error_states_the_expected_shape(photo, fashion, coffee):
    with pytest.raises(ex.InputError, match=r"\(N, 1, 28, 28\)"):
        fashion.predict_x0(coffee, 10)
    with pytest.raises(ex.InputError, match=r"image\[None\]"):
        photo.predict_x0(coffee[0], 10)


@pytest.mark.parametrize("name", ["photo", "fashion"])
def test_bundled_networks_use_float32_on_any_hardware(name, request, monkeypatch):
    exact = request.getfixturevalue(name)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    x, auto = ex.prior_noise(exact, 2, 0), ex.load_model(name, "cpu")
    for t in (1, 45, 150, 430, 1000):
        assert torch.equal(auto.predict_x0(x, t), exact.predict_x0(x, t))


@pytest.mark.parametrize(
    ("features", "dtype"), [({"avx2": True}, torch.float32), ({"amx_bf16": True}, torch.bfloat16)]
)
def test_bfloat16_is_chosen_only_with_its_instructions(monkeypatch, features, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert devices.select_dtype(torch.device("cpu")) == dtype


def test_unusable_nvidia_gpu_logs_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(devices, "_logged_warnings", set())
    monkeypatch.setattr(devices, "GPU_TYPES", ("cuda",))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(shutil, "which", {"nvidia-smi": "a path"}.get)
    assert (devices.select_device("cpu"), caplog.messages) == (devices.CPU, [])
    assert devices.select_device() == devices.select_device() == devices.CPU
    [message] = caplog.messages
    assert "cannot use CUDA" in message


def test_disable_tf32_applies_inside_the_block_and_restores_settings(request):
    convolutions, products = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, products, "fp32_precision", products.fp32_precision))
    products.fp32_precision = "tf32"
    with contextlib.suppress(KeyError), devices.disable_tf32():
        with devices.disable_tf32():
            pass
        assert convolutions.fp32_precision == products.fp32_precision == "ieee"
        raise KeyError
    assert convolutions.fp32_precision == products.fp32_precision == "tf32"


def test_out_of_memory_is_distinguished_from_other_errors():
    with pytest.raises(RuntimeError) as on_cpu:
        torch.empty(2**60, dtype=torch.uint8)
    on_mps = RuntimeError("MPS backend out of memory (MPS allocated: 9.02 GB)")
    full = (on_cpu.value, on_mps, torch.OutOfMemoryError(), MemoryError())
    assert all(map(devices.is_out_of_memory, full))
    assert not any(map(devices.is_out_of_memory, (RuntimeError("size"), KeyError("out of memory"))))


def test_invalid_name_device_or_checkpoint_raises_input_error(tmp_path):
    with pytest.raises(ex.InputError, match=", ".join(BUNDLED_MODELS)):
        ex.load_model("foto")
    with pytest.raises(ex.InputError, match="no model checkpoints/foto"):
        ex.load_model("checkpoints/foto")
    with pytest.raises(ex.InputError, match="available device, got cuda:99"):
        ex.load_model("photo", "cuda:99")
    with pytest.raises(ex.InputError, match="auto, float32"):
        ex.load_model("photo", precision="half")
    directory = shutil.copytree(CHECKPOINTS / "photo", tmp_path / "copy")
    (directory / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ex.InputError, match="damaged"):
        ex.load_model(directory)
    (directory / "config.json").write_text(json.dumps({"format": "ddpm-explorer", "version": 99}))
    with pytest.raises(ex.InputError, match="newer release"):
        ex.load_model(directory)
