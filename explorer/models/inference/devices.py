"""Device selection, and the floating-point precision on each device."""

import contextlib
import itertools
import logging
import platform
import shutil
import threading
from collections.abc import Iterator

import torch

from explorer.errors import InputError
from explorer.texts import get_template

CPU = torch.device("cpu")
GPU_TYPES = ("cuda", "mps")  # In order of preference.
OUT_OF_MEMORY_MESSAGES = (
    "out of memory",  # MPS, and CUDA's driver.
    "invalid buffer size",  # MPS, for one tensor over its limit.
    "defaultcpuallocator",
    "bad_alloc",
    "alloc_failed",  # cuBLAS and cuDNN.
)
# The (backend, operator) keys of torch's fp32_precision, each after those that it inherits from.
PRECISION_KEYS = (
    ("generic", "all"),
    *itertools.product(("cuda", "mkldnn"), ("all", "conv", "matmul")),
)

_logged_warnings: set[tuple[str, ...]] = set()
_precision_lock = threading.Lock()
_precision_restorers = contextlib.ExitStack()
_float32_block_count = 0


def select_device(name: str | torch.device | None = None) -> torch.device:
    """Return the device `name` or, by default, the first available of CUDA, MPS and the CPU."""
    counts = {
        device_type: torch.get_device_module(device_type).device_count()
        for device_type in GPU_TYPES
    }
    if not torch.cuda.is_available():  # device_count includes cards that the driver cannot run.
        counts["cuda"] = 0
    gpus = [
        f"{device_type}:{index}" for device_type, count in counts.items() for index in range(count)
    ]
    if name is None and not gpus and shutil.which("nvidia-smi"):
        warn_once("no_cuda", torch.__version__)
    available = [*gpus, "cpu:0"]
    requested = available[0] if name is None else str(name)
    if requested not in available and f"{requested}:0" not in available:
        choices = ", ".join(choice.removesuffix(":0") for choice in available)
        raise InputError("device", name=requested, choices=choices)
    return torch.device(requested if requested.startswith("cuda") else requested.removesuffix(":0"))


def select_dtype(device: torch.device) -> torch.dtype:
    """Return the autocast dtype: bfloat16 if `device` has instructions for it, else float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        has_bfloat16 = bool(features.get("amx_bf16") or features.get("avx512_bf16"))
    return torch.bfloat16 if has_bfloat16 else torch.float32


def get_memory_format(device: torch.device) -> torch.memory_format:
    """Return the layout for weights and feature maps: channels-last, except on MPS.

    On MPS, convolutions may ignore their weights' strides, and the backward pass is far slower.
    """
    return torch.channels_last if device.type in ("cpu", "cuda") else torch.contiguous_format


@contextlib.contextmanager
def disable_tf32() -> Iterator[None]:
    """Compute float32 convolutions and matrix products with all 23 bits, inside this block.

    By default, cuDNN rounds them to TF32's 10 bits. The settings are process-wide, so they are
    restored when the last active block of any thread exits.
    """
    global _float32_block_count
    with _precision_lock:
        _float32_block_count += 1
        _override_precisions()
    try:
        yield
    finally:
        with _precision_lock:
            _float32_block_count -= 1
            if _float32_block_count == 0:
                _precision_restorers.close()


def _override_precisions() -> None:
    """Make each of PRECISION_KEYS resolve to "ieee", without writing to one that inherits.

    The getter resolves inheritance, so writing its result back would pin an inherited value. Once
    a key's parents are "ieee", any other result is the key's own value, and is safe to restore.
    These functions are private, but the public setter of ("mkldnn", "all") writes another key.
    """
    for key in PRECISION_KEYS:
        if (precision := torch._C._get_fp32_precision_getter(*key)) != "ieee":
            _precision_restorers.callback(torch._C._set_fp32_precision_setter, *key, precision)
            torch._C._set_fp32_precision_setter(*key, "ieee")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation. MPS and the CPU raise RuntimeError."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    message = str(error).lower()
    return isinstance(error, RuntimeError) and any(
        fragment in message for fragment in OUT_OF_MEMORY_MESSAGES
    )


def describe_device(device: torch.device) -> str:
    """Return the device's type and name, such as 'CPU · AMD EPYC'."""
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{device.type.upper()} · {name}"


def warn_once(key: str, *subjects: str, **details: object) -> None:
    """Log the text `device.<key>` as a warning, once per process for the same `subjects`."""
    if (key, *subjects) not in _logged_warnings:
        _logged_warnings.add((key, *subjects))
        message = get_template(f"device.{key}").format(*subjects, **details)
        logging.getLogger("explorer").warning(message)
