"""The backends that can run a network, from the fastest to the eager reference."""

import copy
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import nn

from explorer.models.inference.devices import CPU, get_memory_format, select_dtype
from explorer.models.inference.packing import can_pack
from explorer.models.inference.tuning import keep_ends_in_float32, tune_for_cpu


@dataclass(frozen=True)
class Backend:
    """A device, and the optimisations that are applied on it."""

    device: torch.device
    tuned: bool = False  # Channels-last weights and, on a CPU, the layers of tuning.py.
    packed: bool = False  # oneDNN's private operators, and Winograd convolutions on top of them.
    bfloat16: bool = False  # Autocast, in the calls that allow it.
    triton: bool = False  # The layers of triton_layers.py.
    graphs: bool = False  # CUDA graph replay.

    def __str__(self) -> str:
        features = {
            "channels-last": self.tuned,
            "oneDNN": self.packed,
            "bfloat16": self.bfloat16,
            "Triton": self.triton,
            "graphs": self.graphs,
        }
        return " + ".join([str(self.device).upper(), *filter(features.get, features)])

    def build_network(self, eager: nn.Module) -> nn.Module:
        """Return a copy of `eager` for this backend. Weights that need no change are shared."""
        shared = {id(weight): nn.Parameter(weight.data, False) for weight in eager.parameters()}
        network = copy.deepcopy(eager, shared)
        if self.tuned and self.device == CPU:
            tune_for_cpu(network, self.packed)
        if self.triton:
            from explorer.models.inference.triton_layers import fuse_layers  # Imports Triton.

            fuse_layers(network)
        if self.bfloat16:
            keep_ends_in_float32(network)
        layout = torch.channels_last if self.tuned else torch.contiguous_format
        for weight in network.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.to(memory_format=layout)
        return network.to(self.device)


EAGER_BACKEND = Backend(CPU)


def list_backends(
    device: torch.device, bfloat16: bool = False, is_diffusers_unet: bool = False
) -> list[Backend]:
    """Return the backends to try in order: the GPU's, then the CPU's, and last EAGER_BACKEND."""
    backends = []
    if device != CPU:
        graphs, has_tensor_cores = device.type == "cuda", select_dtype(device) == torch.bfloat16
        if is_diffusers_unet and has_tensor_cores and find_spec("triton"):  # Absent on Windows.
            backends.append(Backend(device, tuned=True, triton=True, graphs=graphs))
        if bfloat16 and has_tensor_cores:
            backends.append(Backend(device, tuned=True, bfloat16=True, graphs=graphs))
        if get_memory_format(device) == torch.channels_last:
            backends.append(Backend(device, tuned=True, graphs=graphs))
        backends.append(Backend(device))
    if can_pack():
        backends.append(Backend(CPU, tuned=True, packed=True))
    return [*backends, Backend(CPU, tuned=True), EAGER_BACKEND]
