"""Forward: q(x_t | x₀) in closed form, optionally beside a simulation of the Markov chain."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from explorer.core.forward import compute_step_variance, markov_walk, sample_forward_noise
from explorer.core.schedule import Schedule
from explorer.images import normalize_pixels
from explorer.scene import plots
from explorer.scene.equations import format_number, format_significant, render_html
from explorer.scene.layers import Image, Plot, Row, Text, Timeline
from explorer.scene.marks import Curve, Histogram
from explorer.scene.stream import (
    FRAME_BUDGET_BYTES,
    Scene,
    Stream,
    create_keyframe,
    create_keyframes,
)
from explorer.scene.tracks import Array, Label, Number, Tracks, Values
from explorer.texts import format_text
from explorer.views.code import format_image, format_program, format_schedule, format_slot
from explorer.views.forward.spectrum import Spectrum
from explorer.views.settings import BooleanField, declare_setting
from explorer.views.view import Grid, Presets, Resources, SharedSettings, T, View

WALK_STRIDES = (10, 25, 50)  # Each divides T, and the t that the page opens at.
HISTOGRAM_RANGE, HISTOGRAM_BINS = 3.2, 51  # Each bin spans 16 of the 256 pixel values.

SIGNAL_FRACTION_LATEX = r"\means{signal_share}{\bar\alpha_t} = \tfrac{a^2}{a^2 + \sigma^2}"
# By scale, the LaTeX of: a·x₀ + σ·ε, the coefficient of x_{t−1} in one step, and ᾱ.
FORMULAS = {
    "vp": (
        r" = \sqrt{\bar\alpha_t} \, x_0 + \sqrt{1 - \bar\alpha_t} \, \epsilon",
        r"\sqrt{1 - \beta_t} \,",
        r"\bar\alpha_t",
    ),
    "ve": ("", "", SIGNAL_FRACTION_LATEX),
    "flow": (
        r" = (1 - \tau) \, x_0 + \tau \, \epsilon",
        r"\tfrac{a_t}{a_{t-1}} \,",
        SIGNAL_FRACTION_LATEX,
    ),
}


@dataclass(frozen=True)
class Settings(SharedSettings):
    walk: bool = declare_setting(False, BooleanField())


class Live(Tracks):
    x0, eps, walked = Array(), Array(), Array()
    t, a, sigma, minus_a = Number("{}"), Number(format_number), Number(format_number), Number()
    unit, unit_a, unit_sigma = Number(), Number(), Number()  # Divided by √(a² + σ²).
    keep, add = Number(partial(format_number, digits=5)), Number(partial(format_number, digits=4))
    alpha_bar, snr = Number(format_significant), Number(format_significant)
    variance, walked_std, jumped_std = (
        Number(format_significant),
        Number(format_number),
        Number(format_number),
    )
    wavelengths, power, signal_power, noise_power = Array(), Array(), Array(), Array()
    walked_power, masked_detail = Array(), Label()


def build_scene(settings: Settings, resources: Resources) -> Stream:
    x0, schedule = normalize_pixels(resources.image(settings.picture)), settings.noise_schedule
    eps, spectrum = sample_forward_noise(x0[None], settings.seed)[0], Spectrum(*x0.shape[1:])
    walk, stride, note = settings.walk, 1, ""
    if walk:
        stride = next(s for s in WALK_STRIDES if T // s * x0.nbytes < FRAME_BUDGET_BYTES)
        note = format_text("timeline.every", stride=stride)
    label, ends = (
        render_html("timeline.t", t=Live.t),
        (format_text("timeline.clean"), format_text("timeline.noise")),
    )
    layers = (
        _build_panes(walk),
        _build_equation(schedule, walk),
        Timeline(
            T, label, format_text("timeline.t_name"), ends, stride, shared=True, id="t", note=note
        ),
        Row([_build_histogram(schedule, walk), _build_power_plot(x0, schedule, walk)], "plots"),
    )
    constants = Live.x0(x0) | Live.eps(eps) | Live.wavelengths(spectrum.wavelengths)
    yield Scene(layers, constants, _build_code(settings))
    if not walk:
        yield create_keyframes(
            range(T + 1), _compute_jump_values(x0, eps, schedule, spectrum, range(T + 1))
        )
        return
    walked, x_t = markov_walk(x0[None], schedule, settings.seed), x0
    jumps = _compute_jump_values(x0, eps, schedule, spectrum, range(0, T + 1, stride))
    for index, t in enumerate(range(0, T + 1, stride)):
        for _ in range(stride if t else 0):
            x_t = next(walked)[0]
            yield None
        point = schedule.at(t)
        yield create_keyframe(
            t,
            {name: values[index] for name, values in jumps.items()},
            Live.walked(x_t)
            | Live.walked_power(spectrum.compute_power(x_t))
            | Live.minus_a(-point.a),
            Live.walked_std(_compute_rms(x_t - point.a * x0))
            | Live.jumped_std(point.sigma * _compute_rms(eps)),
        )


def _build_code(settings: Settings) -> str:
    arguments = f"x0, schedule, seed={settings.seed}"
    lines = [f"x0 = {format_image(settings)}[None]", f"schedule = {format_schedule(settings)}"]
    lines += [
        f"t = {format_slot(Live.t)}",
        f"result = ex.add_noise(x0, t, schedule, seed={settings.seed})",
    ]
    if settings.walk:
        lines += [f"for step, walked in enumerate(ex.markov_walk({arguments}), 1):"]
        lines += ["    if step == t:", "        break"]
    return format_program(*lines)


def _compute_rms(x: Tensor) -> float:
    return float(x.square().mean().sqrt())


def _compute_jump_values(
    x0: Tensor, eps: Tensor, schedule: Schedule, spectrum: Spectrum, times: range
) -> Values:
    """Return the coefficients, variance and power spectra of a·x₀ + σ·ε at each of `times`."""
    steps = [(schedule.at(max(t - 1, 0)), schedule.at(t)) for t in times]
    a, sigma = torch.tensor([(point.a, point.sigma) for _, point in steps]).T
    unit = 1 / torch.hypot(a, sigma)
    # Power is quadratic, so three spectra give that of the sum exactly, at every t.
    image_power, white_power = spectrum.compute_power(x0), spectrum.compute_power(eps)
    cross = torch.outer(a * sigma, spectrum.compute_power(x0 + eps) - image_power - white_power)
    signal, noise = torch.outer(a**2, image_power), torch.outer(sigma**2, white_power)
    (x0_variance, covariance), (_, eps_variance) = torch.stack([x0.flatten(), eps.flatten()]).cov(
        correction=0
    )
    return (
        (Live.t.bind_values(times) | Live.a.bind_values(a) | Live.sigma.bind_values(sigma))
        | (
            Live.unit.bind_values(unit)
            | Live.unit_a.bind_values(unit * a)
            | Live.unit_sigma.bind_values(unit * sigma)
        )
        | Live.alpha_bar.bind_values(schedule.alpha_bar[list(times)])
        | Live.snr.bind_values(schedule.levels[list(times)] ** -2)
        | Live.keep.bind_values([point.a / previous.a for previous, point in steps])
        | Live.add.bind_values([math.sqrt(compute_step_variance(*step)) for step in steps])
        | Live.variance.bind_values(
            a**2 * x0_variance + 2 * a * sigma * covariance + sigma**2 * eps_variance
        )
        | (Live.signal_power.bind_values(signal) | Live.noise_power.bind_values(noise))
        | Live.power.bind_values(signal + noise + cross)
        | Live.masked_detail.bind_values(
            _describe_masked_detail(spectrum.wavelengths.tolist(), (signal > noise).numpy())
        )
    )


def _describe_masked_detail(wavelengths: list[float], above_floor: np.ndarray) -> list[str]:
    """Return for each t the shortest wavelength with `above_floor` (times, bands), as text."""
    sentences = [format_text("forward.masked_all")]
    sentences += [
        format_text("forward.masked_below", size=f"{length:.0f}") for length in wavelengths
    ]
    sentences[-1] = format_text("forward.masked_none")
    finest = (above_floor * np.arange(1, len(wavelengths) + 1)).max(1, initial=0)
    return [sentences[band] for band in finest]


def _build_panes(walk: bool) -> Row:
    signal, noise = Live.a * Live.x0, Live.sigma * Live.eps
    panes = [
        Image(render_html("pane.original"), 1 * Live.x0, role="signal"),
        Image(render_html("forward.signal"), signal, role="signal", sign="→"),
        Image(render_html("forward.noise"), noise, role="noise", sign="+"),
        Image(render_html("forward.mix"), signal + noise, id="forward-xt", sign="=", main=True),
    ]
    if walk:
        jumped, walked = (
            render_html("forward.measured", std=s) for s in (Live.jumped_std, Live.walked_std)
        )
        walked_noise = 1 * Live.walked + Live.minus_a * Live.x0
        panes = [
            Image(render_html("forward.jumped"), signal + noise, id="forward-xt"),
            Image(render_html("forward.jumped_noise"), noise, jumped, "noise"),
            Image(render_html("forward.walked"), 1 * Live.walked),
            Image(render_html("forward.walked_noise"), walked_noise, walked, "noise"),
        ]
    return Row(panes)


def _build_equation(schedule: Schedule, walk: bool) -> Text:
    jump = (
        rf"= {Live.a.format_latex('signal')} \, x_0 + "
        rf"{Live.sigma.format_latex('noise')} \, \epsilon"
    )
    weights, keep, signal_fraction = FORMULAS[schedule.scale]
    if not walk:
        return Text.from_formulas(
            r"x_t = a x_0 + \sigma \epsilon" + weights,
            jump,
            rf"{signal_fraction} = {Live.alpha_bar.format_latex('signal')},"
            rf"\ \mathrm{{SNR}} = {Live.snr.format_latex()}",
        )
    return Text.from_formulas(
        f"x_t {jump}",
        f"x_t = {keep}" + r" x_{t-1} + \sqrt{\beta_t} \, z",
        (
            rf"= {Live.keep.format_latex('signal')} \, x_{{t-1}} + "
            rf"{Live.add.format_latex('noise')} \, z"
        ),
    )


def _build_histogram(schedule: Schedule, walk: bool) -> Plot:
    bins = (-HISTOGRAM_RANGE, HISTOGRAM_RANGE, HISTOGRAM_BINS)
    grid = np.linspace(-HISTOGRAM_RANGE, HISTOGRAM_RANGE, 81)
    prior_density = np.exp(-(grid**2) / 2) / math.sqrt(2 * math.pi)
    traces = [
        plots.create_line(
            format_text("forward.legend.jumped" if walk else "forward.legend.mix"), "plain"
        )
    ]
    marks = [Histogram(Live.unit_a * Live.x0 + Live.unit_sigma * Live.eps, *bins, "plain")]
    if walk:
        traces.append(plots.create_line(format_text("forward.legend.walked"), "other"))
        marks.append(Histogram(Live.unit * Live.walked, *bins, "other", filled=False))
    traces.append(
        plots.create_line(format_text("forward.legend.prior"), "noise", grid, prior_density, "dash")
    )
    values = format_text(
        "forward.axis.value" if schedule.scale == "vp" else "forward.axis.scaled_value"
    )
    x, y = (
        plots.create_axis(values, *bins[:2], name=plots.format_quantity("pixel_value")),
        plots.create_axis(
            format_text("axis.density"), 0, 1.2, name=plots.format_quantity("density")
        ),
    )
    title = render_html("forward.histogram", variance=Live.variance)
    return Plot(title, plots.create_figure(traces, x, y), marks)


def _build_power_plot(x0: Tensor, schedule: Schedule, walk: bool) -> Plot:
    curves = {"signal": (Live.signal_power, "signal"), "floor": (Live.noise_power, "noise")}
    curves["jumped" if walk else "mix"] = (Live.power, "plain")
    if walk:
        curves["walked"] = (Live.walked_power, "other")
    traces = [
        plots.create_line(format_text(f"forward.legend.{k}"), colour)
        for k, (_, colour) in curves.items()
    ]
    max_side, ticks = max(*x0.shape[1:], 4), [2**n for n in range(1, 9)]
    x = plots.create_axis(
        format_text("forward.axis.detail"),
        max_side,
        2,
        log=True,
        tickvals=ticks,
        name=plots.format_quantity("wavelength"),
    )
    max_power = 1e4 if schedule.scale == "ve" else 2e3
    y = plots.create_axis(
        format_text("forward.axis.power"),
        3e-4,
        max_power,
        log=True,
        dtick=2,
        name=plots.format_quantity("power"),
    )
    marks = [Curve(Live.wavelengths, *curve) for curve in curves.values()]
    return Plot(
        render_html("forward.spectrum", detail=Live.masked_detail),
        plots.create_figure(traces, x, y),
        marks,
    )


PRESETS: Presets = {
    "cosine": {"schedule": "cosine"},
    "exploding": {"schedule": "ve"},
    "flow": {"schedule": "flow"},
    "walk": {"walk": True},
}
SITE_GRIDS: list[Grid] = [{"schedule": ("linear", "cosine", "sigmoid", "ve", "flow")}]
VIEW = View(
    "forward",
    1,
    Settings,
    build_scene,
    PRESETS,
    any_schedule=True,
    paper="2006.11239",
    site_grids=SITE_GRIDS,
)
