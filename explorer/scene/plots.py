"""The shared Plotly style. Colours are CSS variables, so they follow the page's theme."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from explorer.texts import format_text

_AXIS = {
    "gridcolor": "var(--grid)",
    "linecolor": "var(--line)",
    "zeroline": False,
    "showline": True,
    "fixedrange": True,
    "automargin": True,
    "exponentformat": "e",
    "nticks": 6,
    "tickangle": 0,
}


def create_line(
    name: str, colour: str, x: Any = (None,), y: Any = (None,), dash: str = "solid", width: int = 2
) -> go.Scatter:
    """Return a static curve or, without points, the legend entry of a mark."""
    return go.Scatter(
        name=name,
        x=np.asarray(x).tolist(),
        y=np.asarray(y).tolist(),
        mode="lines",
        line={"color": f"var(--{colour})", "width": width, "dash": dash},
    )


def create_axis(
    title: str = "",
    low: float | None = None,
    high: float = 0,
    log: bool = False,
    name: str = "",
    **options: Any,
) -> dict[str, Any]:
    """Return a Plotly axis from `low` to `high`, or fitted to the static curves if `low` is None.

    `name` is its header in a CSV export, as "quantity (unit)". It defaults to `title`.
    """
    axis_range = None if low is None else np.log10([low, high]).tolist() if log else [low, high]
    label = {"text": title, "standoff": 2, "font": {"size": 13}}
    scale = {"type": "log" if log else "linear", "range": axis_range}
    return _AXIS | {"title": label, "name": name or title} | scale | options


def create_figure(
    traces: Sequence[go.Scatter], x: dict[str, Any], y: dict[str, Any], legend: bool = True
) -> dict[str, Any]:
    x, y = dict(x), dict(y)
    layout = go.Layout(
        meta={"x": x.pop("name"), "y": y.pop("name")},
        xaxis=x,
        yaxis=y,
        margin={"l": 38, "r": 14, "t": 6, "b": 22},
        paper_bgcolor="rgba(0,0,0,0)",
        plot_bgcolor="rgba(0,0,0,0)",
        font={"family": "var(--face)", "size": 13, "color": "var(--muted)"},
        showlegend=legend,
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "font": {"size": 13}},
        hovermode="x",
        dragmode=False,  # So that a swipe scrolls the page.
    )
    return {"data": [trace.to_plotly_json() for trace in traces], "layout": layout.to_plotly_json()}


def create_log_axis(title: str, low: float, high: float, name: str = "") -> dict[str, Any]:
    """Return a logarithmic axis with a tick at each power of ten, in positional notation."""
    return create_axis(title, low, high, True, name, dtick=1, exponentformat="none")


def format_quantity(key: str) -> str:
    """Return the text "quantity.<key>": a quantity and its unit, for the `name` of an axis."""
    return format_text(f"quantity.{key}")
