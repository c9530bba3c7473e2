"""Runs a network on the fastest backend that agrees with eager float32 on the CPU."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from explorer.models.inference.backends import EAGER_BACKEND, Backend, list_backends
from explorer.models.inference.cuda_graphs import CudaGraphCache
from explorer.models.inference.devices import CPU, disable_tf32, is_out_of_memory, warn_once
from explorer.models.inference.verification import check_output, get_tolerance


def accelerate_network(
    network: nn.Module, example: Sequence[Tensor], device: torch.device, bfloat16: bool = False
) -> FastNetwork:
    """Return `network` optimised for `device`, after verifying it on the `example` inputs.

    `network` is frozen and moved to the CPU. `bfloat16` applies to a diffusers U-Net on a GPU.
    """
    eager = network.cpu().eval().requires_grad_(False)
    is_diffusers_unet = any(base.__name__ == "UNet2DModel" for base in type(eager).__mro__)
    return FastNetwork(eager, example, list_backends(device, bfloat16, is_diffusers_unet))


class FastNetwork(nn.Module):
    """Takes float32 inputs on any device, and returns its output on the first input's device."""

    eager: nn.Module  # The unchanged network on the CPU: the reference, and the one to hook.
    fast: nn.Module
    graphs: CudaGraphCache | None

    def __init__(
        self, eager: nn.Module, example: Sequence[Tensor], backends: list[Backend]
    ) -> None:
        super().__init__()
        _raise_malloc_trim_threshold()
        self.eager, self.backends = eager, backends
        self._differentiable_networks: dict[Backend, nn.Module] = {EAGER_BACKEND: eager}
        self._select_backend(example)

    @property
    def backend(self) -> Backend:
        return self.backends[0]

    def forward(self, *inputs: Tensor, allow_bfloat16: bool = False) -> Tensor:
        if torch.is_grad_enabled() and inputs[0].requires_grad:
            return self._run_differentiable(inputs)
        try:
            return self._run_fast(inputs, allow_bfloat16)
        except Exception as error:  # An operator may fail only at some shapes.
            if is_out_of_memory(error):
                raise
        self._select_backend(inputs)
        return self._run_fast(inputs, allow_bfloat16)

    def _run_fast(self, inputs: Sequence[Tensor], allow_bfloat16: bool) -> Tensor:
        use_bfloat16 = allow_bfloat16 and self.backend.bfloat16
        run = partial(_run_network, self.fast, self.backend.device, use_bfloat16=use_bfloat16)
        if self.graphs is None:
            return run(inputs)
        return self.graphs.run(run, inputs, use_bfloat16, get_tolerance(use_bfloat16))

    def _run_differentiable(self, inputs: Sequence[Tensor]) -> Tensor:
        """Run without the oneDNN and Triton layers, which have no gradient."""
        device, network = self.backend.device, self.fast
        if device == CPU or self.backend.triton:
            backend = Backend(device)
            if backend not in self._differentiable_networks:
                self._differentiable_networks[backend] = backend.build_network(self.eager)
            network = self._differentiable_networks[backend]
        return _run_network(network, device, inputs, differentiable=True)

    def _select_backend(self, inputs: Sequence[Tensor]) -> None:
        """Drop backends until one reproduces the eager output. Invalid `inputs` raise here."""
        expected = _run_network(self.eager, CPU, inputs)
        backends, errors = list(self.backends), []
        while backends[0] != EAGER_BACKEND:
            try:
                self.fast = _build_verified_network(self.eager, backends[0], inputs, expected)
                break
            except Exception as error:
                errors.append(error.with_traceback(None))
                del backends[0]
        else:
            self.fast = self.eager
        if errors:
            _report_fallback(self.backend, backends[0], errors[0])
        self.backends, self.graphs = backends, None
        if (backend := self.backend).graphs:
            report_failure = partial(_report_fallback, backend, replace(backend, graphs=False))
            self.graphs = CudaGraphCache(backend.device, report_failure)


def _report_fallback(failed: Backend, fallback: Backend, error: Exception) -> None:
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    warn_once("fallback", str(failed), str(fallback), cause=cause)


def _build_verified_network(
    eager: nn.Module, backend: Backend, inputs: Sequence[Tensor], expected: Tensor
) -> nn.Module:
    """Return the network for `backend`. Raises unless it maps `inputs` to `expected`."""
    network = backend.build_network(eager)
    for use_bfloat16 in {False, backend.bfloat16}:
        output = _run_network(network, backend.device, inputs, use_bfloat16)
        check_output(output, expected, get_tolerance(use_bfloat16))
    return network


def _run_network(
    network: nn.Module,
    device: torch.device,
    inputs: Sequence[Tensor],
    use_bfloat16: bool = False,
    differentiable: bool = False,
) -> Tensor:
    """Call `network`, which is on `device`, whatever the caller's autocast and TF32 settings."""
    # A graph would keep the addresses of cached casts, which are freed when the block exits.
    dtype = torch.bfloat16 if use_bfloat16 else None
    autocast = torch.autocast(device.type, dtype, enabled=use_bfloat16, cache_enabled=False)
    # Triton launches on the current device.
    current = torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
    with torch.inference_mode(not differentiable), disable_tf32(), autocast, current:
        output: Tensor = network(*(x.contiguous().to(device) for x in inputs))
        return output.float().to(inputs[0].device)


def _raise_malloc_trim_threshold() -> None:
    """Make glibc keep one call's memory for the next, which avoids thousands of page faults.

    It keeps up to twice the size of the largest block under 32 MiB that was ever freed.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
