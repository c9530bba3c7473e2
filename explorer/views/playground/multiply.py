"""Multiply: the 2015 paper's chain for p(x)·r(x), the exact posterior, and an unbiased chain."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from markupsafe import Markup
from torch import Tensor

from explorer.core.normal import Normal
from explorer.core.samplers.metrics import compute_sliced_wasserstein
from explorer.core.samplers.perturbation import corrected, observation, perturbed
from explorer.scene import planes
from explorer.scene.equations import format_number, render_html
from explorer.scene.layers import Layer, Pick, Plane, Row, Text, render_action_button
from explorer.scene.marks import Density, Points
from explorer.scene.planes import EXTENT, PARTICLES
from explorer.scene.stream import Scene, Stream
from explorer.scene.tracks import Array, Number, Tracks, Values
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_keywords, format_program, format_slot
from explorer.views.playback import Frame, Playback
from explorer.views.point_data import PointSettings, declare_coordinate
from explorer.views.settings import BooleanField, FloatField, create_select_field, declare_setting
from explorer.views.view import Presets, Resources, View

MAX_FRAMES = 106  # Each costs a density and three distances.
FORMULAS = (
    r"q(x_0) \, r(x_0)",
    r"p_\theta(x_{t-1} \mid x_t) \, \new{r(x_{t-1})}",
    r"p_\theta(x_{t-1} \mid x_t) \, \new{\mathbb{E}[r(x_0) \mid x_{t-1}]}",
)


@dataclass(frozen=True)
class Settings(PointSettings):
    point_x: float = declare_coordinate(0.9)
    point_y: float = declare_coordinate(0.6)
    evidence: str = declare_setting(
        "noisy", create_select_field("evidence", ("noisy", "coordinate"))
    )
    width: float = declare_setting(
        0.7, FloatField(0.1, 2, 0.05, slider=True), when={"evidence": ["noisy"]}
    )
    annealed: bool = declare_setting(False, BooleanField())
    steps: int = common.declare_steps(200, more=True)


class Live(Tracks):
    fixed_window, data, r, window, target = (Array() for _ in range(5))


class Cloud(Tracks):
    x, mean, variance, distance = (
        Array(),
        Number(format_number),
        Number(format_number),
        Number(format_number),
    )

    def render_caption(self, key: str, axis: int) -> Markup:
        numbers = {"mean": self.mean, "variance": self.variance, "distance": self.distance}
        return render_html(key, axis="xy"[axis], **numbers)

    def compute_values(self, x: Tensor, axis: int, reference: Tensor) -> Values:
        moments = self.mean(x[:, axis].mean()) | self.variance(x[:, axis].var())
        return self.x(x) | moments | self.distance(compute_sliced_wasserstein(x, reference))


EXACT, PAPER, CORRECTED = Cloud("exact"), Cloud("paper"), Cloud("corrected")


def build_scene(settings: Settings, resources: Resources) -> Stream:
    data, seed, noisy = settings.data, settings.seed, settings.evidence == "noisy"
    r = observation(settings.point[0], settings.width if noisy else [0, math.inf])
    exact, axis = data.times(r), 0 if noisy else 1
    options: dict[str, Any] = {"steps": settings.steps, "grid": "quadratic", "variance": "large"}
    options |= {"n": PARTICLES, "seed": seed}
    runs = (perturbed(data, r, settings.annealed, **options), corrected(data, exact, **options))
    playback, fixed_window = Playback(*runs, max_count=MAX_FRAMES), planes.get_window()
    samples = exact.draw(PARTICLES, seed)
    constants = (
        (
            Live.fixed_window(fixed_window)
            | Live.data(planes.render_density(data, fixed_window))
            | Live.r(_compute_outline(r))
        )
        | (EXACT.mean(exact.mean[axis]) | EXACT.variance(exact.covariance[axis, axis]))
        | (
            EXACT.x(samples)
            | EXACT.distance(planes.compute_distance_and_floor(samples, exact, seed)[1])
        )
    )
    code = format_program(
        settings.data_code,
        settings.point_code,
        f"r = ex.observation(point[0], std={settings.width if noisy else '[0, torch.inf]'})",
        f"options = dict({format_keywords(**options)})",
        f"paper = ex.perturbed(data, r, annealed={settings.annealed}, **options)",
        "corrected = ex.corrected(data, data.times(r), **options)",
        f"result = [run.run({format_slot(Playback.index)}).result for run in (paper, corrected)]",
    )
    guidance_note = Text(
        render_html(
            "multiply.today",
            guidance=render_action_button(format_text("multiply.guidance"), "guidance"),
        )
    )
    yield Scene([*_build_layers(axis), playback.build_timeline(), guidance_note], constants, code)

    def compute_values(paper: Frame, unbiased: Frame) -> Values:
        t = paper.t
        window, reference = (
            planes.get_window(data.schedule.at(t)),
            exact.noised(t).draw(PARTICLES, seed),
        )
        background = Live.window(window) | Live.target(
            planes.render_density(exact.noised(max(t, 1)), window)
        )
        return (
            background
            | PAPER.compute_values(paper.x, axis, reference)
            | CORRECTED.compute_values(unbiased.x, axis, reference)
        )

    yield from playback.stream_keyframes(compute_values)


def _compute_outline(r: Normal) -> Tensor:
    """A ring at one standard deviation, or the line of a known coordinate."""
    if not r.variance.isfinite().all():
        return torch.tensor([[r.mean[0], -EXTENT], [r.mean[0], EXTENT]])
    angles = torch.linspace(0, 2 * math.pi, 60)
    return r.draw(torch.stack([angles.cos(), angles.sin()], dim=1))


def _build_layers(axis: int) -> list[Layer]:
    outline, pick = Points(Live.r, "other", "dashed"), Pick("point_x", "point_y")
    marks = (Density(Live.data, "signal"), outline, Points(EXACT.x, "plain"))
    caption = EXACT.render_caption("multiply.floor", axis)
    panes = [
        Plane(render_html("multiply.exact"), Live.fixed_window, marks, caption, "signal", pick)
    ]
    for name, cloud, role in (("paper", PAPER, "noise"), ("corrected", CORRECTED, "prediction")):
        marks = (Density(Live.target, "signal"), outline, Points(cloud.x, "plain"))
        caption = cloud.render_caption("multiply.measured", axis)
        panes.append(Plane(render_html(f"multiply.{name}"), Live.window, marks, caption, role))
    return [Row(panes, "medium versus"), Row(list(map(Text.from_formulas, FORMULAS)), "thirds")]


GAUSSIAN = {"shape": "normal", "point_x": 1.0, "point_y": 0.0, "width": 1.0, "steps": 1000}
PRESETS: Presets = {
    "gaussian": GAUSSIAN,
    "annealed": GAUSSIAN | {"annealed": True},
    "coordinate": {"shape": "gaussians", "evidence": "coordinate", "point_x": 1.6},
}
VIEW = View("multiply", 7, Settings, build_scene, PRESETS, paper="1503.03585", specialist=True)
