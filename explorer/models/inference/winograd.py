"""Winograd convolution F(4×4, 3×3), which needs 36 multiplications for 16 outputs instead of 144.

A convolution is a product of polynomials. Each 6×6 input patch and each kernel is evaluated at
6×6 points, the values are multiplied, and the output tile is interpolated from the products.
The relative error is a few parts in a million (Lavin and Gray 2016).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from explorer.models.inference.packing import PackedConv

TILE_SIZE, PATCH_SIZE = 4, 6
# The sixth point is infinity. The first is 1, where a bias reaches all outputs equally.
POINTS = (1, 0, -1, 2, -2)
BAND_SIZE = 2**17  # Tiles times channels in one band. Processing by bands bounds the memory.

SparseProduct = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Transforms:
    """The matrices of the method along one axis."""

    input: Tensor  # (points, patch size).
    kernel: Tensor  # (points, 3).
    output: Tensor  # (TILE_SIZE, points).
    point_count: int
    scale: int  # Output pixels per input pixel.


def _build_vandermonde(term_count: int) -> Tensor:
    """Return the matrix that evaluates a polynomial with `term_count` terms at the points."""
    rows = [[point**power for power in range(term_count)] for point in POINTS]
    return torch.tensor([*rows, [0] * (term_count - 1) + [1]], dtype=torch.float64, device="cpu")


@cache
def _build_transforms(scale: int) -> Transforms:
    """Return the transforms for `scale` 1 or 2, where 2 includes nearest upsampling.

    An upsampled patch repeats its pixels, so its value at the point −1 is zero. That point is
    dropped, which leaves 25 of 36 multiplications.
    """
    source_pixels = (torch.arange(PATCH_SIZE, device="cpu") - 1) // scale + 1
    input_matrix = _build_vandermonde(PATCH_SIZE).inverse().T
    input_matrix = (input_matrix @ F.one_hot(source_pixels).double()).round(decimals=12)
    is_used = input_matrix.any(1)
    kernel, output = (_build_vandermonde(n)[is_used].float() for n in (3, TILE_SIZE))
    return Transforms(input_matrix[is_used].float(), kernel, output.T, len(kernel), scale)


def _build_sparse_product(indices: Tensor, weights: Tensor) -> SparseProduct:
    """Return rows -> Σ weight·rows[index], summed along the last axis. Index −1 is padding.

    embedding_bag is torch's fastest sparse product on a CPU.
    """
    indices, weights = torch.broadcast_tensors(indices, weights)
    is_used = (indices >= 0) & (weights != 0)
    columns, factors = indices[is_used].int(), weights[is_used]
    offsets = F.pad(is_used.sum(-1).flatten().cumsum(0), (1, 0)).int()

    def multiply_rows(rows: Tensor) -> Tensor:
        return torch.embedding_bag(rows, columns, offsets, False, 0, False, factors, True)[0]

    return multiply_rows


def _build_indices(*shape: int) -> Tensor:
    """Return a tensor of `shape` that holds each element's flat index."""
    return torch.arange(math.prod(shape), device="cpu").view(shape)


def _extract_patches(indices: Tensor, transforms: Transforms) -> Tensor:
    """Return the overlapping patches along the last axis, with −1 for padding."""
    patch_size = transforms.input.shape[1]
    stride = patch_size - 2
    padded = F.pad(indices, (1, 1 + -indices.shape[-1] % stride), value=-1)
    return padded.unfold(-1, patch_size, stride)


@lru_cache(256)
def _build_row_transforms(
    transforms: Transforms, strip_count: int, width: int
) -> tuple[SparseProduct, SparseProduct]:
    """Return the horizontal input and output transforms of a band of `strip_count` tile rows."""
    point_count = transforms.point_count
    columns = _build_indices(width * transforms.scale)
    patches = _extract_patches(_build_indices(strip_count, point_count, width), transforms)
    products = _build_indices(strip_count, patches.shape[2], point_count, point_count)
    return (
        _build_sparse_product(patches.transpose(1, 2)[..., None, :], transforms.input),
        _build_sparse_product(
            products.transpose(1, 2)[:, :, columns // TILE_SIZE],
            transforms.output[columns % TILE_SIZE],
        ),
    )


@lru_cache(256)
def _build_column_transforms(
    transforms: Transforms, batch_size: int, height: int, max_strip_count: int
) -> tuple[int, list[tuple[SparseProduct, SparseProduct]]]:
    """Return the tile rows per band, and each band's vertical input and output transforms.

    The last band is padded with empty tile rows.
    """
    point_count = transforms.point_count
    patches = _extract_patches(_build_indices(batch_size, height), transforms).flatten(0, 1)
    strip_count = math.ceil(len(patches) / math.ceil(len(patches) / max_strip_count))
    padded = F.pad(patches, (0, 0, 0, -len(patches) % strip_count), value=-1)
    bands = padded.unflatten(0, (-1, strip_count))
    products = _build_indices(strip_count, 1, point_count).expand(-1, TILE_SIZE, -1)
    weights = transforms.output.expand(strip_count, -1, -1)
    output_masks = (bands[..., 1:-1] >= 0).repeat_interleave(transforms.scale, -1)
    return strip_count, [
        (
            _build_sparse_product(band[:, None], transforms.input),
            _build_sparse_product(products[is_inside], weights[is_inside]),
        )
        for band, is_inside in zip(bands, output_masks, strict=True)
    ]


class WinogradConv(nn.Module):
    """A 3×3 convolution with padding 1, in float32 on a CPU, after upsampling by `scale`."""

    def __init__(self, weight: Tensor, bias: Tensor | None, scale: int = 1) -> None:
        super().__init__()
        self.scale, (self.out_channels, in_channels) = scale, weight.shape[:2]
        kernel_transform = torch.kron(*[_build_transforms(scale).kernel] * 2)
        kernels = (kernel_transform @ weight.reshape(-1, 9).T).view(-1, in_channels, 1, 1)
        if bias is not None:
            bias = F.pad(bias, (0, len(kernels) - len(bias)))
        self.multiply = PackedConv(kernels, bias, groups=len(kernel_transform))

    def forward(self, x: Tensor) -> Tensor:
        """One as_strided replaces each chain of views, whose overhead shows at batch size 1."""
        batch_size, in_channels, height, width = x.shape
        transforms, out_channels = _build_transforms(self.scale), self.out_channels
        out_height, out_width = height * self.scale, width * self.scale
        max_tile_count = BAND_SIZE / (in_channels + out_channels)
        strip_count, bands = _build_column_transforms(
            transforms, batch_size, height, math.ceil(max_tile_count * TILE_SIZE / out_width)
        )
        evaluate_rows, interpolate_rows = _build_row_transforms(transforms, strip_count, width)
        point_count, tile_count = transforms.point_count, strip_count * -(-out_width // TILE_SIZE)
        rows = x.contiguous(memory_format=torch.channels_last).as_strided(
            (batch_size * height, width * in_channels), (width * in_channels, 1)
        )
        outputs = []
        for evaluate_columns, interpolate_columns in bands:
            values = evaluate_rows(evaluate_columns(rows).view(-1, in_channels))
            tiles = _view_as_images(values, 1, point_count**2 * in_channels, tile_count, 1)
            products = self.multiply.forward(tiles).as_strided(
                (tile_count * point_count**2, out_channels), (out_channels, 1)
            )
            strips = interpolate_rows(products).view(strip_count * point_count, -1)
            outputs.append(interpolate_columns(strips))
        output = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        return _view_as_images(output, batch_size, out_channels, out_height, out_width)


def _view_as_images(x: Tensor, batch_size: int, channels: int, height: int, width: int) -> Tensor:
    """Return the contiguous memory of `x` as a channels-last batch of this shape."""
    strides = (height * width * channels, 1, width * channels, channels)
    return x.as_strided((batch_size, channels, height, width), strides)
