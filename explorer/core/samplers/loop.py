"""The one loop that drives every step rule."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any

from torch import Tensor

from explorer.core.data_range import DataRange
from explorer.core.display import HtmlDisplayMixin
from explorer.core.model import Model, compute_prediction
from explorer.core.noise import NoiseStream
from explorer.core.samplers.registry import Sampler
from explorer.core.samplers.step import Edit, Step
from explorer.errors import describe_type, validate_integer
from explorer.progress import track_progress


@dataclass(frozen=True)
class Run(HtmlDisplayMixin):
    """The final batch of a run, and its cost. It retains no intermediate step."""

    result: Tensor  # The last state, on the device of the initial batch.
    calls: int  # Network calls for each sample.
    data_range: DataRange | None = None  # The model's, for display.

    def __repr__(self) -> str:
        return f"Run(result=<{describe_type(self.result)}>, calls={self.calls})"


@dataclass(frozen=True)
class Trajectory:
    """A validated plan for one run. Iterating it computes the steps, and retains none of them."""

    model: Model
    sampler: Sampler
    start: Tensor
    times: list[float]
    seed: int
    clip: bool
    options: Mapping[str, Any]  # The sampler's: `eta` for DDIM, and `variance` for DDPM.
    edit: Edit | None = None  # Only DDPM and DDIM accept one.
    first: int = 0  # The index of its first sample, if it is part of a larger batch.

    @property
    def eta(self) -> float:
        return float(self.options.get("eta", 0.0))

    @property
    def variance(self) -> str:
        return str(self.options.get("variance", "small"))

    def __iter__(self) -> Iterator[Step]:
        """Yield each step with its tensors on the device of `start`."""
        device = self.start.device
        for step in self.iterate_on_device():
            yield step if step.x_u.device == device else step.copy_to_device(device)

    def iterate_on_device(self) -> Iterator[Step]:
        """Yield each step with its tensors on `model.state_device`, without synchronising it."""
        model, calls = self.model, 0
        options = {**self.options, "edit": self.edit} if self.edit else self.options
        rule = self.sampler.create_rule(self.times, **options)
        noise = NoiseStream(self.seed, "reverse", self.start.shape, self.first)
        x = self.start if self.sampler.is_custom else model.move_to_state_device(self.start)
        for t, u in pairwise(map(model.schedule.at, self.times)):
            # Inversion starts at x₀, where ε̂ is undefined, so that step predicts at u instead.
            is_clean = t.sigma == 0
            prediction = compute_prediction(
                model, *((u.a * x, u) if is_clean else (x, t)), self.clip
            )
            step = Step(model, prediction, u, noise, self.clip, calls + model.calls_per_guess)
            step.x_u = prediction.x + u.sigma * prediction.eps_hat if is_clean else rule(step)
            x, calls = step.x_u, step.calls
            yield step

    def run(self, steps: int | None = None) -> Run:
        """Take all steps, or only the first `steps`. The result is on the device of `start`."""
        step_count = len(self.times) - 1
        steps = step_count if steps is None else validate_integer("steps", steps, 0, step_count)
        self.model.report_duration(len(self.start) * steps * self.sampler.calls_per_step)
        x, calls = self.start, 0
        for step in track_progress(
            islice(self.iterate_on_device(), steps), steps, self.sampler.label
        ):
            x, calls = step.x_u, step.calls
        return Run(x.to(self.start.device), calls, self.model.data_range)

    def split(self, size: int) -> list[Trajectory]:
        """Return runs of at most `size` samples each. Every sample's noise is unchanged."""
        parts = enumerate(self.start.split(size))
        return [replace(self, start=part, first=self.first + i * size) for i, part in parts]
