"""The diagram pane: text boxes and image tracks at fixed coordinates, joined by arrows."""

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from explorer.scene.tracks import Pixels


@dataclass(frozen=True)
class Box:
    """An image or a text with its upper left corner at (x, y). A `role` gives a text a border."""

    x: float
    y: float
    width: float
    height: float
    content: Pixels | Markup
    role: str = ""
    name: str = ""  # The image's alternative text.


@dataclass(frozen=True)
class Arrow:
    points: Sequence[tuple[float, float]]
    role: str = "muted"
    dashed: bool = False


@dataclass(frozen=True)
class Diagram:
    """A pane that scales to any size, with the aspect ratio of `width` and `height`."""

    title: Markup
    width: float
    height: float
    boxes: Sequence[Box]
    arrows: Sequence[Arrow]
