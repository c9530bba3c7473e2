"""The Triton layers against torch in float64, on CUDA or in Triton's interpreter on the CPU."""

import copy

import pytest
import torch
from torch.nn import functional as F

from explorer.models.inference.backends import Backend
from explorer.models.inference.devices import disable_tf32

# Batch size, input channels, output channels, height, width, kernel size, stride, padding.
CONV_CASES = [
    (1, 64, 64, 4, 4, 3, 1, 1),
    (2, 3, 70, 5, 7, 3, 1, 1),
    (3, 40, 3, 9, 9, 3, 2, 0),
    (1, 96, 32, 8, 8, 1, 1, 0),
]


def assert_relative_error_below(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert (actual.cpu().double() - expected).norm() < tolerance * expected.norm()


def create_unet():
    torch.manual_seed(0)
    return pytest.importorskip("diffusers").UNet2DModel(
        sample_size=4,
        block_out_channels=(16, 32),
        layers_per_block=1,
        norm_num_groups=2,
        attention_head_dim=None,
        downsample_padding=0,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
    )


def check_convolution(device):
    from explorer.models.inference.triton_kernels import convolve

    torch.manual_seed(0)
    for batch_size, in_channels, out_channels, height, width, size, *geometry in CONV_CASES:
        x = torch.randn(batch_size, in_channels, height, width)
        weight = torch.randn(out_channels, size, size, in_channels).permute(0, 3, 1, 2)
        bias, shift = torch.randn(out_channels), torch.randn(batch_size, 2 * out_channels)
        expected = F.conv2d(x.double(), weight.double(), bias.double(), *geometry)
        residual = torch.randn(expected.shape)
        arguments = (x.to(device), weight.to(device), bias.to(device), *geometry)
        assert_relative_error_below(convolve(*arguments), expected, 2e-6)
        actual = convolve(*arguments, shift.to(device)[:, out_channels:], residual.to(device))
        expected += shift[:, out_channels:, None, None] + residual
        assert_relative_error_below(actual, expected, 2e-6)


def check_group_norm(device):
    from explorer.models.inference.triton_kernels import normalize_groups

    torch.manual_seed(0)
    for shape, mean in [((2, 8, 3, 5), 0), ((1, 24, 20, 20), 100)]:
        norm, x = torch.nn.GroupNorm(2, shape[1]).requires_grad_(False), torch.randn(shape) + mean
        norm.weight.normal_(), norm.bias.normal_()
        expected = copy.deepcopy(norm).double()(x.double())
        for apply_silu in (False, True):
            actual = normalize_groups(x.to(device), norm.to(device), apply_silu)
            assert_relative_error_below(actual, F.silu(expected) if apply_silu else expected, 2e-6)


def check_unet(device):
    from explorer.models.inference.triton_layers import fuse_layers

    unet = create_unet().eval().requires_grad_(False)
    x, timesteps = torch.randn(2, 3, 4, 4), torch.tensor([3.0, 20.0])
    fused = Backend(device).build_network(unet).cpu()
    fuse_layers(fused)
    layer_names = {type(layer).__name__ for layer in fused.modules()}
    assert layer_names >= {"TritonBlock", "TritonAttention", "TritonConv", "ColumnSlice"}
    assert not layer_names & {"Conv2d", "ResnetBlock2D", "Attention"}
    with disable_tf32():
        actual = fused.to(device)(x.to(device), timesteps.to(device)).sample
    assert_relative_error_below(actual, unet(x, timesteps).sample.double(), 1e-5)


CHECKS = [check_convolution, check_group_norm, check_unet]
