"""A user's network as a Model."""

import inspect
import math
import traceback
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from explorer.core.data_range import UNIT_RANGE, DataRange, parse_data_range
from explorer.core.model import Model, Start
from explorer.core.posterior import StepVariance
from explorer.core.schedule import Schedule, SchedulePoint, validate_schedule
from explorer.core.schedule import schedule as create_schedule
from explorer.core.validation import validate_sample_shape
from explorer.errors import InputError, describe_type, validate_choice
from explorer.models.image_model import create_example_batch, exceeds_pixel_range, extrapolate_x0
from explorer.models.inference.devices import CPU, is_out_of_memory
from explorer.models.loaders.module_tracker import ModuleTracker
from explorer.models.loaders.range_probe import (
    LOW_START_LEVEL,
    START_LEVEL,
    RangeProbe,
    exceeds_magnitude,
    probe_range,
    sample_unclipped,
)
from explorer.models.loaders.script_imports import SCRIPT_MODULES, install_modules

Network = Callable[[Tensor, Any], Any]
TimeInput = Callable[[Tensor], Any]

# x̂₀ from x_t = a·x₀ + σ·ε and a network's output. v is a·ε − σ·x₀, the velocity is ε − x₀,
# and the velocity to data is x₀ − ε.
X0_FROM: dict[str, Callable[[Tensor, Tensor, float, float], Tensor]] = {
    "eps": lambda x_t, eps, a, sigma: (x_t - sigma * eps) / a,
    "x0": lambda x_t, x0, a, sigma: x0,
    "v": lambda x_t, v, a, sigma: (a * x_t - sigma * v) / (a**2 + sigma**2),
    "velocity": lambda x_t, velocity, a, sigma: (x_t - sigma * velocity) / (a + sigma),
    "velocity_to_data": lambda x_t, velocity, a, sigma: (x_t + sigma * velocity) / (a + sigma),
    "score": lambda x_t, score, a, sigma: (x_t + sigma**2 * score) / a,
}
NOISE_TARGETS = ("eps", "score")  # Their x̂₀ is divided by a, which magnifies errors.
FLOW_TARGETS = ("velocity", "velocity_to_data")
TIME_INPUTS = ("index", "fraction")
SLOW_PARAMETER_COUNT = 10**7
MAX_PROBE_SAMPLES, MAX_PROBE_ELEMENTS = 16, 2**14


class WrappedModel(Model):
    """It keeps no copy of the network, so it follows later training and moves between devices."""

    min_grid_time = 1.0

    def __init__(
        self,
        net: Network,
        predicts: str,
        shape: tuple[int, ...],
        schedule: Schedule,
        time: str | TimeInput,
        data_range: DataRange | Literal["auto"] | None,
    ) -> None:
        self.net, self.predicts, self.time, self.sample_shape = net, predicts, time, shape
        self.schedule = self.trained_schedule = schedule
        is_image = len(shape) == 3 and shape[0] in (1, 3)
        self._is_range_assumed = data_range == "auto" and is_image
        self._is_never_clipped = data_range is None
        self.data_range = (UNIT_RANGE if is_image else None) if data_range == "auto" else data_range
        self._tracker, self._script_modules = ModuleTracker(net), SCRIPT_MODULES.get()
        self._levels = schedule.levels.tolist()
        self._time_is_integer = time == "index"
        self._range_cache: list[RangeProbe] = []  # One entry, shared with `under` copies.
        self._batch_size = 1  # Of the latest call that succeeded.
        try:
            with torch.random.fork_rng([]):  # Dropout may run before its module is found.
                self.has_x0_variance = self.predict_moments(*self._make_top_input(1))[1] is not None
        except InputError as error:
            if not _may_need_other_batch_size(error):
                raise
            self.has_fixed_batch = self.has_x0_variance = True  # A run checks both.
        self.has_integer_timesteps = self._time_is_integer

    def __repr__(self) -> str:
        name = getattr(self.net, "__name__", type(self.net).__name__)
        return f"wrap({name}, predicts={self.predicts!r}, shape={self.sample_shape})"

    @property
    def device(self) -> torch.device:
        return self._tracker.get_first_weight(torch.empty(0, device=CPU)).device

    @property
    def state_device(self) -> torch.device | None:
        return None if self.device == CPU else self.device

    @property
    def is_slow(self) -> bool:
        weights = [weight for module in self._tracker.modules for weight in module.parameters()]
        return (
            sum(weight.numel() for weight in weights if weight.device == CPU) > SLOW_PARAMETER_COUNT
        )

    @property
    def needs_clip(self) -> bool:  # type: ignore[override]
        """Measured on the current weights, at one call."""
        if self.data_range is None or self.predicts not in NOISE_TARGETS:
            return False
        y, max_level = self._make_top_input(self._batch_size)
        return exceeds_pixel_range(self.denoise(y, max_level), max_level, self.data_range)

    def should_clip(
        self, batch_size: int, is_preferred: bool = False, start: Start | None = None
    ) -> bool:
        """An assumed range is applied only if the network's own samples lie in it."""
        if self.data_range is None or not (is_preferred or self.predicts in NOISE_TARGETS):
            return False
        y, max_level = self._make_top_input(batch_size)
        x0_hat = self.denoise(y, max_level)
        is_needed = self.predicts in NOISE_TARGETS and exceeds_pixel_range(
            x0_hat, max_level, self.data_range
        )
        if not (is_needed or is_preferred):
            return False
        is_exceeded = self._is_range_assumed and self._exceeds_assumed_range(
            y, x0_hat, is_needed, start
        )
        if is_exceeded and is_needed:
            raise InputError("data_range_required")
        return not is_exceeded

    def clip_x0(self, x0_hat: Tensor) -> Tensor:
        return x0_hat if self._is_never_clipped else super().clip_x0(x0_hat)

    def check_data_range(self, x0: Tensor) -> None:
        if self._is_range_assumed and exceeds_magnitude(x0):
            raise InputError("data_range_required")

    def _make_top_input(self, batch_size: int) -> tuple[Tensor, float]:
        """Fixed noise and the maximum level: one sample, unless the batch size is fixed."""
        max_level, count = self._levels[-1], batch_size if self.has_fixed_batch else 1
        return max_level * create_example_batch((count, *self.sample_shape))[0], max_level

    def _exceeds_assumed_range(
        self, top_y: Tensor, top_x0_hat: Tensor, needs_clip: bool, start: Start | None
    ) -> bool:
        """Whether samples leave [-1, 1]: from pure noise, or from a `start` that holds signal."""
        count = min(MAX_PROBE_SAMPLES, math.ceil(MAX_PROBE_ELEMENTS / top_y[0].numel()))
        count = len(top_y) if self.has_fixed_batch else count
        if not (self._range_cache and self._range_cache[0].top_x0_hat.equal(top_x0_hat)):
            level = min(LOW_START_LEVEL if needs_clip else START_LEVEL, self._levels[-1])
            shape = (count, *self.sample_shape)
            self._range_cache[:] = [probe_range(self.denoise, shape, level, top_y, top_x0_hat)]
        probe = self._range_cache[0]
        if probe.is_exceeded or math.isinf(probe.max_magnitude):
            return probe.is_exceeded
        if start is None or start[1] > LOW_START_LEVEL:
            return False
        samples = sample_unclipped(self.denoise, start[0][:count].detach(), start[1])
        return exceeds_magnitude(samples, probe.max_magnitude)

    def denoise(self, y: Tensor, level: float) -> Tensor:
        return self.predict_moments(y, level)[0]

    def predict_moments(self, y: Tensor, level: float) -> tuple[Tensor, StepVariance | None]:
        """Return x̂₀ and any learned variance. `level` is mapped to the nearest trained one."""
        schedule_point = self._find_nearest_point(level)
        x_t = schedule_point.a * math.sqrt((1 + schedule_point.level**2) / (1 + level**2)) * y
        output, *variance = self._call_network(x_t, schedule_point.t).split(y.shape[1], dim=1)
        x0_hat = X0_FROM[self.predicts](x_t, output, schedule_point.a, schedule_point.sigma)
        if schedule_point.t == 1 and level < 0.999 * schedule_point.level:
            x0_hat = extrapolate_x0(y, x0_hat, level, schedule_point.level)
        return x0_hat, StepVariance(variance[0]) if variance else None

    def _find_nearest_point(self, level: float) -> SchedulePoint:
        schedule, levels = self.trained_schedule, self._levels
        above = min(max(bisect_left(levels, level), 1), schedule.T)
        t = above - 1 if level**2 < levels[above - 1] * levels[above] else above
        is_on_table = self.has_integer_timesteps or math.isclose(level, levels[t])
        return schedule.at(t if is_on_table else schedule.time_of(level))

    def _call_network(self, x_t: Tensor, t: float) -> Tensor:
        """Return the network's validated output, in x_t's dtype and on its device."""
        output, network_input = self._run_module(x_t, t)
        output = getattr(output, "sample", output)
        count, channels, *sizes = expected = tuple(x_t.shape)
        shapes = [(size, *sizes) for size in (channels, 2 * channels)]
        if not isinstance(output, Tensor) or output.shape[1:] not in shapes:
            raise InputError("network_output", expected=expected, given=describe_type(output))
        if len(output) != count:
            raise InputError("network_batch_size", expected=count, actual=len(output))
        output = _cast_like(output, x_t)
        # The sum is the quicker test. A diverged input is not reported as a network error.
        is_finite = math.isfinite(output.detach().sum()) or output.isfinite().all()
        if not is_finite and network_input.isfinite().all():
            raise InputError("network_not_finite", predicts=self.predicts, t=t)
        self._batch_size = count
        return output

    def _run_module(self, x_t: Tensor, t: float, may_retry: bool = True) -> tuple[Any, Tensor]:
        """The network's output, and its input in the dtype and on the device of its weights."""
        network_input = _cast_like(x_t, self._tracker.get_first_weight(x_t))
        is_differentiable = torch.is_grad_enabled() and x_t.requires_grad
        try:
            with (
                install_modules(self._script_modules),
                self._tracker.evaluate_modules(is_differentiable, inspect.currentframe()),
            ):
                # Pass a copy: the network may write into its input.
                return self.net(
                    x_t.clone() if network_input is x_t else network_input,
                    self._encode_timestep(t, network_input),
                ), network_input
        except Exception as error:
            if is_out_of_memory(error):
                raise
            weight = self._tracker.get_first_weight(x_t)  # The call may have found a new module.
            if may_retry and (weight.dtype, weight.device) != (
                network_input.dtype,
                network_input.device,
            ):
                return self._run_module(x_t, t, may_retry=False)
            cause = f"{type(error).__name__}: {error}"
            raise InputError(
                "network_failed", given=describe_type(network_input), t=t, cause=cause
            ) from error

    def _encode_timestep(self, t: float, x_t: Tensor) -> Any:
        """The network's second argument."""
        create_full = partial(torch.full, (len(x_t),), device=x_t.device)
        if self.time == "index":
            return create_full(round(t) - 1, dtype=torch.int64)
        if isinstance(self.time, str):
            fraction = t / self.trained_schedule.T
            is_reversed = self.predicts == "velocity_to_data"
            return create_full(1 - fraction if is_reversed else fraction, dtype=x_t.dtype)
        time_input = self.time(create_full(t, dtype=torch.promote_types(x_t.dtype, torch.float32)))
        self._time_is_integer = (
            isinstance(time_input, Tensor) and not time_input.is_floating_point()
        )
        return time_input


def _cast_like(x: Tensor, like: Tensor) -> Tensor:
    """`x.to(like)`, with the dtype changed on the CPU's side: MPS has no float64."""
    if x.device == CPU:
        return x.to(like.dtype).to(like.device)
    return x.to(like.device).to(like.dtype)


def _may_need_other_batch_size(error: InputError) -> bool:
    """Whether a call on one sample may have failed because the network has a label per sample.

    An error inside a convolution or a linear layer is about `shape`, not about the batch size.
    """
    cause = error.__cause__
    if not isinstance(cause, RuntimeError | ValueError | AssertionError):
        return error.key == "network_batch_size"
    *_, (frame, _) = traceback.walk_tb(cause.__traceback__)
    layers = ("torch.nn.modules.conv", "torch.nn.modules.linear")
    return frame.f_globals.get("__name__") not in layers


def wrap(
    net: Network,
    predicts: str = "eps",
    shape: Sequence[int] | None = None,
    schedule: Schedule | None = None,
    time: str | TimeInput | None = None,
    data_range: Sequence[float] | Literal["auto"] | None = "auto",
) -> WrappedModel:
    """A model of `net(x_t, time)`, which was trained under `schedule`.

    `predicts` is "eps", "x0", "v", "velocity", "velocity_to_data" or "score", and `shape` that of
    one sample. `schedule` defaults to flow for the two velocities, and otherwise to linear.
    `time` is what the network is given for each sample: "index" (t − 1, as int64), "fraction"
    (t/T), or a function of the float tensor t. The default is "index", except for
    "velocity_to_data": there it is "fraction", which is 1 − t/T, from 0 (noise) to 1 (data).
    `data_range` is the (minimum, maximum) of the training data, or None if that is unbounded.
    "auto" assumes (-1, 1) for images, and tests the assumption before a run relies on it.
    """
    if not callable(net) or isinstance(net, type):
        raise InputError("not_a_network", given=describe_type(net))
    predicts = validate_choice("predicts", predicts, X0_FROM)
    if schedule is None:
        schedule = create_schedule("flow" if predicts in FLOW_TARGETS else "linear")
    if validate_schedule(schedule).has_zero_terminal_snr and predicts in NOISE_TARGETS:
        raise InputError("zero_terminal_snr", setting="predicts", value=predicts)
    if time is None:
        time = "fraction" if predicts == "velocity_to_data" else "index"
    is_auto = isinstance(data_range, str) and data_range == "auto"
    return WrappedModel(
        net,
        predicts,
        validate_sample_shape(shape),
        schedule,
        time if callable(time) else validate_choice("time", time, TIME_INPUTS),
        "auto" if is_auto else None if data_range is None else parse_data_range(data_range),
    )
