# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Triton kernels for float32 convolution and group normalisation on channels-last images.

At batch size 1, cuDNN's float32 convolutions and torch's group normalisation occupy only a few of a
GPU's multiprocessors. These kernels divide the work more finely, and fuse the elementwise
operations around it. They use no atomic operations, so their results are reproducible.
"""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

CHANNEL_BLOCK = 32  # Input channels per matrix product.
OUTPUT_BLOCK = 64  # Output channels per program.
SMALL_PIXEL_BLOCK, LARGE_PIXEL_BLOCK = 16, 64
PROGRAMS_PER_MULTIPROCESSOR = 2
MAX_SPLIT_COUNT = 32
REDUCTION_BLOCK, REDUCTION_SPLIT_BLOCK = 256, 8
NORM_BLOCK = 4096
# Three TF32 products of the operands' high and low halves, which keep float32's accuracy.
DOT_PRECISION = "tf32x3"
CONV_OPTIONS = {"num_warps": 4, "num_stages": 3}

_GEOMETRY = ["pixel_count", "height", "width", "out_height", "out_width", "kernel_size"]


@triton.jit(do_not_specialize=[*_GEOMETRY, "stride", "padding", "chunks_per_split"])
def _convolve_partial(
    x_ptr, weight_ptr, partial_ptr, in_channels, out_channels,
    pixel_count, height, width, out_height, out_width, kernel_size, stride, padding,
    chunks_per_split,
    PIXEL_BLOCK: tl.constexpr, OUTPUT_BLOCK: tl.constexpr, CHANNEL_BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    """Implicit matrix product. Axis 2 of the grid splits the sum over taps and input channels."""
    pixels = tl.program_id(0) * PIXEL_BLOCK + tl.arange(0, PIXEL_BLOCK)
    outputs = tl.program_id(1) * OUTPUT_BLOCK + tl.arange(0, OUTPUT_BLOCK)
    split = tl.program_id(2)
    image_row = pixels // (out_height * out_width) * height
    top = pixels // out_width % out_height * stride - padding
    left = pixels % out_width * stride - padding
    tap_count, chunks_per_tap = kernel_size * kernel_size, tl.cdiv(in_channels, CHANNEL_BLOCK)
    first_chunk = split * chunks_per_split
    end_chunk = tl.minimum(first_chunk + chunks_per_split, tap_count * chunks_per_tap)
    total = tl.zeros((PIXEL_BLOCK, OUTPUT_BLOCK), tl.float32)
    for chunk in range(first_chunk, end_chunk):
        tap = chunk // chunks_per_tap
        channels = chunk % chunks_per_tap * CHANNEL_BLOCK + tl.arange(0, CHANNEL_BLOCK)
        row, column = top + tap // kernel_size, left + tap % kernel_size
        is_inside = (pixels < pixel_count) & (row >= 0) & (row < height)
        is_inside = is_inside & (column >= 0) & (column < width)
        x_offsets = ((image_row + row) * width + column) * in_channels
        x_mask = is_inside[:, None] & (channels < in_channels)[None, :]
        x = tl.load(x_ptr + x_offsets[:, None] + channels[None, :], x_mask, 0.0)
        weight_offsets = (outputs * tap_count + tap) * in_channels
        weight_mask = (channels < in_channels)[:, None] & (outputs < out_channels)[None, :]
        weight = tl.load(weight_ptr + weight_offsets[None, :] + channels[:, None], weight_mask, 0.0)
        total += tl.dot(x, weight, input_precision=PRECISION)
    offsets = (split * pixel_count + pixels)[:, None] * out_channels + outputs[None, :]
    mask = (pixels < pixel_count)[:, None] & (outputs < out_channels)[None, :]
    tl.store(partial_ptr + offsets, total, mask)


@triton.jit(do_not_specialize=["split_count", "has_shift", "has_residual"])
def _reduce_partials(
    partial_ptr, bias_ptr, shift_ptr, residual_ptr, out_ptr,
    element_count, image_elements, out_channels, shift_stride, split_count, has_shift, has_residual,
    BLOCK: tl.constexpr, SPLIT_BLOCK: tl.constexpr,
):  # fmt: skip
    """Sum the partial products, the bias, each image's shift and the residual."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask, channels = offsets < element_count, offsets % out_channels
    total = tl.load(bias_ptr + channels, mask, 0.0)
    shift_offsets = offsets // image_elements * shift_stride + channels
    total += tl.load(shift_ptr + shift_offsets, offsets < has_shift * element_count, 0.0)
    total += tl.load(residual_ptr + offsets, offsets < has_residual * element_count, 0.0)
    for first_split in range(0, split_count, SPLIT_BLOCK):
        splits = first_split + tl.arange(0, SPLIT_BLOCK)[:, None]
        pointers = partial_ptr + splits * element_count + offsets[None, :]
        total += tl.sum(tl.load(pointers, mask[None, :] & (splits < split_count), 0.0), 0)
    tl.store(out_ptr + offsets, total, mask)


@triton.jit(do_not_specialize=["pixel_count", "has_silu"])
def _normalize_group(
    x_ptr, weight_ptr, bias_ptr, out_ptr, channel_count, pixel_count, eps, has_silu,
    GROUP_SIZE: tl.constexpr, GROUP_BLOCK: tl.constexpr, PIXEL_BLOCK: tl.constexpr,
):  # fmt: skip
    """Normalise one group of one image. Moments are taken around its first value, for accuracy."""
    first_channel, image_offset = tl.program_id(1) * GROUP_SIZE, tl.program_id(0) * pixel_count
    base = image_offset * channel_count + first_channel
    members, rows = tl.arange(0, GROUP_BLOCK)[None, :], tl.arange(0, PIXEL_BLOCK)[:, None]
    weight = tl.load(weight_ptr + first_channel + members, members < GROUP_SIZE, 0.0)
    bias = tl.load(bias_ptr + first_channel + members, members < GROUP_SIZE, 0.0)
    origin = tl.load(x_ptr + base)
    sums = tl.zeros((PIXEL_BLOCK, GROUP_BLOCK), tl.float32)
    squares = tl.zeros((PIXEL_BLOCK, GROUP_BLOCK), tl.float32)
    for start in range(0, pixel_count, PIXEL_BLOCK):
        mask = (start + rows < pixel_count) & (members < GROUP_SIZE)
        x = tl.load(x_ptr + base + (start + rows) * channel_count + members, mask, 0.0)
        deviation = tl.where(mask, x - origin, 0.0)
        sums += deviation
        squares += deviation * deviation
    mean = tl.sum(sums) / (pixel_count * GROUP_SIZE)
    variance = tl.maximum(tl.sum(squares) / (pixel_count * GROUP_SIZE) - mean * mean, 0.0)
    scale = weight / tl.sqrt_rn(variance + eps)
    for start in range(0, pixel_count, PIXEL_BLOCK):
        mask = (start + rows < pixel_count) & (members < GROUP_SIZE)
        offsets = base + (start + rows) * channel_count + members
        y = (tl.load(x_ptr + offsets, mask, 0.0) - origin - mean) * scale + bias
        tl.store(out_ptr + offsets, tl.where(has_silu != 0, y * tl.sigmoid(y), y), mask)


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    stride: int = 1,
    padding: int = 0,
    shift: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """Return conv2d(x, weight, bias, stride, padding) + shift[:, :, None, None] + residual.

    `weight` is channels-last with a square kernel. `shift` is (N, C) with contiguous rows.
    """
    x = _to_channels_last(x)
    (batch_size, in_channels, height, width), out_channels = x.shape, len(weight)
    if in_channels != weight.shape[1]:
        raise ValueError(f"x must have {weight.shape[1]} channels, got {in_channels}.")
    kernel_size = weight.shape[2]
    out_size = [(size + 2 * padding - kernel_size) // stride + 1 for size in (height, width)]
    pixel_count = batch_size * out_size[0] * out_size[1]
    pixel_block = SMALL_PIXEL_BLOCK if pixel_count < LARGE_PIXEL_BLOCK else LARGE_PIXEL_BLOCK
    tiles = triton.cdiv(pixel_count, pixel_block), triton.cdiv(out_channels, OUTPUT_BLOCK)
    chunk_count = kernel_size**2 * triton.cdiv(in_channels, CHANNEL_BLOCK)
    program_count = PROGRAMS_PER_MULTIPROCESSOR * _count_multiprocessors(x.device)
    max_split_count = max(1, min(MAX_SPLIT_COUNT, program_count // (tiles[0] * tiles[1])))
    chunks_per_split = triton.cdiv(chunk_count, max_split_count)
    split_count = triton.cdiv(chunk_count, chunks_per_split)

    partials = _check_size(x.new_empty(split_count, pixel_count, out_channels))
    output = x.new_empty(batch_size, *out_size, out_channels)
    _convolve_partial[(*tiles, split_count)](
        x, weight, partials, in_channels, out_channels,
        pixel_count, height, width, *out_size, kernel_size, stride, padding, chunks_per_split,
        pixel_block, OUTPUT_BLOCK, CHANNEL_BLOCK, DOT_PRECISION, **CONV_OPTIONS,
    )  # fmt: skip
    _reduce_partials[(triton.cdiv(output.numel(), REDUCTION_BLOCK),)](
        partials, bias, bias if shift is None else shift,
        output if residual is None else _to_channels_last(residual), output,
        output.numel(), output.numel() // batch_size, out_channels,
        0 if shift is None else shift.expand(batch_size, -1).stride(0),
        split_count, int(shift is not None), int(residual is not None),
        REDUCTION_BLOCK, REDUCTION_SPLIT_BLOCK,
    )  # fmt: skip
    return output.permute(0, 3, 1, 2)


def normalize_groups(x: Tensor, norm: torch.nn.GroupNorm, apply_silu: bool) -> Tensor:
    """Return norm(x) or, with `apply_silu`, silu(norm(x))."""
    x = _to_channels_last(x)
    batch_size, channel_count, height, width = x.shape
    group_size = channel_count // norm.num_groups
    group_block = triton.next_power_of_2(group_size)
    output = torch.empty_like(x)
    _normalize_group[(batch_size, norm.num_groups)](
        x, norm.weight, norm.bias, output, channel_count, height * width, norm.eps, int(apply_silu),
        group_size, group_block, NORM_BLOCK // group_block, num_warps=16,
    )  # fmt: skip
    return output


def _to_channels_last(x: Tensor) -> Tensor:
    return _check_size(x).contiguous(memory_format=torch.channels_last)


def _check_size(x: Tensor) -> Tensor:
    """Return `x`, if the kernels' 32-bit offsets can address it."""
    if x.numel() >= 2**31:
        raise ValueError(f"A tensor must have fewer than 2**31 elements, got {x.numel()}.")
    return x


@functools.cache
def _count_multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count
