"""CUDA graph replay, which replaces the kernel launches of a network call with a single launch."""

import contextlib
import functools
import gc
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from explorer.models.inference.devices import is_out_of_memory
from explorer.models.inference.verification import check_output

MAX_GRAPH_COUNT = 32
MAX_SIGNATURE_COUNT = 1024  # Input signatures that are remembered without a graph.
# Above this size a call is bound by arithmetic, and a graph would only retain its activations.
MAX_INPUT_ELEMENTS = 2**21

NetworkCall = Callable[[Sequence[Tensor]], Tensor]
_capture_lock = threading.Lock()


@dataclass(frozen=True)
class CapturedCall:
    """A graph, and the static tensors that each replay reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor

    def replay(self, inputs: Sequence[Tensor]) -> Tensor:
        """Return a copy of the output for `inputs`, on the device of the first input."""
        for static_input, value in zip(self.inputs, inputs, strict=True):
            static_input.copy_(value, non_blocking=not value.is_pinned())
        self.graph.replay()
        return self.output.to(inputs[0].device, copy=True)


class CudaGraphCache:
    """Keeps one graph per input signature, and evicts the least recently used.

    A signature is captured at its second call, so that a shape which occurs once costs nothing. If
    the capture or its verification fails, `report_failure` receives the error, and that signature
    runs without a graph from then on.
    """

    def __init__(self, device: torch.device, report_failure: Callable[[Exception], None]) -> None:
        self.device, self.report_failure = device, report_failure
        self.calls: OrderedDict[Hashable, CapturedCall] = OrderedDict()
        self._is_capturable: dict[Hashable, bool] = {}
        # The graphs share one memory pool, so two replays must never overlap.
        self._lock = threading.Lock()
        self._last_stream = torch.cuda.current_stream(device)

    def __reduce__(self) -> tuple[object, ...]:
        """Copies start empty, because a graph holds the addresses of the original's weights."""
        return type(self), (self.device, self.report_failure)

    @torch.inference_mode()
    def run(
        self, function: NetworkCall, inputs: Sequence[Tensor], mode: Hashable, tolerance: float
    ) -> Tensor:
        """Return `function(inputs)`. Calls with the same `mode` must pass the same function.

        `tolerance` is the relative error that a new graph may have against `function`.
        """
        if inputs[0].numel() > MAX_INPUT_ELEMENTS or torch.cuda.is_current_stream_capturing():
            return function(inputs)
        signature = (mode, *((x.shape, x.dtype) for x in inputs))
        with self._lock:
            if (stream := torch.cuda.current_stream(self.device)) != self._last_stream:
                stream.wait_stream(self._last_stream)
                self._last_stream = stream
            if signature in self.calls:
                self.calls.move_to_end(signature)
                return self.calls[signature].replay(inputs)
            output = function(inputs)
            if signature not in self._is_capturable:
                if len(self._is_capturable) >= MAX_SIGNATURE_COUNT:
                    self._is_capturable.clear()
                self._is_capturable[signature] = True
            elif self._is_capturable[signature] and output.norm().isfinite():
                self._add_graph(signature, function, inputs, output, tolerance)
            return output

    def _add_graph(
        self,
        signature: Hashable,
        function: NetworkCall,
        inputs: Sequence[Tensor],
        expected: Tensor,
        tolerance: float,
    ) -> None:
        """Capture on other values than `inputs`, and keep the graph if it reproduces `expected`.

        A value that the capture froze into the graph then shows as a mismatch.
        """
        # Noise levels stay positive, and label weights stay in [0, 1].
        other_inputs = [(x / 2 + 0.25).to(self.device, x.dtype).contiguous() for x in inputs]
        try:
            call = capture_call(function, other_inputs, next(iter(self.calls.values()), None))
            check_output(call.replay(inputs), expected, tolerance)
        except Exception as error:
            self._is_capturable[signature] = False
            if not is_out_of_memory(error):
                self.report_failure(error)
            return
        self.calls[signature] = call
        del self._is_capturable[signature]
        if len(self.calls) > MAX_GRAPH_COUNT:
            self.calls.popitem(last=False)


def capture_call(
    function: NetworkCall, inputs: list[Tensor], pool_owner: CapturedCall | None
) -> CapturedCall:
    """Record `function(inputs)` as a graph, in the memory pool of `pool_owner` or in a new one."""
    device, graph = inputs[0].device, torch.cuda.CUDAGraph()
    pool = torch.cuda.graph_pool_handle() if pool_owner is None else pool_owner.graph.pool()
    with _use_capture_stream(device):
        function(inputs)  # Initialises the libraries for this stream, which a capture cannot do.
        # torch.compile frees the cached cuBLAS workspaces, so a graph must not refer to one.
        # Clearing them around the capture makes it allocate its own inside the pool.
        torch._C._cuda_clearCublasWorkspaces()
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            return CapturedCall(graph, inputs, function(inputs))
        finally:
            try:
                graph.capture_end()
            except RuntimeError:
                _reset_capture_state(device, pool)
                raise
            finally:
                torch._C._cuda_clearCublasWorkspaces()


def _reset_capture_state(device: torch.device, pool: Any) -> None:
    """Take torch's allocator and random generator out of capture mode, after a failed capture.

    torch 2.11 leaves both in it, and every later random draw on the device would raise.
    """
    with contextlib.suppress(RuntimeError):  # Raised if torch has already ended the allocation.
        torch._C._cuda_endAllocateToPool(device.index, pool)
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    torch.zeros(1, device=device)  # An empty graph would cause a warning.
    graph.capture_end()


@contextlib.contextmanager
def _use_capture_stream(device: torch.device) -> Iterator[None]:
    """Run the block on a side stream that is ordered with the current one, under a lock."""
    with _capture_lock, torch.cuda.device(device):
        stream, was_gc_enabled = _get_capture_stream(device), gc.isenabled()
        stream.wait_stream(torch.cuda.current_stream())
        gc.disable()  # Collecting another graph would invalidate the capture.
        try:
            with torch.cuda.stream(stream):
                yield
        finally:
            if was_gc_enabled:
                gc.enable()
            torch.cuda.current_stream().wait_stream(stream)


@functools.cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream per device, because a pool reuses memory only within a stream."""
    return torch.cuda.Stream(device)
