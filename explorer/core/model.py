"""The interface between a model and a sampler, and the quantities derived from x̂₀."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from explorer.core.data_range import DataRange
from explorer.core.data_space import DataSpace, infer_data_space
from explorer.core.posterior import LEARNED, VARIANCES, StepVariance, VarianceOutput
from explorer.core.schedule import Schedule, SchedulePoint, validate_schedule
from explorer.core.validation import validate_batch, validate_pixel_range, validate_times
from explorer.errors import InputError, describe_type, validate_boolean, validate_choice
from explorer.texts import format_text

MIN_REPORTED_SECONDS = 10

Start = tuple[Tensor, float]  # The y = x/a and the level at which a run starts.


@dataclass(frozen=True)
class DefaultSampler:
    """The sampler that a run uses if none is named, with the arguments that suit the model."""

    name: str = "ddim"
    eta: float | None = None  # None: the sampler's own default, as for `steps`.
    steps: int | None = None

    @property
    def options(self) -> dict[str, Any]:
        """The sampler's keyword arguments for `trajectory`, without `steps`."""
        return {} if self.eta is None else {"eta": self.eta}


class Model(ABC):
    """A denoiser. It receives the noise level s = σ/a, never t, so it runs under any schedule.

    A subclass sets `schedule` and `sample_shape`, and defines `denoise`.
    """

    schedule: Schedule
    sample_shape: tuple[int, ...]  # Of one sample generated from pure noise.
    data_range: DataRange | None = None  # The interval that x̂₀ is clipped to. None: unbounded.
    needs_clip: bool = False  # Whether x̂₀ exceeds the range enough to be clipped by default.
    any_size: bool = False  # Whether it takes images of other sizes than `sample_shape`.
    has_x0_variance: bool = False  # Whether `predict_moments` also gives a learned variance.
    has_likelihood: bool = True  # Whether x̂₀ is a posterior mean, as the bound assumes.
    ode_only: bool = False  # Whether x̂₀ only encodes a velocity, as after reflow.
    calls_per_guess: int = 1  # Network calls for each sample.
    # Whether the network accepts only integer t, to which samplers then round their times.
    has_integer_timesteps: bool = False
    min_grid_time: float = 0  # A named grid steps from this t to 0, with no time between.
    has_fixed_batch: bool = False  # Whether a batch must not be split or reordered.
    default_sampler: DefaultSampler = DefaultSampler()
    _data_space: DataSpace | None = None  # None: inferred from `sample_shape` and `data_range`.

    @abstractmethod
    def denoise(self, y: Tensor, level: float) -> Tensor:
        """E[x₀ | y] for a batch y = x₀ + level·ε with level > 0, in y's dtype and on its device."""

    @property
    def data_space(self) -> DataSpace:
        """Pixels, latents or points. Assigning it also sets `sample_shape` and `data_range`."""
        return self._data_space or infer_data_space(self.sample_shape, self.data_range)

    @data_space.setter
    def data_space(self, space: DataSpace) -> None:
        self._data_space = space
        self.sample_shape, self.data_range = space.sample_shape, space.data_range

    def encode(self, images: Tensor) -> Tensor:
        """Return the clean state x₀ for images (N, C, H, W) in [-1, 1], on their device.

        For a latent model this is the encoder's mean times the scaling factor. For pixels in
        [-1, 1] it is the identity, and for pixels in another `data_range` an affine map.
        """
        states = self.data_space.encode(validate_pixel_range(validate_batch(images, "images")))
        self.check_sample_shape(tuple(states.shape))
        return states

    def decode(self, states: Tensor) -> Tensor:
        """Return the images of a batch of states, on its device, scaled to [-1, 1] and unclipped.

        For a latent model this runs the decoder. For pixels in [-1, 1] it is the identity.
        """
        states = validate_batch(states, "states")
        self.check_sample_shape(tuple(states.shape))
        return self.data_space.decode(states)

    @property
    def state_device(self) -> torch.device | None:
        """The device that holds a run's state. None: the device of the initial batch."""
        return None

    def move_to_state_device(self, x: Tensor) -> Tensor:
        """Return `x` on `state_device`. A float64 batch is not moved, since MPS lacks float64."""
        device = self.state_device
        return x if device is None or x.dtype == torch.float64 else x.to(device)

    def estimate_call_seconds(self) -> float | None:
        """Return the measured seconds of one prediction for one sample, if the model is so slow
        that a run should announce its duration, and otherwise None."""
        return None

    def report_duration(self, prediction_count: int) -> None:
        """Log how long `prediction_count` single-sample predictions take, if that is long."""
        seconds = prediction_count * (self.estimate_call_seconds() or 0)
        if seconds >= MIN_REPORTED_SECONDS:
            message = format_text("device.duration", seconds=round(seconds))
            logging.getLogger("explorer").warning(message)

    def synchronize(self) -> None:
        """Wait until `state_device` has finished its queued work, as a timing must."""
        if (device := self.state_device) is not None and device.type != "cpu":
            torch.empty(1, device=device).cpu()  # A blocking copy waits, on any kind of device.

    @property
    def is_slow(self) -> bool:
        """Whether a call takes so long that a view should request few samples."""
        return False

    @property
    def has_pixels(self) -> bool:
        """Whether its samples are images, whose 8-bit values span `data_range`."""
        is_bounded_image = self.data_range is not None and len(self.sample_shape) == 3
        return is_bounded_image and not self.data_space.is_latent

    def should_clip(
        self, batch_size: int, is_preferred: bool = False, start: Start | None = None
    ) -> bool:
        """The default of `clip` for a run from `start`. `is_preferred` is the sampler's."""
        return self.needs_clip or (is_preferred and self.data_range is not None)

    def clip_x0(self, x0_hat: Tensor) -> Tensor:
        """Clamp x̂₀ to `data_range`, or without one to [-1, 1]; never a latent."""
        return self.data_space.clip(x0_hat)

    def check_data_range(self, x0: Tensor) -> None:
        """Raise InputError if `data_range` is a default that the clean batch contradicts."""
        return

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise InputError unless a batch of this shape suits the model."""
        if shape[1:] != tuple(self.sample_shape):
            sizes = ", ".join(map(str, self.sample_shape))
            raise InputError("shape", expected=f"(N, {sizes})", shape=shape)

    def check_sample_shape(self, shape: tuple[int, ...]) -> None:
        """As `check_shape`, without any constraint that per-sample prompts put on N."""
        self.check_shape(shape)

    def predict_moments(self, y: Tensor, level: float) -> tuple[Tensor, VarianceOutput | None]:
        """E[x₀ | y] and, from a model with a learned variance, that output for each element."""
        return self.denoise(y, level), None

    def check_variance(self, variance: str) -> None:
        if validate_choice("variance", variance, VARIANCES) == LEARNED and not self.has_x0_variance:
            raise InputError("no_learned_variance")

    def check_score(self, user: str) -> None:
        """Raise InputError if `user`, which needs a true score, would get none from this model."""
        if self.ode_only:
            raise InputError("ode_only", user=user)

    def check_likelihood(self, variance: str) -> None:
        """Raise InputError unless the model has a bound and a likelihood with this variance."""
        self.check_score("elbo, log_likelihood")
        if self.data_space.is_latent:
            raise InputError("latent_likelihood")
        if not self.has_likelihood:
            raise InputError("no_likelihood")
        self.check_variance(variance)

    def validate_states(self, x: object, name: str = "x_t") -> Tensor:
        """Return the argument `name` in at least float32, if it is a finite batch for the model."""
        x = validate_batch(x, name)
        self.check_shape(tuple(x.shape))
        return x

    def validate_input(self, x_t: object, t: float, name: str = "x_t") -> Tensor:
        """As `validate_states`, and also refuse images on the scale 0..255 at time `t`."""
        x_t = self.validate_states(x_t, name)
        self._check_pixel_scale(x_t, self.schedule.at(t))
        return x_t

    def _check_pixel_scale(self, x_t: Tensor, schedule_point: SchedulePoint) -> None:
        if self.data_range is not None and self.has_pixels:
            validate_pixel_range(x_t, schedule_point.sigma, max(map(abs, self.data_range)))

    def predict_x0(self, x_t: Tensor, t: float | Tensor, clip: bool | None = None) -> Tensor:
        """Return x̂₀ for the batch `x_t`. `t` is one number, or one for each sample.

        `clip` clamps x̂₀ to the data range. By default it is on only if the model needs it.
        """
        x_t = self.validate_states(x_t)
        clip = self.should_clip(len(x_t)) if clip is None else validate_boolean("clip", clip)
        return self._map_over_times(
            x_t, t, lambda x, point: compute_prediction(self, x, point, clip).x0_hat
        )

    def predict_eps(self, x_t: Tensor, t: float | Tensor) -> Tensor:
        """Return ε̂ = (x_t − a·x̂₀)/σ, never clipped. `t` is one number, or one for each sample."""

        def compute_eps_hat(x: Tensor, schedule_point: SchedulePoint) -> Tensor:
            if not schedule_point.sigma:
                raise InputError("no_eps_at_zero")
            return compute_prediction(self, x, schedule_point).eps_hat

        return self._map_over_times(self.validate_states(x_t), t, compute_eps_hat)

    def _map_over_times(
        self, x_t: Tensor, t: float | Tensor, predict: Callable[[Tensor, SchedulePoint], Tensor]
    ) -> Tensor:
        """Validate `t`, and apply `predict` to the validated `x_t` once for each distinct t."""

        def predict_rows(time: float, rows: Tensor | slice) -> Tensor:
            x, point = x_t[rows], self.schedule.at(time)
            self._check_pixel_scale(x, point)
            return predict(x_t, point)[rows] if self.has_fixed_batch else predict(x, point)

        if isinstance(t := validate_times(t, len(x_t), self.schedule.T), float):
            return predict_rows(t, slice(None))
        times, order = t.sort(stable=True)
        distinct_times, counts = times.unique_consecutive(return_counts=True)
        groups = zip(distinct_times.tolist(), order.split(counts.tolist()), strict=True)
        return torch.cat([predict_rows(*group) for group in groups])[order.argsort()]

    def under(self, schedule: Schedule) -> Self:
        """Return a model that shares these weights, and reads t from another `schedule`."""
        model = copy.copy(self)
        model.schedule = validate_schedule(schedule)
        return model


def validate_model(model: object, name: str = "model") -> Model:
    if not isinstance(model, Model):
        raise InputError("not_a_model", name=name, value=describe_type(model))
    return model


@dataclass(frozen=True)
class Prediction:
    """x_t and x̂₀. ε̂ and the score are derived from them, so they reflect any clipping."""

    moment: SchedulePoint
    x: Tensor
    x0_hat: Tensor
    x0_variance: VarianceOutput | None = None  # If the model has a learned variance.

    @property
    def eps_hat(self) -> Tensor:
        """ε̂ = (x_t − a·x̂₀)/σ."""
        return (self.x - self.moment.a * self.x0_hat) / self.moment.sigma

    @property
    def score(self) -> Tensor:
        """∇ log q(x_t) ≈ −ε̂/σ."""
        return -self.eps_hat / self.moment.sigma

    def copy_to_device(self, device: torch.device) -> Prediction:
        """Return this prediction with its tensors on `device`."""
        variance = self.x0_variance
        if isinstance(variance, StepVariance):
            variance = StepVariance(variance.output.to(device), variance.is_interpolated)
        elif variance is not None:
            variance = variance.to(device)
        return Prediction(self.moment, self.x.to(device), self.x0_hat.to(device), variance)


def compute_prediction(
    model: Model, x: Tensor, schedule_point: SchedulePoint, clip: bool = False
) -> Prediction:
    x0_hat, x0_variance = (
        model.predict_moments(x / schedule_point.a, schedule_point.level)
        if schedule_point.sigma
        else (x, None)
    )
    return Prediction(schedule_point, x, model.clip_x0(x0_hat) if clip else x0_hat, x0_variance)
