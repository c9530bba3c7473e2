"""Finding the modules that a function calls, and running them in evaluation mode."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from types import FrameType

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook


class ModuleTracker:
    """`modules` holds the outermost modules that the latest call of `function` used."""

    def __init__(self, function: object) -> None:
        while isinstance(function, partial):
            function = function.func
        owner = getattr(function, "__self__", function)
        self.modules = [owner] if isinstance(owner, nn.Module) else []

    def get_first_weight(self, default: Tensor) -> Tensor:
        """A tensor with the network's device and dtype."""
        parameters = (weight for module in self.modules for weight in module.parameters())
        buffers = (buffer for module in self.modules for buffer in module.buffers())
        return next(filter(Tensor.is_floating_point, chain(parameters, buffers)), default)

    @contextmanager
    def evaluate_modules(self, is_differentiable: bool, caller: FrameType | None) -> Iterator[None]:
        """In this block, each module that this thread calls is in evaluation mode, and no weight
        gets a gradient. `caller` is the frame of the `with` statement."""
        roots: dict[int, nn.Module] = {}  # The outermost module, by the id of each submodule.
        called: dict[int, nn.Module] = {}
        thread_id = threading.get_ident()

        def add_root(module: nn.Module) -> None:
            if id(module) not in roots:
                submodules = list(module.modules())
                roots.update(dict.fromkeys(map(id, submodules), module))
                _enter_evaluation_mode(submodules, is_differentiable, cleanup)

        def record_call(module: nn.Module, _: object) -> None:
            if torch.compiler.is_compiling() or threading.get_ident() != thread_id:
                return
            if id(module) not in roots:
                for each in (*_find_method_owners(caller), module):
                    add_root(each)
            root = roots[id(module)]
            called[id(root)] = root

        with ExitStack() as cleanup, torch.set_grad_enabled(is_differentiable):
            for module in self.modules:
                add_root(module)
            # torch.compile warns of a global hook, and would trace it.
            if not any(hasattr(module, "_orig_mod") for module in self.modules):
                cleanup.enter_context(register_module_forward_pre_hook(record_call))
            try:
                yield
            finally:
                self.modules = list(called.values()) or self.modules


def _find_method_owners(caller: FrameType | None) -> list[nn.Module]:
    """The modules with a method on the stack below `caller`, outermost first.

    A call such as `net.predict(x, t)` runs no hook for `net` itself, only for its submodules.
    """
    owners, frame = [], inspect.currentframe()
    while frame is not None and frame is not caller:
        if isinstance(owner := frame.f_locals.get("self"), nn.Module):
            owners.append(owner)
        frame = frame.f_back
    return owners[::-1]


def _enter_evaluation_mode(
    submodules: list[nn.Module], freezes_weights: bool, cleanup: ExitStack
) -> None:
    """`submodules` is a module's tree in pre-order. `cleanup` restores its state."""
    root, modes = submodules[0], [module.training for module in submodules]

    def restore_modes() -> None:
        for module, is_training in zip(submodules, modes, strict=True):
            if module.training != is_training:  # Both methods are recursive, and may be overridden.
                (module.train if is_training else module.eval)()

    if any(modes):
        cleanup.callback(restore_modes)
        root.eval()
    for weight in root.parameters() if freezes_weights else ():
        if weight.requires_grad:
            cleanup.callback(weight.requires_grad_, True)
            weight.requires_grad_(False)
