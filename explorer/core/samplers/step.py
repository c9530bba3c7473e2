"""One step of a sampler, from x_t to x_u at the next time on its grid."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from explorer.core.model import Model, Prediction, compute_prediction
from explorer.core.noise import NoiseStream
from explorer.core.normal import Normal
from explorer.core.posterior import Transition
from explorer.core.schedule import SchedulePoint

Rule = Callable[["Step"], Tensor]  # Returns x_u.
RuleFactory = Callable[..., Rule]  # (times, **options) -> the rule for one run, with its state.
Edit = Callable[[Normal, "Step"], Normal]  # Changes a DDPM or DDIM step's Gaussian before the draw.


@dataclass(eq=False)
class Step:
    """The inputs of a step rule and a record of its calls. The loop yields it with `x_u` set."""

    model: Model
    now: Prediction  # x_t, and the model's prediction for it.
    u: SchedulePoint  # The schedule at the end of the step.
    noise: NoiseStream
    clip: bool
    calls: int  # Network calls for each sample, since the run began.
    probes: list[Prediction] = field(default_factory=list)  # The rule's intermediate points.
    transition: Transition | None = None  # If it was a DDPM or DDIM step.
    x_u: Tensor = field(init=False, repr=False)  # The state at the end of the step.

    @property
    def t(self) -> SchedulePoint:
        """The schedule at the start of the step."""
        return self.now.moment

    @property
    def h(self) -> float:
        """λ_u − λ_t."""
        return self.u.lam - self.t.lam

    @property
    def dt(self) -> float:
        """u − t: negative when sampling."""
        return self.u.t - self.t.t

    def copy_to_device(self, device: torch.device) -> Step:
        """Return this finished step with its tensors on `device`."""
        probes = [probe.copy_to_device(device) for probe in self.probes]
        step = replace(self, now=self.now.copy_to_device(device), probes=probes)
        step.x_u = self.x_u.to(device)
        return step

    def get_intermediate_point(self, fraction: float) -> SchedulePoint:
        """Return the schedule point at λ_t + fraction·h."""
        return self.get_schedule_point(
            self.model.schedule.time_of(self.t.level * math.exp(-fraction * self.h))
        )

    def get_schedule_point(self, t: float) -> SchedulePoint:
        """Return the schedule point at `t`, rounded within the step if the model needs integers."""
        if self.model.has_integer_timesteps and self.dt < 0:
            t = max(min(round(t), math.ceil(self.t.t) - 1), self.u.t)
        elif self.model.has_integer_timesteps:
            t = min(max(round(t), math.floor(self.t.t) + 1), self.u.t)
        return self.model.schedule.at(t)

    def predict(self, x: Tensor, moment: SchedulePoint) -> Prediction:
        """Return the model's prediction for `x` at `moment`, and add its cost to `calls`."""
        self.calls += self.model.calls_per_guess
        self.probes.append(compute_prediction(self.model, x, moment, self.clip))
        return self.probes[-1]

    def z(self) -> Tensor:
        """Return a new sample of N(0, I) with the shape of x_t."""
        return self.noise.sample_like(self.now.x)
