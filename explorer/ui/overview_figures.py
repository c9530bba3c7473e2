"""The overview's schematic SVG figures. All but the network show one two-class 2-D data set."""

import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT = 300, 84
POINT_COUNT = 220
PANEL_CENTRES = (42, 114, 186, 258)
SIGNAL_SCALES = (1.0, 0.98, 0.85, 0.0)  # a_t in each panel of the forward process.

type Points = NDArray[np.floating]  # (count, 2).


def _sample_moons(seed: int = 0) -> Points:
    """Return standardised points on two half circles. Even rows are the upper one."""
    generator = np.random.default_rng(seed)
    angles, signs = generator.uniform(0, np.pi, POINT_COUNT), (-1) ** np.arange(POINT_COUNT)
    points = np.stack([np.cos(angles) - 0.5, np.sin(angles) - 0.25], 1) * signs[:, None]
    points += generator.normal(0, 0.05, points.shape)
    return points / points.std(0)


def _render_points(points: Points, centre: float, colour: str, scale: float | Points = 15) -> str:
    pixels = points * scale * (1, -1) + (centre, HEIGHT / 2)
    path = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in pixels)
    return f'<path class="dots" style="stroke:{colour}" d="{path}"/>'


def _wrap_in_svg(*elements: str) -> str:
    return f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" aria-hidden="true">{"".join(elements)}</svg>'


def _render_marginals(scales: tuple[float, ...], data_colour: str, seed: int) -> str:
    """Return one panel of x_t = a·x₀ + √(1 − a²)·ε for each a in `scales`."""
    x0 = _sample_moons(seed)[:150]
    noise = np.random.default_rng(seed + 1).normal(size=x0.shape)
    panels = []
    for a, centre in zip(scales, PANEL_CENTRES, strict=True):
        colour = f"color-mix(in oklab,var(--{data_colour}) {a**4:.0%},var(--noise))"
        panels.append(_render_points(a * x0 + np.sqrt(1 - a**2) * noise, centre, colour, 13))
    chevrons = "".join(f"M{centre + 34} 38l4 4l-4 4" for centre in PANEL_CENTRES[:-1])
    return _wrap_in_svg(*panels, f'<path class="line" d="{chevrons}"/>')


def render_data() -> str:
    return _wrap_in_svg(_render_points(_sample_moons(), 150, "var(--tone)", np.array([40.0, 21.0])))


def render_forward_process() -> str:
    return _render_marginals(SIGNAL_SCALES, "signal", 0)


def render_sampling() -> str:
    return _render_marginals(SIGNAL_SCALES[::-1], "accent", 2)


def render_network() -> str:
    """Return a U-Net: seven blocks, and a skip connection at each of three resolutions."""
    blocks, skips = [], []
    for index in range(7):
        depth = min(index, 6 - index)
        x, top, width = 42 + 36 * index, 6 + 18 * depth, 10 + 5 * depth
        size = f'width="{width}" height="{HEIGHT - 6 - top}"'
        blocks.append(f'<rect x="{x - width / 2}" y="{top}" {size} rx="3"/>')
        if index < 3:
            skips.append(f"M{x + width / 2} {top + 7}H{WIDTH - x - width / 2}")
    return _wrap_in_svg(
        f'<path class="line" stroke-dasharray="3 4" d="{"".join(skips)}"/>',
        '<path class="line" d="M14 69H286m-5 -4l5 4l-5 4"/>',
        *blocks,
    )


def render_conditioning() -> str:
    points, scale = _sample_moons(), np.array([40.0, 21.0])
    return _wrap_in_svg(
        _render_points(points[1::2], 150, "var(--line)", scale),
        _render_points(points[::2], 150, "var(--tone)", scale),
    )


def render_evaluation() -> str:
    scale = np.array([28.0, 20.0])
    return _wrap_in_svg(
        _render_points(_sample_moons(2), 76, "var(--accent)", scale),
        '<path class="line" d="M141 39q4.5 -5 9 0t9 0M141 46q4.5 -5 9 0t9 0"/>',
        _render_points(_sample_moons(), 224, "var(--signal)", scale),
    )
