"""A pytest plugin that gives its process a GPU, whose tensors store their data on the CPU.

It raises where CUDA or MPS would raise or compute incorrectly, and counts transfers and host
synchronisations. It cannot detect an error inside a real kernel.
"""

import contextlib
import threading
from collections import Counter

import torch
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

from explorer.models.inference import devices

NAME = "simulated"
aten = torch.ops.aten
MIXED_DEVICE_OPS = {aten.copy_, aten.index, aten.index_put, aten.index_put_}
# The index of each operator's weight argument.
CONVOLUTIONS = {aten.conv2d: 1, aten.conv_transpose2d: 1, aten.convolution: 1}
CONVOLUTIONS[aten.convolution_backward] = 2

# Their output shape or value depends on the data, so the host waits for the device.
SYNCHRONIZING_OPS = {aten.nonzero, aten.masked_select, aten._unique2, aten.unique_consecutive}

threads = set()  # The names of the threads that have used the device.
_active_counters = []


@contextlib.contextmanager
def count_events():
    """Yield a Counter of the "upload", "download" and "synchronization" events in this block.

    As on CUDA, a transfer also synchronises unless it is `non_blocking`.
    """
    _active_counters.append(Counter())
    try:
        yield _active_counters[-1]
    finally:
        _active_counters.pop()


def record_event(name, blocks=True):
    for counter in _active_counters:
        counter.update({name, "synchronization"} if blocks else {name})


def record_operation(op, args, kwargs, result):
    """Count what `op` would transfer or wait for on a real device."""
    if op is aten.copy_:
        is_blocking = not kwargs.get("non_blocking", args[2:] == (True,))
        if args[0].is_cpu != args[1].is_cpu:
            record_event("download" if args[0].is_cpu else "upload", is_blocking)
    elif op is aten._to_copy and kwargs.get("device") == devices.CPU:
        record_event("download", not kwargs.get("non_blocking"))
    elif op in SYNCHRONIZING_OPS or isinstance(result, bool | int | float):
        record_event("synchronization")
    elif op in MIXED_DEVICE_OPS:
        for index in filter(torch.is_tensor, args[1]):
            if index.is_cpu:
                record_event("upload")
            elif index.dtype == torch.bool:
                record_event("synchronization")


class Module(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def synchronize(self, device=None):
        record_event("synchronization")


_setup_privateuseone_for_python_backend(NAME, Module())
devices.GPU_TYPES = (NAME, *devices.GPU_TYPES)


class SimulatedTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, cpu_tensor):
        if cpu_tensor.dtype == torch.float64:
            raise TypeError("MPS has no float64.")
        with torch._C._InferenceMode(cpu_tensor.is_inference()):  # False for a weight's view.
            self = cls._make_wrapper_subclass(
                cls,
                cpu_tensor.shape,
                cpu_tensor.stride(),
                cpu_tensor.storage_offset(),
                dtype=cpu_tensor.dtype,
                device=f"{NAME}:0",
            )
        self.cpu_tensor = cpu_tensor
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs, tensors = kwargs or {}, []
        if op.overloadpacket is aten.to:  # In inference mode, it is not decomposed yet.
            return op.decompose(*args, **kwargs)

        def unwrap_tensor(x):
            tensors.append(x)
            return x.cpu_tensor if isinstance(x, cls) else x

        cpu_args, options = map_tensors(unwrap_tensor, args), map_tensors(unwrap_tensor, kwargs)
        check_operation(op.overloadpacket, tensors, kwargs)
        threads.add(threading.current_thread().name)
        result = op(*cpu_args, **options | ({"device": "cpu"} if "device" in options else {}))
        record_operation(op.overloadpacket, args, kwargs, result)
        if op._schema.is_mutable and result is not None:
            target = kwargs.get("out", args[0])
            if (
                isinstance(target, cls) and target.shape != target.cpu_tensor.shape
            ):  # It was resized.
                target.data = cls(target.cpu_tensor)
            return target
        return result if kwargs.get("device") == devices.CPU else map_tensors(cls, result)

    def tolist(self):
        record_event("download")
        return self.cpu_tensor.tolist()

    def __repr__(self):
        return f"{NAME} {self.cpu_tensor}"

    def __reduce_ex__(self, protocol):
        return self.cpu_tensor.__reduce_ex__(protocol)

    # With these two, Module.to swaps whole parameters, and not only their storage.
    def __tensor_flatten__(self):
        return ["cpu_tensor"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return SimulatedTensor(parts["cpu_tensor"])


def map_tensors(function, value):
    if isinstance(value, list | tuple):
        return type(value)([map_tensors(function, part) for part in value])
    if isinstance(value, dict):
        return {name: map_tensors(function, part) for name, part in value.items()}
    return function(value) if isinstance(value, torch.Tensor) else value


def check_operation(op, tensors, options):
    cpu_tensors = [x for x in tensors if not isinstance(x, SimulatedTensor)]
    if op not in MIXED_DEVICE_OPS and any(x.ndim for x in cpu_tensors):
        raise RuntimeError(f"{op} was given tensors on two devices.")
    output_dtype = tensors[0].dtype if op is aten.copy_ else options.get("dtype")
    if output_dtype == torch.float64:
        raise TypeError("MPS has no float64, and copies nothing into the CPU's.")
    if op in CONVOLUTIONS:
        if torch.backends.cudnn.conv.fp32_precision == "tf32":
            raise RuntimeError("CUDA would round this convolution to TF32.")
        if not tensors[CONVOLUTIONS[op]].is_contiguous():
            raise RuntimeError("MPS may ignore the strides of these weights.")


def create_allocator(op):
    def allocate_tensor(*args, **options):
        threads.add(threading.current_thread().name)
        return SimulatedTensor(op(*args, **options | {"device": "cpu"}))

    return allocate_tensor


def copy_from(source, target, non_blocking=False):
    """torch.tensor(..., device=...) calls this, and bypasses __torch_dispatch__."""
    record_event("upload", not non_blocking)
    target.cpu_tensor.copy_(source)
    return target


kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
kernels.impl("empty.memory_format", create_allocator(aten.empty.memory_format))
kernels.impl("empty_strided", create_allocator(aten.empty_strided.default))
kernels.impl("_copy_from", copy_from)
