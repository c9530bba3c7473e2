"""One step: the exponential integrator, derived line by line and drawn on exact 1-D data."""

import json
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from explorer.core.model import Model, Prediction, compute_prediction
from explorer.core.samplers.sampling import trajectory
from explorer.core.samplers.step import Step
from explorer.errors import InputError
from explorer.scene import plots
from explorer.scene.equations import format_number, format_significant, render_html
from explorer.scene.layers import Choice, Plot, Row, Text, Timeline, create_explanation
from explorer.scene.marks import Curve
from explorer.scene.stream import Scene, Stream, create_keyframes
from explorer.scene.tracks import EMPTY_ARRAY, Array, Number, Tracks, Values, group_by_track
from explorer.texts import format_text
from explorer.views.code import format_program, format_schedule
from explorer.views.common_settings import SettingsWithoutImage
from explorer.views.settings import FloatField, IntegerField, declare_setting
from explorer.views.toy import create_toy_mixture, format_toy_mixture
from explorer.views.view import Presets, Resources, T, View

FINE_STEPS, SDE_PATH_COUNT = 60, 6
# Each line of the derivation; its reason is the text "integrator.why.<name>".
LINES = {
    "sde": r"dx = \left(f x + \frac{g^2}{\sigma} \hat\epsilon\right) dt + g \, dw",
    "ode": r"\frac{dx}{dt} = f x + \new{\frac{g^2}{2\sigma}} \hat\epsilon",
    "factor": r"x_u = \new{\frac{a_u}{a_t} x_t}"
    r" + a_u \int_t^u \frac{g^2}{2 a \sigma} \hat\epsilon \, dt",
    "lambda": r"x_u = \frac{a_u}{a_t} x_t"
    r" - a_u \new{\int_{\lambda_t}^{\lambda_u} e^{-\lambda} \hat\epsilon \, d\lambda}",
    "dpm1": r"x_u \approx \frac{a_u}{a_t} x_t - \new{\sigma_u (e^h - 1) \hat\epsilon}",
    "dpm2": r"x_u \approx \frac{a_u}{a_t} x_t - \sigma_u (e^h - 1) \new{\hat\epsilon_{1/2}}",
    "dpm3": r"x_u \approx \frac{a_u}{a_t} x_t - \sigma_u (e^h - 1) \hat\epsilon"
    r" - \new{\sigma_u (e^h - 1 - h) m}",
}
SOLVERS = ("dpm1", "dpm2", "dpm3")
_format_precise = partial(format_number, digits=4)


@dataclass(frozen=True)
class Settings(SettingsWithoutImage):
    start_t: int = declare_setting(400, IntegerField(2, T - 10, slider=True))
    end_t: int = declare_setting(150, IntegerField(1, T - 11, slider=True))
    start_x: float = declare_setting(0.8, FloatField(-3, 3, 0.05, slider=True))


class Live(Tracks):
    line = Number(lambda index: str(index + 1))
    exact, linear_end, x_u = (Number(_format_precise) for _ in range(3))
    error = Number(format_significant)
    added = Number(
        lambda value: f"\N{NO-BREAK SPACE}{'−+'[value >= 0]} {_format_precise(abs(value))}"
    )
    lam, lam_end, path, eps, integrand = (Array() for _ in range(5))
    sde_paths, linear, integral, landing, shaded = (Array() for _ in range(5))
    assumed, assumed_integrand, probe_lam, probe_x, probe_eps = (Array() for _ in range(5))


@dataclass(frozen=True)
class ExactPath:
    """The ODE's solution over the step, at points evenly spaced in λ."""

    times: list[float]
    lam: np.ndarray
    x: np.ndarray
    eps: np.ndarray
    linear: np.ndarray  # (a/a_t)·x_t: the solution for ε̂ = 0.


def compute_exact_path(model: Model, x: Tensor, t: float, u: float) -> ExactPath:
    schedule = model.schedule
    levels = np.geomspace(schedule.at(t).level, schedule.at(u).level, FINE_STEPS + 1)
    times = [t, *(schedule.time_of(float(level)) for level in levels[1:-1]), u]
    steps = list(trajectory(model, "dpm3", x=x, timesteps=times))
    points = [*(step.now for step in steps), compute_prediction(model, steps[-1].x_u, steps[-1].u)]
    a = np.array([point.moment.a for point in points])
    return ExactPath(times, *_get_coordinates(points), a / a[0] * float(x))


def _get_coordinates(points: list[Prediction]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lam, x, eps = np.array([(p.moment.lam, float(p.x), float(p.eps_hat)) for p in points]).T
    return lam, x, eps


def compute_assumed_eps(step: Step, lam: np.ndarray) -> np.ndarray:
    """Return the ε̂(λ) that a DPM-Solver `step` integrates: constant, or linear at order 3."""
    at, _, eps = _get_coordinates([step.now, *step.probes])
    slope = (eps[-1] - eps[0]) / (at[-1] - at[0]) if len(step.probes) == 2 else 0.0
    return np.asarray(eps[-1] + slope * (lam - at[-1]))


def build_scene(settings: Settings, resources: Resources) -> Stream:
    model, t, u = create_toy_mixture(settings.noise_schedule), settings.start_t, settings.end_t
    if u >= t:
        raise InputError("step_upwards", t=t, u=u)
    start_point = model.schedule.at(t)
    value = settings.start_x * float(np.hypot(start_point.a, start_point.sigma))
    x = torch.tensor([[value]], dtype=torch.float64)
    path, batch = compute_exact_path(model, x, t, u), x.repeat(SDE_PATH_COUNT, 1)
    walk = trajectory(model, "sde", x=batch, timesteps=path.times, seed=settings.seed)
    sde_paths = torch.cat([batch, *(step.x_u for step in walk)], dim=1).numpy()
    steps = {name: next(iter(trajectory(model, name, x=x, timesteps=[t, u]))) for name in SOLVERS}
    slides = group_by_track(
        [_build_slide(i, k, path, sde_paths, steps.get(k)) for i, k in enumerate(LINES)]
    )

    label = render_html("integrator.line", line=Live.line, lines=len(LINES))
    ends = (format_text("integrator.first"), format_text("integrator.last"))
    verdicts = ["integrator.error" if name in SOLVERS else "integrator.exact" for name in LINES]
    yield Scene(
        [
            Choice(Live.line, list(map(_build_equation, LINES))),
            Choice(Live.line, [create_explanation(f"integrator.why.{name}") for name in LINES]),
            Timeline(len(LINES) - 1, label, format_text("timeline.line_name"), ends),
            Row(_build_plots(path, slides), "plots taller"),
            Choice(
                Live.line,
                [create_explanation(key, exact=Live.exact, error=Live.error) for key in verdicts],
            ),
        ],
        Live.lam(path.lam) | Live.lam_end(np.full(2, path.lam[-1])) | Live.exact(path.x[-1]),
        format_program(
            format_toy_mixture(format_schedule(settings)),
            f"x = torch.tensor([[{value:.8g}]], dtype=torch.float64)",
            f"solvers = {json.dumps(SOLVERS)}",
            f"result = [ex.sample(model, s, x=x, timesteps=[{t}, {u}]).result for s in solvers]",
        ),
    )
    yield create_keyframes(range(len(LINES)), slides)


def _build_slide(
    line: int, name: str, path: ExactPath, sde_paths: np.ndarray, step: Step | None
) -> Values:
    """Return the curves and numbers for line `line` of the derivation, whose key is `name`."""
    weight, split = np.exp(-path.lam), name not in ("sde", "ode")
    x_u, linear = float(step.x_u) if step else path.x[-1], path.linear[-1]
    lam, x, eps = (
        _get_coordinates([step.now, *step.probes])
        if step
        else (EMPTY_ARRAY, EMPTY_ARRAY, EMPTY_ARRAY)
    )
    assumed = compute_assumed_eps(step, path.lam) if step else EMPTY_ARRAY
    return (
        (Live.line(line) | Live.path(path.x) | Live.eps(path.eps))
        | Live.integrand(weight * path.eps)
        | Live.sde_paths(sde_paths if name == "sde" else EMPTY_ARRAY)
        | Live.linear(path.linear if split else EMPTY_ARRAY)
        | Live.integral(np.array([linear, x_u]) if split else EMPTY_ARRAY)
        | Live.shaded(weight * path.eps if split and not step else EMPTY_ARRAY)
        | Live.landing(np.full(2, x_u) if step else EMPTY_ARRAY)
        | (
            Live.assumed(assumed)
            | Live.assumed_integrand(weight * assumed if step else EMPTY_ARRAY)
        )
        | (Live.probe_lam(lam) | Live.probe_x(x) | Live.probe_eps(eps))
        | (Live.linear_end(linear) | Live.added(x_u - linear) | Live.x_u(x_u))
        | Live.error(abs(x_u - path.x[-1]))
    )


def _build_equation(name: str) -> Text:
    if name in ("sde", "ode"):
        return Text.from_formulas(LINES[name])
    parts = f"{Live.linear_end.format_latex('signal')} {Live.added.format_latex('prediction')}"
    return Text.from_formulas(LINES[name], f"= {parts} = {Live.x_u.format_latex()}")


def _build_plots(path: ExactPath, slides: Values) -> list[Plot]:
    margin = 0.04 * (path.lam[-1] - path.lam[0])
    x_axis = plots.create_axis(
        format_text("integrator.axis"),
        path.lam[0] - margin,
        path.lam[-1] + margin,
        name=plots.format_quantity("lambda"),
    )

    def build_plot(name: str, legend: dict[str, str], *marks: Curve) -> Plot:
        values = np.concatenate([[0], *(np.ravel(y) for m in marks for y in slides[m.y.name])])
        margin = 0.07 * np.ptp(values) + 1e-9
        y_axis = plots.create_axis(
            "", values.min() - margin, values.max() + margin, name=plots.format_quantity(name)
        )
        traces = [
            plots.create_line(
                format_text(f"integrator.legend.{k}"), c, dash="dash" if k == "linear" else "solid"
            )
            for k, c in legend.items()
        ]
        return Plot(
            render_html(f"integrator.plot.{name}"),
            plots.create_figure(traces, x_axis, y_axis),
            marks,
        )

    return [
        build_plot(
            "x",
            {"ode": "plain", "linear": "signal", "integral": "prediction"},
            Curve(Live.lam, Live.sde_paths, "noise", "thin"),
            Curve(Live.lam, Live.path, "plain"),
            Curve(Live.lam, Live.linear, "signal", "dashed"),
            Curve(Live.lam_end, Live.integral, "prediction"),
            Curve(Live.probe_lam, Live.probe_x, "prediction", "rings"),
            Curve(Live.lam_end, Live.landing, "prediction", "dots"),
        ),
        build_plot(
            "eps",
            {"exact": "plain", "assumed": "prediction"},
            Curve(Live.lam, Live.eps, "plain"),
            Curve(Live.lam, Live.assumed, "prediction"),
            Curve(Live.probe_lam, Live.probe_eps, "prediction", "rings"),
        ),
        build_plot(
            "integrand",
            {"exact": "plain", "assumed": "prediction"},
            Curve(Live.lam, Live.shaded, "prediction", "area"),
            Curve(Live.lam, Live.assumed_integrand, "prediction", "area"),
            Curve(Live.lam, Live.integrand, "plain"),
        ),
    ]


PRESETS: Presets = {
    "short": {"end_t": 340, "position": 6},
    "long": {"start_t": 900, "end_t": 30, "position": 6},
}
VIEW = View("integrator", 6, Settings, build_scene, PRESETS, paper="2206.00927", specialist=True)
