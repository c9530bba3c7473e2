"""Marks that follow the timeline on a plot or a plane. A colour names a CSS variable."""

from dataclasses import dataclass
from typing import Literal

from explorer.scene.tracks import Array, Blend, Number

Style = Literal["line", "thin", "dashed", "area", "bar", "dots", "specks", "rings"]


@dataclass(frozen=True)
class Curve:
    """A curve. If `y` or both tracks are 2-D, each row is a separate curve."""

    x: Array
    y: Array
    colour: str
    style: Style = "line"


@dataclass(frozen=True)
class Histogram:
    """The density of a blend's values."""

    blend: Blend
    low: float
    high: float
    bins: int
    colour: str
    filled: bool = True


@dataclass(frozen=True)
class Trail:
    """A line through all keyframes of two tracks, with a dot at the current one."""

    x: Number
    y: Number
    colour: str
    dotted: bool = False  # Whether every keyframe gets a dot.


@dataclass(frozen=True)
class Cursor:
    """A vertical line."""

    x: Number


@dataclass(frozen=True)
class Density:
    """uint8 opacities, (rows, columns), that fill the plane's window."""

    track: Array
    colour: str


@dataclass(frozen=True)
class Points:
    """Of shape (N, 2), or (lines, N, 2). Arrows are (N, 4): tails and tips."""

    track: Array
    colour: str
    style: Style | Literal["dust", "arrows"] = "dust"


@dataclass(frozen=True)
class Tails:
    """Lines behind the first `count` points of a track, through its last `length` keyframes."""

    track: Array
    colour: str
    count: int
    length: int


PlotMark = Curve | Histogram | Trail | Cursor
PlaneMark = Density | Points | Tails
