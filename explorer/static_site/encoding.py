"""Encodes a complete scene within a size budget, by keeping only key frames of a long run."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from explorer.scene.layers import Plot, Row, Timeline
from explorer.scene.marks import Trail
from explorer.scene.sending import encode_stream
from explorer.scene.stream import Keyframes, Scene, create_keyframe
from explorer.scene.tracks import Values
from explorer.texts import format_text

type Messages = list[Scene | Keyframes]


@dataclass(frozen=True)
class Budget:
    """A scene's target size. It keeps `min_intervals` steps even if it then exceeds the target."""

    byte_count: int
    min_intervals: int


DEFAULT_SCENE_BUDGET, OTHER_SCENE_BUDGET = Budget(2_500_000, 20), Budget(1_200_000, 10)


def encode_scene(
    messages: Messages, budget: Budget, required_positions: Collection[int] = ()
) -> bytes:
    """Return the wire format of `messages`, subsampled if it would exceed `budget`."""
    content = _join_messages(messages)
    scene, *keyframes = messages
    assert isinstance(scene, Scene)
    timeline = next((layer for layer in scene.layers if isinstance(layer, Timeline)), None)
    if not timeline or any(isinstance(message, Scene) for message in keyframes):
        return content
    max_stride = timeline.last // timeline.step // budget.min_intervals
    step = timeline.step * min(math.ceil(len(content) / budget.byte_count), max_stride)
    if step <= timeline.step or len(keyframes) < 2:  # One message is a table of numbers.
        return content
    kept = {*range(0, timeline.last, step), timeline.last, timeline.opens_at}
    kept |= {position for position in required_positions if position < timeline.last}
    is_uniform = all(position % step == 0 for position in kept)
    subsampled_timeline = replace(
        timeline,
        step=step if is_uniform else timeline.step,  # The slider must reach every kept position.
        note=format_text("site.key_frames", kept=len(kept)),
    )
    layers = [subsampled_timeline if layer is timeline else layer for layer in scene.layers]
    subsampled = subsample_keyframes(messages, kept, _find_trail_tracks(scene))
    return _join_messages([replace(scene, layers=layers), *subsampled])


def subsample_keyframes(
    messages: Messages, kept_positions: Collection[int], dense_tracks: Collection[str]
) -> Iterator[Keyframes]:
    """Yield keyframes that give every track its original value at each of `kept_positions`.

    Only `dense_tracks` also keep their values at the other positions.
    """
    frames: dict[int, Values] = defaultdict(dict)
    for message in messages:
        if isinstance(message, Keyframes):
            for track, values in message.tracks.items():
                for position, value in zip(message.positions, values, strict=True):
                    frames[position][track] = value
    pending: Values = {}
    for position in sorted({*frames, *kept_positions}):
        pending |= frames[position]
        names = [name for name in pending if position in kept_positions or name in dense_tracks]
        if names:
            yield create_keyframe(position, {name: pending.pop(name) for name in names})


def _find_trail_tracks(scene: Scene) -> set[str]:
    """Return the tracks of which a plot draws all keyframes at once."""
    cells = [cell for layer in scene.layers if isinstance(layer, Row) for cell in layer.cells]
    marks = [mark for cell in cells if isinstance(cell, Plot) for mark in cell.marks]
    return {track.name for mark in marks if isinstance(mark, Trail) for track in (mark.x, mark.y)}


def _join_messages(messages: Iterable[Scene | Keyframes]) -> bytes:
    return b"".join(filter(None, encode_stream(messages)))
