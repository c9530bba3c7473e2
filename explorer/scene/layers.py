"""The layers of a scene: rows of panes, texts and a timeline."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from explorer.scene.diagrams import Diagram
from explorer.scene.equations import render_formula, render_html
from explorer.scene.marks import PlaneMark, PlotMark
from explorer.scene.tracks import Array, Blend, Label, Number, Pixels

BLANK = Markup()


@dataclass(frozen=True)
class Pick:
    """A click handler that writes its coordinates to the settings named `x` and `y`.

    On a plane they are in data units. On an image they are pixel indices, offset by `corner`. The
    timeline's position is written to the setting named `at`.
    """

    x: str
    y: str
    at: str = ""
    corner: tuple[int, int] = (0, 0)
    view: str = ""  # Another view, which it opens with these settings.


@dataclass(frozen=True)
class Brush:
    """A drag handler that appends a stroke to `setting`."""

    setting: str
    width: float | str  # A fraction of the pane's longer side, or a setting's name (in %).
    colour: str = ""  # The name of the colour setting.


@dataclass(frozen=True)
class Legend:
    low: str
    high: Markup
    colours: tuple[str, ...]


@dataclass(frozen=True)
class Image:
    title: Markup
    blend: Pixels | Blend
    caption: Markup = BLANK
    role: str = "plain"
    id: str = ""
    scale: float = 1.0  # The value that is shown as white. Any other than 1 gets a legend.
    before: Pixels | None = None  # A wipe reveals it on the left.
    sign: str = ""  # An operator between this pane and the previous one.
    legend: Legend | None = None  # The colour map of a single-channel image.
    ring: tuple[float, float] | None = None  # A marker, as fractions of width and height.
    input: Pick | Brush | None = None
    main: bool = False  # On a phone it comes first, and is largest.
    when: tuple[Number | str, object] | None = None  # Visible while it has this value.
    inset: Pixels | None = None  # A thumbnail in the pane's corner.
    send: str = ""  # The label of a button that makes it the client's input image.


@dataclass(frozen=True)
class Plot:
    """A static Plotly figure, overlaid with marks that follow the timeline."""

    title: Markup
    figure: dict[str, Any]
    marks: Sequence[PlotMark] = ()
    caption: Markup = BLANK


@dataclass(frozen=True)
class Plane:
    """A square region of the 2-D plane. `window` holds its centre and its half-width."""

    title: Markup
    window: Array
    marks: Sequence[PlaneMark]
    caption: Markup = BLANK
    role: str = "plain"
    input: Pick | Brush | None = None


@dataclass(frozen=True)
class Text:
    html: Markup
    style: str = "note"  # Or "takeaway", "equation", "label", "why", "aside".

    @classmethod
    def from_formulas(cls, *parts: str) -> Text:
        """Return formulas on one line, which may wrap between `parts` on a narrow screen."""
        typeset = (render_formula(part, large=True, follows=i > 0) for i, part in enumerate(parts))
        return cls(BLANK.join(typeset), "equation")


@dataclass(frozen=True)
class Choice:
    """The text at the index that `track` holds."""

    track: Number
    texts: Sequence[Text]
    style: str = ""


@dataclass(frozen=True)
class Row:
    cells: Sequence[Image | Plot | Plane | Diagram | Text]
    style: str = "panes"  # The classes of .cells in player.css.


@dataclass(frozen=True)
class Timeline:
    last: int
    label: Markup
    name: str
    ends: tuple[str, str] = ("", "")
    step: int = 1
    shared: bool = False  # Its position is the t that carries from tab to tab.
    follows: bool = False  # It moves to each new keyframe as that arrives.
    id: str = ""
    note: str = ""  # Displayed if some frames were dropped.
    shares: Sequence[float] = ()  # t/T at each position, if they are not uniform in t.
    opens_at: int = 0
    plays: bool = False  # It plays once, as the page opens.


Layer = Row | Text | Choice | Timeline


def render_track(track: Label | Number) -> Markup:
    """Return markup that displays the current value of `track`."""
    return Markup(track)


def render_action_button(label: str, view: str = "", **settings: object) -> Markup:
    """Return an inline button that applies `settings` to `view`, or to the current view."""
    button = Markup('<button class="offer" data-view="{}" data-settings="{}">{}</button>')
    return button.format(view, json.dumps(settings), label)


def create_explanation(key: str, /, **values: object) -> Text:
    """Return the text `key` as a layer in the explanation style."""
    return Text(render_html(key, **values), "why")
