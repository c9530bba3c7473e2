"""Chooses the order and precision of a view's frames, so that the last one is shown early.

A run's first and last frames are exact. An intermediate frame may be slightly lossy, and is
deferred until after the last if it would delay that. No clock is read, so a request always gives
the same messages.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from explorer.scene.layers import Timeline
from explorer.scene.residuals import ResidualCoder
from explorer.scene.stream import Keyframes, Scene, create_keyframe
from explorer.scene.tracks import Values
from explorer.scene.wire import convert_to_array, count_array_bytes, encode_message

LEAD_BYTES = 2_500_000  # Sent before the last frame: one second at 20 Mbit/s.
BYTES_PER_PAUSE = 6_000  # Added to that, since a long run gives the link more time.
MAX_DEFERRED_BYTES = 16_000_000  # Of one run's deferred frames, uncompressed.
# A bundled model makes large frames faster than the page draws them, and encoding, decoding and
# drawing them takes cores from the network. So only every fifth step is sent before the end.
LARGE_FRAME_BYTES, LIVE_STEP_INTERVAL = 250_000, 5
DROPPED_BITS = 12  # Of a particle's 23-bit mantissa. It then moves by under 1/4000 of its value.


@dataclass(frozen=True)
class End:
    """The run is complete. Deferred frames may follow."""


def encode_stream(
    stream: Iterable[Scene | Keyframes | None], fast_models: Collection[str] = ()
) -> Iterator[bytes | None]:
    """Yield a view's messages as bytes, and its pauses as None. They must be decoded in order.

    Most large frames are deferred in a scene that runs only `fast_models`.
    """
    sender = _Sender(Scene([]), is_fast=False)
    for message in stream:
        if isinstance(message, Scene):
            is_fast = bool(message.models) and all(name in fast_models for name in message.models)
            sender = _Sender(message, is_fast)
            yield sender.encode_scene()
        elif message is None:
            sender.record_pause()
            yield None
        else:
            yield sender.encode_keyframes(message)
    yield from sender.encode_remainder()


class _Sender:
    """Encodes the messages of one scene."""

    def __init__(self, scene: Scene, is_fast: bool) -> None:
        self._scene, self._coder = scene, ResidualCoder()
        self._is_fast, self._steps_since_live_frame = is_fast, 0
        runs = [t for t in scene.layers if isinstance(t, Timeline) and (t.follows or t.shared)]
        self._intermediate_positions = range(1, runs[0].last if runs else 0)
        self._credit = 0.0  # Bytes that may be sent before a frame is deferred.
        self._capacity = MAX_DEFERRED_BYTES
        self._visited_positions: set[int] = set()
        self._deferred: dict[int, Values] = {}
        self._furthest: dict[str, tuple[int, Any]] = {}  # Each track's position and value.

    def encode_scene(self) -> bytes:
        constants = {k: self._pack_value(k, v, True) for k, v in self._scene.constants.items()}
        return encode_message(replace(self._scene, constants=constants))

    def record_pause(self) -> None:
        self._credit += BYTES_PER_PAUSE
        self._steps_since_live_frame += 1

    def encode_keyframes(self, message: Keyframes) -> bytes | None:
        positions, tracks = message.positions, message.tracks
        only_numbers = not any(
            _is_lossy_compressible(values[0]) for values in tracks.values() if len(values)
        )
        if only_numbers and len(positions) != 1 and self._deferred.keys().isdisjoint(positions):
            return encode_message(message)  # A table of numbers needs no per-frame coding.
        frames = {p: {k: v[i] for k, v in tracks.items()} for i, p in enumerate(positions)}
        live_frames = {
            p: values for p, values in frames.items() if not self._defer_frame(p, values)
        }
        if not live_frames:
            return None
        packed = {  # Track by track, which is the order in which the reader restores them.
            k: [
                self._pack_value(k, values[k], p not in self._intermediate_positions)
                for p, values in live_frames.items()
            ]
            for k in tracks
        }
        content = encode_message(Keyframes(list(live_frames), packed))
        self._credit -= (
            count_array_bytes(content) if positions[0] in self._intermediate_positions else 0
        )
        return content

    def encode_remainder(self) -> Iterator[bytes]:
        """Yield the exact last values of tracks that stop early, End, and the deferred frames."""
        ends: dict[int, Values] = {}
        for track, (position, value) in self._furthest.items():
            if position in self._deferred:
                ends.setdefault(position, {})
            elif position in self._intermediate_positions and _is_lossy_compressible(value):
                ends.setdefault(position, {})[track] = value
        for position, values in ends.items():
            yield encode_message(
                create_keyframe(
                    position, self._pack_frame(self._deferred.pop(position, values), True)
                )
            )
        yield encode_message(End())
        for position in sorted(self._deferred):
            yield encode_message(
                create_keyframe(position, self._pack_frame(self._deferred.pop(position), False))
            )

    def _defer_frame(self, position: int, values: Values) -> bool:
        """Return whether `values` are deferred. All tracks of a position are deferred together."""
        for track, value in values.items():
            if position >= self._furthest.get(track, (0,))[0]:
                self._furthest[track] = (position, value)
        if position in self._intermediate_positions and position not in self._visited_positions:
            self._visited_positions.add(position)
            self._credit += LEAD_BYTES / len(self._intermediate_positions)
            size = sum(value.nbytes for value in values.values() if _is_lossy_compressible(value))
            self._steps_since_live_frame += 1
            is_early = self._is_fast and self._steps_since_live_frame < LIVE_STEP_INTERVAL
            should_defer = self._credit < 0 or (is_early and size >= LARGE_FRAME_BYTES)
            if should_defer and 0 < size <= self._capacity:
                self._capacity -= size
                self._deferred[position] = {}
            else:
                self._steps_since_live_frame = 0
        if position in self._deferred:
            self._deferred[position] |= values
        return position in self._deferred

    def _pack_frame(self, values: Values, exact: bool) -> Values:
        return {track: self._pack_value(track, value, exact) for track, value in values.items()}

    def _pack_value(self, track: str, value: Any, exact: bool) -> Any:
        if not _is_lossy_compressible(value):
            return value
        if (array := convert_to_array(value)).dtype == np.uint8:
            return self._coder.encode_image(track, array, exact)
        return array if exact else _round_mantissa(array)


def _is_lossy_compressible(value: Any) -> bool:
    """Return whether `value` is a uint8 image or an (N, 2) array of points."""
    if not isinstance(value, Tensor | np.ndarray) or value.ndim < 2 or 0 in value.shape:
        return False
    return value.shape[1:] == (2,) or value.dtype.itemsize == 1


def _round_mantissa(points: np.ndarray) -> np.ndarray:
    bits = np.ascontiguousarray(points).view("<u4") + 2 ** (DROPPED_BITS - 1)
    return (bits >> DROPPED_BITS << DROPPED_BITS).view("<f4")
