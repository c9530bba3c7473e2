"""What a view yields: a Scene, and then the Keyframes that fill its tracks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from markupsafe import Markup

from explorer.scene.layers import Layer, Timeline
from explorer.scene.tracks import Values, group_by_track, merge_values
from explorer.texts import format_text

FRAME_BUDGET_BYTES = 64_000_000
MAX_FRAMES = 250


@dataclass(frozen=True)
class Scene:
    layers: Sequence[Layer]
    constants: Values = field(default_factory=dict)  # The values of constant tracks.
    code: str = ""  # Lines of Python that compute what it shows.
    models: Sequence[str] = ()  # The names of the models that it runs.


@dataclass(frozen=True)
class Keyframes:
    """For each track, one value for each of the positions. Positions may arrive in any order."""

    positions: Sequence[int]
    tracks: Values


# None marks a pause between two units of work, in which the worker may run another job.
Stream = Iterator[Scene | Keyframes | None]


def create_keyframe(position: int, *values: Values) -> Keyframes:
    """Return the Keyframes that holds `values` at one position."""
    return Keyframes([position], group_by_track([merge_values(values)]))


def create_keyframes(positions: Sequence[int], *values: Values) -> Keyframes:
    """Return the Keyframes that holds `values`, each from `Track.bind_values`, at `positions`."""
    return Keyframes(positions, merge_values(values))


class FrameSelection:
    """The indices in 0..last that fit the frame budget: uniformly spaced, with both ends."""

    def __init__(self, last: int, bytes_per_frame: int = 1, max_count: int = MAX_FRAMES) -> None:
        capacity = max(2, min(max_count, FRAME_BUDGET_BYTES // bytes_per_frame))
        self.indices = [*range(0, last, max(1, math.ceil(last / (capacity - 1)))), last]

    def create_timeline(self, label: Markup, name: str, ends: tuple[str, str]) -> Timeline:
        """Return a timeline of the selected frames, with a note if any were dropped."""
        kept, total = len(self.indices), self.indices[-1] + 1
        note = format_text("timeline.key_frames", kept=kept, total=total) if kept < total else ""
        return Timeline(kept - 1, label, name, ends, follows=True, note=note)

    def create_keyframe(self, index: int, values: Callable[[], Values]) -> Keyframes | None:
        """Return the keyframe of frame `index`, or None without calling `values` if dropped."""
        return (
            create_keyframe(self.indices.index(index), values()) if index in self.indices else None
        )
