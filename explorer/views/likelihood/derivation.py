"""Derivation: from −log p(x₀) to L_simple, each line with its value on 1-D data."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from explorer.core.likelihood.estimators import Evidence, compute_model_step
from explorer.core.normal import Normal
from explorer.scene import plots
from explorer.scene.equations import format_number, render_html
from explorer.scene.layers import (
    Choice,
    Plot,
    Row,
    Text,
    Timeline,
    create_explanation,
    render_track,
)
from explorer.scene.marks import Curve, Histogram
from explorer.scene.stream import Scene, Stream, create_keyframes
from explorer.scene.tracks import Array, Label, Number, Tracks, Values, group_by_track
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_keywords, format_literal, format_program
from explorer.views.common_settings import SettingsWithoutImage
from explorer.views.likelihood.line_values import SAMPLE_COUNT, Derivation, create_growing_chain
from explorer.views.likelihood.lines import LINES, POSITION, Line
from explorer.views.settings import FloatField, IntegerField, declare_setting
from explorer.views.toy import create_toy_mixture, format_toy_mixture
from explorer.views.view import Presets, Resources, View

EXTENT = 3.0
_BOTH_WAYS = r" \;\overset{p_\theta}{\underset{q}{\rightleftarrows}}\; "
CHAIN = _BOTH_WAYS.join(["x_T", r"\cdots", "x_t", "x_{t-1}", r"\cdots", "x_0"])
VERDICTS = {"likelihood": "exact", "importance": "equal", "chain": "equal", "simple": "simple"}


@dataclass(frozen=True)
class Settings(SettingsWithoutImage):
    chain_length: int = declare_setting(10, IntegerField(2, 100, slider=True))
    point: float = declare_setting(0.2, FloatField(-1.6, 1.6, 0.05, slider=True))
    reverse_variance: str = common.declare_variance("large")


class Live(Tracks):
    line, T = Number(lambda index: str(index + 1)), Number("{}")
    value, error, exact, gap = (Number(format_number) for _ in range(4))
    std_title, plot_title = Label(), Label()
    grid, q, thin, p, samples, line_numbers, values, bar_line_numbers, bars = (
        Array() for _ in range(9)
    )


def build_scene(settings: Settings, resources: Resources) -> Stream:
    arguments = (settings.point, settings.reverse_variance, settings.seed)
    short, long = (
        Derivation(create_toy_mixture(create_growing_chain(T)), *arguments)
        for T in (1, settings.chain_length)
    )
    grid = torch.linspace(-EXTENT, EXTENT, 601, dtype=torch.float64)
    frames = group_by_track(
        [_compute_line_values(n, short if n.plot_kind == "one_step" else long, grid) for n in LINES]
    )
    # The last line is in other units, so the summary plot omits it.
    value, error = (np.array(frames[track.name][:-1]) for track in (Live.value, Live.error))
    line_numbers, bars = (
        np.arange(1, len(LINES)),
        np.stack([value - 2 * error, value + 2 * error], axis=1),
    )
    summary_values = {Live.line_numbers: line_numbers, Live.values: value, Live.bars: bars}
    summary_values[Live.bar_line_numbers] = np.stack([line_numbers, line_numbers], axis=1)
    prefixes = (
        track.bind_values([array[: i + 1] for i in range(len(LINES))])
        for track, array in summary_values.items()
    )

    label = render_html("derivation.line", line=Live.line, lines=len(LINES), T=Live.T)
    ends = (format_text("derivation.first"), format_text("derivation.last"))
    samples = _build_samples_plot(torch.cat(frames[Live.samples.name]))
    equations = [Text.from_formulas(*line.formulas) for line in LINES]
    numbers = {"value": Live.value, "error": Live.error, "exact": Live.exact, "gap": Live.gap}
    verdicts = [
        create_explanation(f"derivation.verdict.{VERDICTS.get(n, 'above')}", **numbers)
        for n in POSITION
    ]
    yield Scene(
        [
            Text(Text.from_formulas(CHAIN).html, "equation diagram"),
            Choice(Live.line, equations, "chain"),
            Row(
                [_build_density_plot(long, grid), _build_summary_plot(bars, short, long), samples],
                "plots side",
            ),
            Choice(
                Live.line,
                [create_explanation(f"derivation.why.{name}") for name in POSITION],
                "reason",
            ),
            Choice(Live.line, verdicts),
            Timeline(len(LINES) - 1, label, format_text("timeline.line_name"), ends),
        ],
        Live.grid(grid),
        _build_code(long, settings.seed),
    )
    yield create_keyframes(range(len(LINES)), frames, *prefixes)


def _build_code(derivation: Derivation, seed: int) -> str:
    chain, x0 = derivation.chain, float(derivation.x0)
    betas = ", ".join(f"{beta:.6g}" for beta in chain.beta.tolist())
    options = format_keywords(calls=chain.T, seed=seed, variance=chain.variance)
    return format_program(
        format_toy_mixture(f"ex.Schedule.from_betas([{betas}])"),
        f"exact = -ex.log_likelihood_by_quadrature(model, {x0}, {format_literal(chain.variance)})",
        f"bits = ex.elbo(model, torch.full(({SAMPLE_COUNT}, 1), {x0}), {options}).total",
        "result = exact, 0.6931 * bits.mean()  # In nats; the bound is from other draws.",
    )


def _compute_line_values(line: Line, derivation: Derivation, grid: Tensor) -> Values:
    result, samples = line.evaluate(derivation), torch.empty(0)
    if isinstance(result, Evidence):
        value, error, samples = -float(result.log_p), float(result.error), -result.log_weights[0]
    elif isinstance(result, Tensor):
        value, error, samples = (
            float(result.mean()),
            float(result.std()) / SAMPLE_COUNT**0.5,
            result,
        )
    else:
        value, error = result, 0.0
    std_title = format_text("derivation.draws", spread=format_number(error * SAMPLE_COUNT**0.5, 2))
    return (
        (Live.line(POSITION[line.name]) | Live.T(derivation.chain.T) | Live.samples(samples))
        | (Live.value(value) | Live.error(error))
        | Live.std_title(std_title if len(samples) else format_text("derivation.no_draws"))
        | (Live.exact(derivation.exact) | Live.gap(value - derivation.exact))
        | _compute_curves(line.plot_kind, derivation, grid)
    )


def _compute_curves(plot_kind: str, derivation: Derivation, grid: Tensor) -> Values:
    """Return the densities on `grid`: q's main curve, q's auxiliary curves, and the model's."""
    chain, x0, model = derivation.chain, derivation.x0, derivation.model
    t = max(2, round(0.55 * chain.T))
    q = thin = p = torch.empty(0)

    def compute_density(normal: Normal) -> Tensor:
        return normal.log_density(grid).exp()

    if plot_kind == "one_step":
        q = compute_density(chain.compute_marginal(1, x0))
        joint = compute_model_step(model, chain, 1, grid[:, None]).log_density(x0)[:, 0]
        p = (joint + chain.prior.log_density(grid) + derivation.exact).exp()
    elif plot_kind == "chain":
        thin = compute_density(chain.compute_marginal(derivation.t[:: 1 + chain.T // 20, None], x0))
        p = compute_density(chain.prior)
    else:
        x_t = chain.compute_marginal(t, x0).draw(torch.ones(1, 1))
        q = compute_density(chain.compute_posterior(t, x_t, x0))
        if plot_kind == "factors":
            step = chain.compute_forward_step(t, grid).log_density(x_t[0]).exp()
            thin = torch.stack([step, compute_density(chain.compute_marginal(t - 1, x0))])
        else:
            p = compute_density(compute_model_step(model, chain, t, x_t))
    title = Live.plot_title(format_text(f"derivation.picture.{plot_kind}", t=t))
    return Live.q(q) | Live.thin(thin) | Live.p(p) | title


def _build_density_plot(derivation: Derivation, grid: Tensor) -> Plot:
    data = create_toy_mixture(derivation.model.schedule).log_density(grid[:, None]).exp()
    traces = [
        plots.create_line(format_text("derivation.legend.data"), "signal", grid, data, "dot"),
        plots.create_line(format_text("derivation.legend.q"), "noise"),
        plots.create_line(format_text("derivation.legend.p"), "prediction"),
    ]
    marks = [
        Curve(Live.grid, Live.thin, "noise", "thin"),
        Curve(Live.grid, Live.q, "noise", "area"),
        Curve(Live.grid, Live.p, "prediction"),
    ]
    figure = plots.create_figure(
        traces,
        plots.create_axis("x", -EXTENT, EXTENT, name=plots.format_quantity("x")),
        plots.create_axis("", 0, 2, name=plots.format_quantity("density")),
    )
    return Plot(render_track(Live.plot_title), figure, marks)


def _build_summary_plot(bars: np.ndarray, short: Derivation, long: Derivation) -> Plot:
    split, last = POSITION["chain"] + 0.5, len(bars) + 0.6
    line_numbers, exact = [0.4, split, split, last], [short.exact] * 2 + [long.exact] * 2
    traces = [
        plots.create_line(
            format_text("derivation.legend.exact"), "signal", line_numbers, exact, "dot"
        ),
        plots.create_line(format_text("derivation.legend.value"), "plain"),
    ]
    heights = np.append(bars, exact)
    margin = 0.1 * np.ptp(heights)
    x = plots.create_axis(
        format_text("derivation.axis.line"), 0.4, last, name=plots.format_quantity("line")
    )
    y = plots.create_axis(
        format_text("axis.nats"),
        heights.min() - margin,
        heights.max() + margin,
        name=plots.format_quantity("nll"),
    )
    dots = Curve(Live.line_numbers, Live.values, "plain", "specks")
    marks = [Curve(Live.bar_line_numbers, Live.bars, "plain"), dots]
    return Plot(render_html("derivation.ladder"), plots.create_figure(traces, x, y), marks)


def _build_samples_plot(samples: Tensor) -> Plot:
    low, high = np.quantile(samples, [0.002, 0.985]).tolist()
    traces = [
        plots.create_line(format_text("derivation.legend.draws", count=SAMPLE_COUNT), "plain")
    ]
    x, y = (
        plots.create_axis(format_text("axis.nats"), low, high, name=plots.format_quantity("nll")),
        plots.create_axis("", 0, 14 / (high - low), name=plots.format_quantity("density")),
    )
    bars = Histogram(1 * Live.samples, low, high, 40, "plain")
    return Plot(render_track(Live.std_title), plots.create_figure(traces, x, y), [bars])


PRESETS: Presets = {
    "long": {"chain_length": 100, "position": POSITION["bound"]},
    "small": {"chain_length": 100, "reverse_variance": "small", "position": POSITION["bound"]},
    "unlikely": {"point": -0.5, "position": POSITION["chain"]},
}
VIEW = View("derivation", 1, Settings, build_scene, PRESETS, paper="2006.11239")
