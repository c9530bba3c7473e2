"""Layers that call oneDNN directly on an x86 CPU, with weights stored in its own layout.

These operators are private to torch. If one changes, acceleration.py selects the next backend.
"""

import ctypes
import sys

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HUGE_PAGE_BYTES = 2**21
MADV_COLLAPSE = 25  # From Linux 6.1. Earlier kernels return an error, which is ignored.


def can_pack() -> bool:
    """Return whether this is an x86 CPU, and torch was built with oneDNN."""
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return is_x86 and torch.backends.mkldnn.is_available()


def apply_onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return x·weightᵀ + bias. F.linear calls MKL, which takes twice as long on AMD's AVX-512."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def _request_huge_pages(packed: Tensor) -> None:
    """Ask Linux to back large packed weights with 2 MiB pages. No value in memory changes.

    Each call streams all weights from memory, and would otherwise miss the TLB at every 4 KiB.
    """
    byte_count = torch.ops.mkldnn._nbytes(packed)
    if sys.platform == "linux" and byte_count >= HUGE_PAGE_BYTES:
        address = torch.ops.mkldnn.data_ptr(packed)
        start, end = address - address % HUGE_PAGE_BYTES, address + byte_count
        length = end + -end % HUGE_PAGE_BYTES - start
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), MADV_COLLAPSE)


class PackedConv(nn.Module):
    """A convolution that reorders its weights for oneDNN once, where torch does so at each call.

    oneDNN selects one of a few layouts by the input's shape, and each layout is stored once. With
    weights in another of its layouts, a call would take a hundred times as long.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: tuple[int, ...] = (1, 1),
        padding: tuple[int, ...] = (0, 0),
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.geometry, self.bias = (list(padding), list(stride), [1, 1], groups), bias
        self.weight = weight  # Dense at first, and then in the most recently packed layout.
        self.by_layout: dict[bytes, Tensor] = {}
        self.by_shape: dict[torch.Size, Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        if (packed := self.by_shape.get(x.shape)) is not None:
            return self._convolve_packed(x, packed)
        dense = self.weight.to_dense()
        packed = torch.ops.mkldnn._reorder_convolution_weight(dense, *self.geometry, x.shape)
        layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
        if layout not in self.by_layout:
            _request_huge_pages(packed)
        packed = self.by_layout.setdefault(layout, packed)
        output = self._convolve_packed(x, packed)
        self._check_one_pixel(x, dense, output)
        self.weight = self.by_shape[x.shape] = packed
        return output

    def _convolve_packed(self, x: Tensor, packed: Tensor) -> Tensor:
        convolve = torch.ops.mkldnn._convolution_pointwise.default
        return convolve(x, packed, self.bias, *self.geometry, "none", [], "")

    def _check_one_pixel(self, x: Tensor, weight: Tensor, output: Tensor) -> None:
        """Compare one output pixel with F.conv2d, because each shape may select another kernel."""
        padding, stride, dilation, groups = self.geometry
        corner = x[-1:, :, : weight.shape[2], : weight.shape[3]].contiguous()
        expected = F.conv2d(corner, weight, self.bias, stride, padding, dilation, groups)
        expected, actual = expected[0, :, 0, 0], output[-1, :, 0, 0]
        max_error = 1e-3 * (expected.norm() + corner.abs().max())
        if max_error.isfinite() and not (actual - expected).norm() <= max_error:
            raise ArithmeticError(f"incorrect convolution for input shape {tuple(x.shape)}")

    def __getstate__(self) -> dict[str, object]:
        """Return the state with dense weights. Packed tensors cannot be copied or pickled."""
        return vars(self) | {"weight": self.weight.to_dense(), "by_layout": {}, "by_shape": {}}
