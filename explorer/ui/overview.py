"""The pipeline diagram: its six parts, and the views of each. assets/page/overview.js draws it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from explorer.scene.equations import render_formula
from explorer.ui import overview_figures as figures
from explorer.views.catalogue import TABS


@dataclass(frozen=True)
class Part:
    """A stage of the pipeline. Its texts are "overview.<name>.title" and ".summary".

    It contains `views`, and those views of `tabs` that no part names.
    """

    name: str
    colour: str
    formula: str
    render_figure: Callable[[], str]
    views: tuple[str, ...] = ()
    tabs: tuple[str, ...] = ()


PARTS = (
    Part("data", "signal", r"x_0 \sim q(x_0)", figures.render_data, ("particles", "bits")),
    Part(
        "forward",
        "noise",
        r"x_t = a_t \, x_0 + \sigma_t \, \epsilon",
        figures.render_forward_process,
        tabs=("forward", "schedules"),
    ),
    Part(
        "training",
        "prediction",
        r"\min \, \| \epsilon - \hat\epsilon \|^2",
        figures.render_network,
        ("derivation", "weights", "flow"),
        ("training",),
    ),
    Part(
        "conditioning",
        "other",
        r"p(x_0 \mid c)",
        figures.render_conditioning,
        ("inpaint", "multiply"),
        ("generate",),
    ),
    Part(
        "sampling",
        "accent",
        r"x_T \to \cdots \to x_0",
        figures.render_sampling,
        ("draw", "morph"),
        ("reverse", "compare", "playground"),
    ),
    Part(
        "evaluation",
        "sigmoid",
        r"p(x_0) \approx q(x_0)",
        figures.render_evaluation,
        ("copying", "path_error", "distributions", "trajectories"),
        ("likelihood",),
    ),
)


def serialize_overview() -> list[dict[str, Any]]:
    """Return each part with its SVG, its MathML and its view names, the main views first."""
    by_view = {view: part for part in PARTS for view in part.views}
    by_tab = {tab: part for part in PARTS for tab in part.tabs}
    views = [(view, by_view.get(view.name, by_tab[tab])) for tab in TABS for view in TABS[tab]]
    views.sort(key=lambda pair: pair[0].specialist)
    return [
        {
            "name": part.name,
            "colour": part.colour,
            "figure": part.render_figure(),
            "formula": render_formula(part.formula),
            "views": [view.name for view, owner in views if owner is part],
        }
        for part in PARTS
    ]
