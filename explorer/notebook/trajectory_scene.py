"""The scene of `ex.show(run)`: a trajectory of images or of 2-D points along a timeline."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import isqrt

import numpy as np
from torch import Tensor

from explorer.core.model import Model, validate_model
from explorer.core.samplers.loop import Run, Trajectory
from explorer.core.validation import convert_to_tensor
from explorer.errors import InputError, describe_type
from explorer.progress import track_progress
from explorer.scene.equations import render_html
from explorer.scene.layers import Image, Layer, Plane, Row, Text
from explorer.scene.marks import Points, Tails
from explorer.scene.stream import MAX_FRAMES, FrameSelection, Keyframes, Scene, create_keyframe
from explorer.scene.tracks import Array, Number, Pixels, Tracks, Values, merge_values
from explorer.texts import format_text
from explorer.views.playback import iterate_frames

MAX_IMAGES, MAX_POINTS, TAIL_COUNT = 16, 2000, 24
MAX_LATENT_IMAGES, MAX_LATENT_FRAMES = 4, 26  # Each one costs a call of the decoder.
MAX_STATIC_ZOOM = 3  # If the extents of the frames differ by more, the window follows them.
MAX_COORDINATE = 1e4  # A diverged point is drawn no further out.

# The time of a frame, if it is known, and its batches: x_t, and x̂₀ if that is known.
type State = tuple[float | None, Sequence[Tensor]]


class Live(Tracks):
    index, t, extent = Number("{}"), Number("{:.4g}"), Number("{:.3g}")
    window, x, x0_hat = Array(), Array(), Array()


@dataclass(frozen=True)
class Recording:
    """`states` yields `step_count` + 1 frames, each with batches of `shape`."""

    states: Iterable[State]
    step_count: int
    shape: tuple[int, ...]
    model: Model | None


def build_trajectory_scene(
    run: object, model: Model | None = None, times: object = None
) -> list[Scene | Keyframes]:
    """Return the scene and the keyframes of a Trajectory, or of a sequence of states."""
    recording = _parse_run(run, model, times)
    model, (batch_size, *sample_shape) = recording.model, recording.shape
    is_points = sample_shape == [2]
    if model is not None and not model.any_size:
        sample_shape = list(model.data_space.image_shape)
    if not is_points and (len(sample_shape) != 3 or sample_shape[0] not in (1, 3)):
        raise InputError("state_shape", shape=recording.shape)
    max_count, max_frames = MAX_POINTS if is_points else MAX_IMAGES, MAX_FRAMES
    if model is not None and model.data_space.is_latent:
        max_count, max_frames = MAX_LATENT_IMAGES, MAX_LATENT_FRAMES
    count = min(batch_size, max_count)
    frame_bytes = 2 * count * int(np.prod(sample_shape))
    selection = FrameSelection(recording.step_count, frame_bytes, max_frames)

    frames: list[State] = []
    invalid_indices = []
    states = track_progress(recording.states, recording.step_count + 1, "show")
    for index, (t, batches) in enumerate(states):
        if not batches[0].isfinite().all():
            invalid_indices.append(index)
        if index in selection.indices:
            frames.append((t, [_convert_for_display(x[:count], model) for x in batches]))

    panes, values = (_build_planes if is_points else _build_images)([x for _, x in frames])
    label = "run.step" if frames[0][0] is None else "run.step_at"
    timeline = selection.create_timeline(
        render_html(label, index=Live.index, steps=recording.step_count, t=Live.t),
        format_text("timeline.run_name"),
        (format_text("run.start"), format_text("run.end")),
    )
    layers: list[Layer] = [panes, timeline]
    if count < batch_size:
        layers.append(Text(render_html("run.subset", count=count, batch_size=batch_size)))
    if invalid_indices:
        layers.append(Text(render_html("run.not_finite", index=invalid_indices[0])))
    keyframes = [
        create_keyframe(position, Live.index(index), {} if t is None else Live.t(t), each)
        for position, (index, (t, _), each) in enumerate(
            zip(selection.indices, frames, values, strict=True)
        )
    ]
    return [Scene(layers), *keyframes]


def _parse_run(run: object, model: Model | None, times: object) -> Recording:
    if isinstance(run, Run):
        raise InputError("run_has_no_steps")
    if isinstance(run, Trajectory):
        if model is not None or times is not None:
            raise InputError("trajectory_has_model")
        return Recording(_iterate_states(run), len(run.times) - 1, (*run.start.shape,), run.model)
    if not isinstance(run, Iterable) or getattr(run, "ndim", 1) == 0:
        raise InputError("not_states", value=describe_type(run))
    # Cloned, because a generator may yield one tensor that it then updates in place.
    states = [_validate_state(state).clone() for state in run]
    if len(states) < 2:
        raise InputError("state_count", count=len(states))
    shape = tuple(states[0].shape)
    for index, state in enumerate(states):
        if state.shape != shape:
            raise InputError("state_shapes", first=shape, index=index, shape=tuple(state.shape))
    if model is not None:
        validate_model(model).check_shape(shape)
    frames = zip(_validate_times(times, len(states)), ([x] for x in states), strict=True)
    return Recording(frames, len(states) - 1, shape, model)


def _iterate_states(run: Trajectory) -> Iterator[State]:
    if len(run.times) < 2:
        raise InputError("state_count", count=len(run.times))
    ends_clean = run.times[-1] == 0  # Otherwise the last frame has no x̂₀.
    for frame in iterate_frames(run):
        yield frame.t, [frame.x, frame.x0_hat] if ends_clean else [frame.x]


def _validate_state(state: object) -> Tensor:
    error = InputError("not_states", value=describe_type(state))
    x = convert_to_tensor(state, error, dtype=None).detach()
    if x.ndim < 2 or not x.numel() or not x.is_floating_point():
        raise error
    return x.float()


def _validate_times(times: object, count: int) -> list[float | None]:
    if times is None:
        return [None] * count
    error = InputError("state_times", count=count, value=describe_type(times))
    values = convert_to_tensor(times, error)
    if values.shape != (count,):
        raise error
    return values.tolist()


def _convert_for_display(x: Tensor, model: Model | None) -> Tensor:
    """Return finite points, or decoded images, on the CPU."""
    x = x.detach().float().nan_to_num(0, 0, 0)
    if x.ndim == 2:
        return x.cpu().clamp(-MAX_COORDINATE, MAX_COORDINATE)
    return x if model is None else model.data_space.decode(x).cpu().nan_to_num(0, 0, 0)


def _build_images(frames: list[Sequence[Tensor]]) -> tuple[Row, list[Values]]:
    class Images(Tracks):
        x, x0_hat = (Pixels(isqrt(len(frames[0][0]) - 1) + 1) for _ in range(2))

    panes = [
        Image(render_html("run.x"), Images.x, id="run-xt"),
        Image(render_html("run.x0_hat"), Images.x0_hat, role="prediction"),
    ]
    tracks = Images.x, Images.x0_hat
    values = [
        merge_values(track(x) for track, x in zip(tracks, batches, strict=False))
        for batches in frames
    ]
    return Row(panes[: len(frames[0])], "large"), values


def _build_planes(frames: list[Sequence[Tensor]]) -> tuple[Row, list[Values]]:
    extents = np.array([1.1 * max(float(x.abs().max()), 1e-6) for x, *_ in frames])
    is_static = extents.max() <= MAX_STATIC_ZOOM * extents[-1] <= MAX_STATIC_ZOOM**2 * extents[0]
    extents = np.maximum(extents, extents.max() if is_static else min(extents[0], extents[-1]))
    caption = render_html("run.window", extent=Live.extent)
    marks = Points(Live.x, "plain"), Tails(Live.x, "noise", TAIL_COUNT, len(frames))
    panes = [
        Plane(render_html("run.x"), Live.window, marks, caption),
        Plane(
            render_html("run.x0_hat"),
            Live.window,
            [Points(Live.x0_hat, "prediction")],
            caption,
            "prediction",
        ),
    ]
    tracks = Live.x, Live.x0_hat
    values = [
        merge_values(track(x) for track, x in zip(tracks, batches, strict=False))
        | Live.window(np.array([0, 0, extent]))
        | Live.extent(extent)
        for batches, extent in zip(frames, extents, strict=True)
    ]
    return Row(panes[: len(frames[0])], "large"), values
