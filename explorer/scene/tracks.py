"""Tracks: series of values along the timeline. The player shows each one's latest keyframe.

A view declares its tracks in a `Tracks` group, hands them to its layers, and calls them with
values to fill a keyframe: `create_keyframe(3, tracks.x(batch), tracks.db(21.7))`.
"""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from markupsafe import Markup
from torch import Tensor

from explorer.images import make_image_grid, quantize_pixels

Values = dict[str, Any]  # Serialisable values by track name, as calling a track returns.
Numbers = Tensor | np.ndarray

EMPTY_ARRAY = np.empty(0)  # As the value of an Array, it draws nothing.


class Track[V]:
    name: str

    def __set_name__(self, group: type, name: str) -> None:
        self.name = name

    def __call__(self, value: V) -> Values:
        return {self.name: value}

    def bind_values(self, values: Sequence[V] | Numbers) -> Values:
        """Return `values`, one for each position, as the argument of `create_keyframes`."""
        return {self.name: values}


class Tracks:
    """A group of tracks, each named after its attribute. A prefix distinguishes instances."""

    def __init__(self, prefix: str = "") -> None:
        for attribute in dir(type(self)):
            if isinstance(track := getattr(type(self), attribute), Track):
                setattr(self, attribute, instance := copy.copy(track))
                instance.name = f"{prefix}_{attribute}" if prefix else attribute


class Label(Track[str]):
    """Text that changes along the timeline. It can fill any placeholder of a template."""

    def __html__(self) -> Markup:
        return Markup('<span data-track="{}"></span>').format(self.name)


class Number(Track[float]):
    """A number for marks and blends. With a format, texts and formulas can show it too."""

    def __init__(self, text_format: str | Callable[[float], str] | None = None) -> None:
        self._format = text_format.format if isinstance(text_format, str) else text_format

    @property
    def _text(self) -> str:
        assert self._format, f"{self.name} has no format"
        return f"{self.name}_text"

    def __call__(self, value: float | Tensor) -> Values:
        """JSON has no infinity and no NaN, so a plot gets a gap for them."""
        value = value if isinstance(value, int) else float(value)
        plotted = {self.name: value if math.isfinite(value) else None}
        return plotted | {self._text: self._format(value)} if self._format else plotted

    def bind_values(self, values: Sequence[float] | Numbers) -> Values:
        numbers = values if isinstance(values, Sequence) else values.tolist()
        return group_by_track([self(number) for number in numbers])

    def __html__(self) -> Markup:
        return Markup('<span data-track="{}"></span>').format(self._text)

    def format_latex(self, role: str = "plain") -> str:
        return rf"\live{{{self._text}}}{{{role}}}"


class Array(Track[Numbers]):
    """The points of a curve, particles, or a float image. `weight * array` is a Blend."""

    def __rmul__(self, weight: Number | float) -> Blend:
        return Blend((Term(self, weight),))


class Pixels(Track[Tensor]):
    """An 8-bit image, from uint8 pixels or from a batch in [-1, 1] with `columns` per row."""

    def __init__(self, columns: int = 4) -> None:
        self._columns = columns

    def __call__(self, value: Tensor) -> Values:
        if value.dtype != torch.uint8:
            columns = min(self._columns, len(value))
            value = quantize_pixels(
                value[0] if len(value) == 1 else make_image_grid(value, columns, gap=2)
            )
        return {self.name: value}


@dataclass(frozen=True)
class Term:
    array: Array | Pixels
    weight: Number | float = 1.0


@dataclass(frozen=True)
class Blend:
    """Σ weight·array, which the player recomputes at each position."""

    terms: tuple[Term, ...]

    def __add__(self, other: Blend) -> Blend:
        return Blend(self.terms + other.terms)


def merge_values(parts: Iterable[Values]) -> Values:
    return {name: value for values in parts for name, value in values.items()}


def group_by_track(frames: Sequence[Values]) -> Values:
    """Transpose the values of several keyframes into one list for each track."""
    return {name: [values[name] for values in frames] for name in frames[0]}
