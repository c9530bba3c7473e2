"""Conversion of a sampler's run to the keyframes of a timeline."""

import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cached_property

from markupsafe import Markup
from torch import Tensor

from explorer.core.model import Model
from explorer.core.samplers.loop import Trajectory
from explorer.core.samplers.step import Step
from explorer.scene.equations import format_time, render_html
from explorer.scene.layers import Timeline
from explorer.scene.stream import MAX_FRAMES, FrameSelection, Keyframes
from explorer.scene.tracks import Number, Tracks, Values
from explorer.texts import format_text
from explorer.views.display import count_image_values, decode_states, get_max_frame_count


@dataclass(frozen=True)
class Frame:
    """A run at one time of its grid. In the last frame, `step` is the step that ended there.

    `x` and `x0_hat` are states on the model's device. The image properties decode them on demand.
    """

    index: int
    t: float
    x: Tensor
    x0_hat: Tensor
    step: Step
    seconds: float  # Of sampling so far, without decoding.
    model: Model

    @cached_property
    def x_images(self) -> Tensor:
        return decode_states(self.model, self.x)

    @cached_property
    def x0_hat_images(self) -> Tensor:
        return self.x_images if self.x0_hat is self.x else decode_states(self.model, self.x0_hat)


def read_clock(model: Model) -> float:
    """Wait for the work that is queued on the model's device, then return the time in seconds."""
    model.synchronize()
    return time.perf_counter()


def iterate_frames(run: Trajectory) -> Iterator[Frame]:
    """Yield one frame for each time of the grid. Time spent by the consumer is not counted."""
    seconds, resumed = 0.0, read_clock(run.model)
    for index, step in enumerate(run.iterate_on_device()):
        seconds += read_clock(run.model) - resumed
        yield Frame(index, step.t.t, step.now.x, step.now.x0_hat, step, seconds, run.model)
        if index + 2 == len(run.times):
            yield Frame(index + 1, run.times[-1], step.x_u, step.x_u, step, seconds, run.model)
        resumed = read_clock(run.model)


def finish_run(run: Trajectory) -> Generator[None, None, Frame]:
    """Return the last frame, pausing after each step: `frame = yield from finish_run(run)`."""
    for frame in iterate_frames(run):
        if frame.index + 1 < len(run.times):
            yield None
    return frame


def format_timeline_ends(t_start: float) -> tuple[str, str]:
    """Return the labels of both ends of a run's timeline."""
    return format_text("timeline.at", t=f"{t_start:g}"), format_text("timeline.at", t=0)


class Cost(Tracks):
    """The NFE and the seconds of a run so far."""

    calls, seconds = Number("{}"), Number("{:.2f}")

    def compute_cost(self, frame: Frame) -> Values:
        return self.calls(frame.step.calls) | self.seconds(frame.seconds)

    def render_cost_caption(self) -> Markup:
        return render_html("pane.cost", calls=self.calls, seconds=self.seconds)


def select_frames(
    run: Trajectory, last: int, image_count: int, max_count: int = MAX_FRAMES
) -> FrameSelection:
    """Select from frames 0..`last`, each of which shows `image_count` batches of `run`'s size."""
    frame_bytes = image_count * count_image_values(run.model, run.start)
    return FrameSelection(last, frame_bytes, min(max_count, get_max_frame_count(run.model)))


class Playback:
    """A timeline for `runs` with equal step counts. See `select_frames` for the options."""

    index, t = Number("{}"), Number(format_time)

    def __init__(
        self, *runs: Trajectory, image_count: int = 1, max_count: int = MAX_FRAMES
    ) -> None:
        self._runs, self.steps = runs, len(runs[0].times) - 1
        self._frame_selection = select_frames(runs[0], self.steps, image_count, max_count)

    def build_timeline(self, label: str = "timeline.step") -> Timeline:
        html = render_html(label, index=self.index, steps=self.steps, t=self.t)
        ends = format_timeline_ends(self._runs[0].times[0])
        return self._frame_selection.create_timeline(html, format_text("timeline.run_name"), ends)

    def stream_keyframes(
        self, values: Callable[..., Values]
    ) -> Generator[Keyframes | None, None, Frame]:
        """Yield `values(*frames)`, one frame per run, at each selected step. Return the last."""
        for frames in zip(*map(iterate_frames, self._runs), strict=True):
            frame = frames[0]
            position = self.index(frame.index) | self.t(frame.t)
            yield self._frame_selection.create_keyframe(
                frame.index,
                lambda: position | values(*frames),  # noqa: B023
            )
        return frame
