"""Streams the estimate of an image's bound, on a timeline of the evaluated timesteps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from explorer.core.likelihood.bound import DEFAULT_CALLS, Bound, BoundEstimate, Probe
from explorer.errors import InputError
from explorer.scene import plots
from explorer.scene.equations import render_html
from explorer.scene.layers import Timeline
from explorer.scene.stream import FrameSelection, Scene, Stream, create_keyframe, create_keyframes
from explorer.scene.tracks import Number, Pixels, Values
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_keywords, format_program
from explorer.views.display import decode_states
from explorer.views.settings import IntegerField, declare_setting
from explorer.views.start import Start, start_from_image
from explorer.views.view import Resources, SharedSettings, T

MAX_REFINEMENTS = 40


def declare_calls(**options: Any) -> int:
    return declare_setting(DEFAULT_CALLS, IntegerField(2, common.MAX_STEPS), **options)


@dataclass(frozen=True)
class BoundSettings(SharedSettings):
    model: str = common.declare_model()
    reverse_variance: str = common.declare_variance("large", follows=True)
    calls: int = declare_calls()


def start_in_pixel_space(settings: BoundSettings, resources: Resources) -> Start:
    """Return the client's clean image. Raise InputError if the model's states are latents."""
    start = start_from_image(settings, resources, settings.model)
    if start.model.data_space.is_latent:
        raise InputError("bound_needs_pixel_model", model=settings.model, control="model")
    return start


class BoundPlayback:
    """`image_count` is the number of image panes that change with t, for the frame budget."""

    t, call_count = Number("{}"), Number("{}")
    x0, x, x0_hat = Pixels(), Pixels(), Pixels()

    def __init__(self, settings: BoundSettings, start: Start, x0: Tensor, image_count: int) -> None:
        self._settings, self._start = settings, start
        arguments = (settings.calls, settings.seed, settings.reverse_variance)
        self.estimate = BoundEstimate(start.model, x0, *arguments)
        times = self.estimate.times  # In order of decreasing importance.
        capacity = len(
            FrameSelection(len(times) - 1, 1 + image_count * 3 * x0[0, 0].numel()).indices
        )
        self.retained_times = sorted(times[:capacity])

    def format_code(self, result: str) -> str:
        arguments = self._settings
        options = format_keywords(
            calls=arguments.calls, seed=arguments.seed, variance=arguments.reverse_variance
        )
        return format_program(*self._start.code, f"bound = ex.elbo(model, x, {options})", result)

    def build_timeline(self) -> Timeline:
        return Timeline(
            len(self.retained_times) - 1,
            render_html("timeline.t", t=self.t),
            format_text("timeline.t_name"),
            (format_text("timeline.at", t=1), format_text("timeline.at", t=T)),
            shared=True,
            note=format_text("probing.note", kept=len(self.retained_times)),
            shares=[t / T for t in self.retained_times],
        )

    def compute_image_values(self, probe: Probe) -> Values:
        x, x0_hat = (decode_states(self._start.model, x) for x in (probe.now.x, probe.now.x0_hat))
        return self.x(x) | self.x0_hat(x0_hat)

    def stream_keyframes(
        self,
        at_probe: Callable[[Probe], Values] = lambda _: {},
        overall: Callable[[Bound], Values] = lambda _: {},
        along: Callable[[Bound, list[int]], Values] = lambda *_: {},
    ) -> Stream:
        """Yield `at_probe` per call, and at intervals `overall` and `along` the retained times."""
        count = len(self.estimate.times)
        for call_count, probe in enumerate(self.estimate, 1):
            if probe.t in self.retained_times:
                yield create_keyframe(
                    self.retained_times.index(probe.t), self.t(probe.t), at_probe(probe)
                )
            if call_count % math.ceil(count / MAX_REFINEMENTS) and call_count not in (1, count):
                yield None
                continue
            bound = self.estimate.current_bound
            yield create_keyframe(0, self.call_count(call_count), overall(bound))
            ready_times = [t for t in bound.times.tolist() if t in self.retained_times]
            yield create_keyframes(
                [self.retained_times.index(t) for t in ready_times], along(bound, ready_times)
            )


def build_log_t_axis() -> dict[str, Any]:
    return plots.create_axis(
        "t",
        0.9,
        1.1 * T,
        log=True,
        tickvals=[1, 10, 100, 1000],
        tickformat="d",
        name=plots.format_quantity("t"),
    )


def stream_with_fitted_axis(
    build_scene: Callable[[float], Scene],
    stream: Stream,
    default_max: float,
    get_required_max: Callable[[], float],
) -> Stream:
    """Yield the scene for `default_max`, then `stream`. Replay both if the axis is too short."""
    yield build_scene(default_max)
    sent = []
    for message in stream:
        sent.append(message)
        yield message
    if get_required_max() > default_max:
        yield build_scene(1.1 * get_required_max())
        yield from filter(None, sent)
