"""Parsing of the player's stroke format: "w8 #c93305 x,y x,y;x,y".

Points are in thousandths of a pane's sides. A stroke may begin with the width of its brush, in
percent of the longer side, and with its colour.
"""

import re
from dataclasses import dataclass

import numpy as np

from explorer.errors import InputError

UNITS, MAX_POINTS, MAX_STROKES = 1000, 4000, 200
_STROKE = re.compile(r"(?:w([1-9]\d?) )?(?:(#[0-9a-f]{6}) )?((?:\d{1,4},\d{1,4} )+)", re.ASCII)


@dataclass(frozen=True)
class Stroke:
    points: np.ndarray  # (N, 2), as fractions of the width and the height.
    width: float  # As a fraction of the longer side.
    colour: str


def read_strokes(text: object) -> list[Stroke]:
    if not isinstance(text, str):
        raise InputError("strokes")
    if text.count(",") > MAX_POINTS or text.count(";") >= MAX_STROKES:
        raise InputError("too_many_strokes", points=MAX_POINTS, strokes=MAX_STROKES)
    return [_parse_stroke(part) for part in text.split(";") if part.strip()]


def _parse_stroke(text: str) -> Stroke:
    if not (match := _STROKE.fullmatch(" ".join([*text.split(), ""]))):
        raise InputError("strokes")
    points = np.array([point.split(",") for point in match[3].split()], float) / UNITS
    if points.max() > 1:
        raise InputError("strokes")
    return Stroke(points, int(match[1] or 2) / 100, match[2] or "#000000")
