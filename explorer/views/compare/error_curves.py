"""Log-log curves of a sampler's error against its cost."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from markupsafe import Markup

from explorer.core.samplers.custom_sampler import resolve_sampler
from explorer.core.samplers.metrics import fit_log_log_slope
from explorer.scene import plots
from explorer.scene.equations import format_number, format_significant, render_html
from explorer.scene.layers import Plot, Timeline
from explorer.scene.marks import Trail
from explorer.scene.stream import Keyframes, Scene, Stream
from explorer.scene.tracks import Array, Label, Number, Pixels, Tracks, Values
from explorer.texts import format_text

MAX_SAMPLERS = 5
FITTED_POINTS = 3
LAST_POINTS = slice(-FITTED_POINTS, None)  # The order of convergence is asymptotic.


class Budget(Tracks):
    budget = Number("{}")


class ErrorCurve(Tracks):
    """One sampler's measurements and samples. The slope is fitted to the points in `fits`."""

    calls, seconds, slope = Number("{}"), Number(), Label()
    error = Number(format_significant)
    image, samples = Pixels(2), Array()

    def __init__(self, index: int, sampler: str, fits: slice = LAST_POINTS) -> None:
        self.sampler, self.label, self.colour = (
            sampler,
            resolve_sampler(sampler).label,
            f"series{index}",
        )
        self._points: list[tuple[int, float]] = []
        self._fits = fits
        self.errors: list[float] = []
        self.durations: list[float] = []
        super().__init__(self.colour)

    def add_point(self, calls: int, seconds: float, error: float) -> Values:
        """Record a measurement, and return its values with the refitted slope."""
        if 0 < error < math.inf:
            self._points.append((calls, error))
        self.errors.append(error)
        self.durations.append(seconds)
        fitted, slope = self._points[self._fits], "…"
        if len(dict(fitted)) > 1:
            slope = format_number(fit_log_log_slope(*zip(*fitted, strict=True)), 1)
        return self.calls(calls) | self.seconds(seconds) | self.error(error) | self.slope(slope)


def build_error_plot(
    title: Markup,
    curves: Sequence[ErrorCurve],
    x: dict[str, Any],
    y: dict[str, Any],
    *static_traces: Any,
    by_seconds: bool = False,
) -> Plot:
    """Plot the error of each of `curves` against NFE, or against seconds if `by_seconds`."""
    traces = [*(plots.create_line(curve.label, curve.colour) for curve in curves), *static_traces]
    trails = [Trail(c.seconds if by_seconds else c.calls, c.error, c.colour, True) for c in curves]
    return Plot(title, plots.create_figure(traces, x, y), trails)


def fit_log_range(low: float, high: float, values: Iterable[float]) -> tuple[float, float]:
    """Return (`low`, `high`), extended to powers of ten that enclose all plottable `values`."""
    for value in values:
        if 0 < value < low:
            low = 10.0 ** math.floor(math.log10(value))
        elif high < value < math.inf:
            high = 10.0 ** math.ceil(math.log10(value))
    return low, high


def fit_error_range(low: float, high: float, curves: Iterable[ErrorCurve]) -> tuple[float, float]:
    return fit_log_range(low, high, (error for curve in curves for error in curve.errors))


def stream_with_fitted_axes[R](
    get_ranges: Callable[[], R], build_scene: Callable[[R], Scene], keyframes: Stream
) -> Stream:
    """Stream `build_scene(get_ranges())` and `keyframes`. Restart both when the ranges change."""
    sent: list[Keyframes] = []
    yield build_scene(ranges := get_ranges())
    for message in keyframes:
        if isinstance(message, Keyframes):
            if get_ranges() != ranges:
                yield build_scene(ranges := get_ranges())
                yield from sent
            sent.append(message)
        yield message


def build_nfe_axis(budgets: Sequence[int], title: str = "axis.calls") -> dict[str, Any]:
    return plots.create_axis(
        format_text(title),
        0.7 * budgets[0],
        1.2 * budgets[-1],
        log=True,
        tickvals=budgets,
        name=plots.format_quantity("nfe" if title == "axis.calls" else "step_count"),
    )


def build_budget_timeline(budgets: Sequence[int]) -> Timeline:
    ends = (
        format_text("timeline.calls", calls=budgets[0]),
        format_text("timeline.calls", calls=budgets[-1]),
    )
    label = render_html("timeline.budget", calls=Budget.budget)
    return Timeline(
        len(budgets) - 1, label, format_text("timeline.budget_name"), ends, follows=True
    )
