import copy
import pickle
import subprocess
import sys
from unittest import mock

import diffusers
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import explorer as ex
from explorer.models.inference import tuning
from explorer.models.inference.backends import EAGER_BACKEND, Backend, list_backends
from explorer.models.inference.convolutions import FastConv
from explorer.models.inference.devices import CPU
from explorer.models.inference.packing import PackedConv, can_pack
from explorer.models.inference.winograd import WinogradConv
from explorer.models.loaders.checkpoint import read_checkpoint
from explorer.paths import CHECKPOINTS
from tests.models.loaders.test_pipeline import save_tiny_pipeline

pytestmark = pytest.mark.skipif(not can_pack(), reason="needs oneDNN on x86")
small_integers = st.integers(1, 4)
image_sizes = st.integers(1, 19)
scales = st.sampled_from([1, 2])


def get_used_methods(model):
    convolutions = [m for m in model.network.fast.modules() if isinstance(m, FastConv)]
    return {type(method) for conv in convolutions for method in conv.methods.values()}


@given(
    small_integers,
    small_integers,
    small_integers,
    image_sizes,
    image_sizes,
    st.booleans(),
    st.sampled_from([1, 200, 2**16]),
    scales,
)
def test_winograd_matches_conv2d(
    batch_size, in_channels, out_channels, height, width, has_bias, band_size, scale
):
    generator = torch.manual_seed(0)
    x = torch.randn(batch_size, 3 * in_channels, height, width, generator=generator)
    weight = torch.randn(5 * out_channels, 3 * in_channels, 3, 3, generator=generator)
    bias = torch.randn(5 * out_channels, generator=generator) if has_bias else None
    expected = F.conv2d(F.interpolate(x, scale_factor=scale), weight, bias, padding=1)
    with mock.patch("explorer.models.inference.winograd.BAND_SIZE", band_size):
        actual = WinogradConv(weight, bias, scale)(x)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("size", "method"), [(3, PackedConv), (7, WinogradConv)])
def test_both_methods_include_the_upsampling(size, method):
    eager = torch.nn.Conv2d(128, 128, 3, padding=1).requires_grad_(False)
    fast, x = FastConv(eager), torch.randn(2, 128, size, size, generator=torch.manual_seed(0))
    torch.testing.assert_close(
        fast(x, 2), eager(F.interpolate(x, scale_factor=2)), atol=1e-4, rtol=0
    )
    assert [type(each) for each in fast.methods.values()] == [method]


def test_packed_weights_fit_each_batch_size_and_are_stored_once_per_layout():
    eager = torch.nn.Conv2d(256, 256, 3, padding=1).requires_grad_(False)
    fast = WinogradConv(eager.weight, eager.bias)
    for batch_size in (1, 2, 1, 8, 3, 4, 5):
        x = torch.randn(batch_size, 256, 8, 8)
        torch.testing.assert_close(fast(x), eager(x), atol=1e-3, rtol=0)
    assert len(fast.multiply.by_layout) < len(fast.multiply.by_shape) == 6


def test_a_used_model_can_be_copied_and_pickled(photo, coffee):
    prediction = photo.predict_x0(coffee, 100)
    for model_copy in (copy.deepcopy(photo), pickle.loads(pickle.dumps(photo))):
        assert torch.equal(model_copy.predict_x0(coffee, 100), prediction)


@pytest.mark.parametrize("shape", [(1, 3, 171, 256), (3, 3, 100, 99), (1, 3, 5, 700)])
def test_the_tuned_photo_network_matches_the_eager_one(photo, shape):
    y, eager = torch.randn(shape) / 2, read_checkpoint(CHECKPOINTS / "photo").denoiser
    expected = eager(y, torch.full((1, 1, 1, 1), 0.5)).detach()
    torch.testing.assert_close(photo.denoise(y, 0.5), expected, atol=1e-4, rtol=0)
    assert WinogradConv in get_used_methods(photo)


@pytest.mark.parametrize("use_onednn", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"attention_head_dim": None},
        {"attention_head_dim": None, "resnet_time_scale_shift": "scale_shift"},
        {"resnet_time_scale_shift": "scale_shift", "act_fn": "gelu"},
        {"downsample_type": "resnet", "upsample_type": "resnet", "mid_block_scale_factor": 2},
    ],
)
def test_a_tuned_network_is_the_same_function(tmp_path, monkeypatch, options, use_onednn):
    monkeypatch.setattr("explorer.models.inference.tuning.QUERIES_PER_CHUNK", 100)
    if not use_onednn:
        monkeypatch.setattr("explorer.models.inference.backends.can_pack", lambda: False)
    torch.manual_seed(0)
    unet = diffusers.UNet2DModel(
        sample_size=16,
        block_out_channels=(128, 32),
        layers_per_block=1,
        down_block_types=("AttnDownBlock2D", "DownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        **options,
    ).eval()
    scheduler = diffusers.DDPMScheduler(prediction_type="sample")
    diffusers.DDPMPipeline(unet, scheduler).save_pretrained(tmp_path)
    x, model = torch.randn(2, 3, 16, 16), ex.load_model(tmp_path, "cpu")
    expected = unet(x, 299).sample.detach()
    assert model.network.backend == Backend(CPU, tuned=True, packed=use_onednn)
    torch.testing.assert_close(model.predict_x0(x, 300), expected, atol=1e-4, rtol=0)
    assert get_used_methods(model) == ({WinogradConv, PackedConv} if use_onednn else set())
    model_copy = pickle.loads(pickle.dumps(model))
    assert torch.equal(model_copy.predict_x0(x, 900), model.predict_x0(x, 900))


def test_a_callers_autocast_changes_nothing(photo, coffee):
    with torch.autocast("cpu", torch.bfloat16):
        prediction = ex.load_model("photo", "cpu", "float32").predict_x0(coffee, 100)
    assert torch.equal(prediction, photo.predict_x0(coffee, 100))


def test_tuning_leaves_the_eager_network_unchanged(photo):
    trained = read_checkpoint(CHECKPOINTS / "photo").denoiser
    assert repr(photo.network.eager) == repr(trained) != repr(photo.network.fast)
    torch.testing.assert_close(
        photo.network.eager.state_dict(), trained.state_dict(), atol=0, rtol=0
    )


@pytest.mark.parametrize(
    ("device", "first"),
    [
        (
            "cuda:0",
            [
                "CUDA:0 + channels-last + bfloat16 + graphs",
                "CUDA:0 + channels-last + graphs",
                "CUDA:0",
            ],
        ),
        ("mps", ["MPS"]),
        ("cpu", []),
    ],
)
def test_backends_are_listed_from_fastest_to_eager(monkeypatch, device, first):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    on_cpu = ["CPU + channels-last + oneDNN", "CPU + channels-last", "CPU"]
    assert list(map(str, list_backends(torch.device(device), bfloat16=True))) == first + on_cpu
    assert not any(each.bfloat16 for each in list_backends(torch.device(device), bfloat16=False))


@pytest.fixture
def warning_log(monkeypatch, caplog):
    """Return the captured log, with no warning marked as already logged."""
    monkeypatch.setattr("explorer.models.inference.devices._logged_warnings", set())
    return caplog


def patch_operator(monkeypatch, change):
    """Pass each result of oneDNN's convolution through `change`."""
    operator = torch.ops.mkldnn._convolution_pointwise.default
    patched_operator = mock.Mock(default=lambda *args: change(operator(*args)))
    monkeypatch.setattr(torch.ops.mkldnn, "_convolution_pointwise", patched_operator)


@pytest.mark.parametrize(
    "change", [torch.zeros_like, lambda x: x * torch.nan, lambda x: x * 1.02, lambda x: x[:, 1:]]
)
def test_an_incorrect_operator_causes_a_fallback_and_one_warning(
    monkeypatch, warning_log, photo, change
):
    y = torch.randn(1, 3, 96, 96, generator=torch.manual_seed(0))
    expected = photo.denoise(y, 0.5)
    patch_operator(monkeypatch, change)
    for _ in range(2):
        model = ex.load_model("photo", "cpu")
        torch.testing.assert_close(model.denoise(y, 0.5), expected, atol=1e-4, rtol=0)
        assert model.network.backend == Backend(CPU, tuned=True)
    [message] = warning_log.messages
    assert "on CPU + channels-last + oneDNN" in message


def test_verification_at_load_covers_both_convolution_methods():
    assert get_used_methods(ex.load_model("photo", "cpu")) == {WinogradConv, PackedConv}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _: 1 / 0, "division by zero"),
        (torch.zeros_like, "incorrect convolution for input shape"),
    ],
)
def test_an_operator_may_fail_at_a_later_shape(
    monkeypatch, warning_log, photo, coffee, change, cause
):
    x = coffee.repeat(3, 1, 1, 1)
    expected, model = photo.predict_x0(x, 100), ex.load_model("photo", "cpu")
    patch_operator(monkeypatch, change)
    for _ in range(2):
        torch.testing.assert_close(model.predict_x0(x, 100), expected, atol=1e-4, rtol=0)
    [message] = warning_log.messages
    assert cause in message


@pytest.mark.parametrize("size", [0, 1e-30, 1e12, 1e30, 3e38])
def test_extreme_inputs_cause_no_fallback(warning_log, size):
    model = ex.load_model("photo", "cpu")
    model.denoise(size * torch.randn(2, 3, 40, 120, generator=torch.manual_seed(0)), 0.5)
    assert model.network.backend.packed
    assert not warning_log.messages


def test_invalid_input_and_out_of_memory_cause_no_fallback(monkeypatch, warning_log, coffee):
    model = ex.load_model("photo", "cpu")
    with pytest.raises(RuntimeError):
        model.denoise(coffee[:, :2], 0.5)
    patch_operator(monkeypatch, mock.Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        model.denoise(coffee, 0.5)
    assert model.network.backend.packed
    assert not warning_log.messages


def test_the_eager_network_runs_if_every_other_backend_fails(monkeypatch, warning_log, tmp_path):
    unet = save_tiny_pipeline(tmp_path, prediction_type="sample").unet
    monkeypatch.setattr(tuning.InPlaceBlock, "can_replace", lambda layer: layer.renamed)
    model, x = ex.load_model(tmp_path, "cpu"), torch.ones(1, 3, 8, 8)
    torch.testing.assert_close(model.predict_x0(x, 300), unet(x, 299).sample.detach())
    assert (model.network.backend, len(warning_log.messages)) == (EAGER_BACKEND, 1)


def test_a_torch_without_the_private_operators_still_starts():
    program = """
import torch
torch.ops.mkldnn = None
import explorer as ex
print(*(ex.sample(ex.load_model(name, "cpu"), steps=2).calls for name in ("photo", "fashion")))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr.count("It runs on CPU + channels-last instead")) == (
        "2 2\n",
        1,
    )
