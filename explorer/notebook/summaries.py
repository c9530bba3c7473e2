"""HTML summaries of a Run and a Bound: a table and a PNG, which an untrusted notebook shows."""

import base64
import io

import numpy as np
import torch
from markupsafe import Markup
from PIL import Image, ImageDraw
from torch import Tensor

from explorer.core.data_range import UNIT_RANGE, to_unit_range
from explorer.core.display import render_result_html
from explorer.core.likelihood.bound import Bound
from explorer.core.samplers.loop import Run
from explorer.errors import describe_type
from explorer.images import make_image_grid, quantize_pixels
from explorer.images.pixels import convert_to_pillow
from explorer.texts import format_text

MAX_IMAGES, MAX_POINTS = 32, 5000
GRID_WIDTH, CHART_SIZE, MARGIN = 640, 220, 8
LINE_COLOUR, AXIS_COLOUR = "#3b82f6", "#8893a5"  # Visible in light and dark themes.
SUMMARY = Markup(
    '<table><tr><td><img src="data:image/png;base64,{png}" alt="{caption}"><br>{caption}</td>'
    "<td><table>{rows}</table></td></tr></table>"
)


@render_result_html.register
def _render_run(run: Run) -> str:
    x = run.result.detach().cpu()
    if x.ndim == 4 and x.shape[1] in (1, 3):
        image, caption = (
            _render_image_grid(to_unit_range(x[:MAX_IMAGES], run.data_range or UNIT_RANGE)),
            format_text("summary.first", count=len(x[:MAX_IMAGES])),
        )
    elif x.shape[1:] == (2,):
        image, caption = _render_scatter(x[:MAX_POINTS].numpy())
    else:
        image, caption = _render_histogram(x.flatten().numpy())
    rows = {"result": describe_type(x), "calls": run.calls}
    rows |= {f"result.{name}()": f"{getattr(x, name)():.3g}" for name in ("min", "mean", "max")}
    return _render_summary(image, caption, rows)


@render_result_html.register
def _render_bound(bound: Bound) -> str:
    rate = bound.rate.detach().mean(0).numpy()
    cumulative_bits = np.append(float(bound.total.detach().mean()), rate)  # From t = 0 on.
    caption = format_text(
        "summary.rate", T=len(rate), low=min(0, cumulative_bits.min()), high=cumulative_bits.max()
    )
    parts = ("total", "prior", "steps", "decoder")
    means = {name: float(getattr(bound, name).detach().mean()) for name in parts}
    rows = {name: format_text("summary.bits", bits=bits) for name, bits in means.items()}
    return _render_summary(
        _render_curve(cumulative_bits), caption, rows | {"calls": str(bound.calls)}
    )


def _render_summary(
    image: Image.Image, caption: str, rows: dict[str, object] | dict[str, str]
) -> str:
    image.save(png := io.BytesIO(), "PNG")
    row = Markup("<tr><th><code>.{}</code></th><td>{}</td></tr>")
    table = Markup().join(row.format(*each) for each in rows.items())
    encoded = base64.b64encode(png.getvalue()).decode()
    return str(SUMMARY.format(png=encoded, caption=caption, rows=table))


def _render_image_grid(images: Tensor) -> Image.Image:
    """Return a grid of `images`, upscaled by an integer factor with nearest-neighbour sampling."""
    columns = min(len(images), 8, max(1, GRID_WIDTH // images.shape[3]))
    image_grid = convert_to_pillow(
        quantize_pixels(make_image_grid(images.to(torch.float32), columns, gap=1))
    )
    zoom = max(1, min(GRID_WIDTH // image_grid.width, CHART_SIZE // images.shape[2]))
    return image_grid.resize(
        (zoom * image_grid.width, zoom * image_grid.height), Image.Resampling.NEAREST
    )


def _create_chart(points: np.ndarray) -> tuple[Image.Image, ImageDraw.ImageDraw, list[float]]:
    """Return an empty chart, its canvas, and the pixel positions of `points` (N, 2) in [0, 1]²."""
    chart = Image.new("RGBA", (CHART_SIZE, CHART_SIZE))
    canvas = ImageDraw.Draw(chart)
    canvas.rectangle((0, 0, CHART_SIZE - 1, CHART_SIZE - 1), outline=AXIS_COLOUR)
    from_top_left = np.nan_to_num(points, posinf=0, neginf=0) * [1, -1] + [0, 1]
    return chart, canvas, (MARGIN + from_top_left * (CHART_SIZE - 2 * MARGIN)).ravel().tolist()


def _render_scatter(points: np.ndarray) -> tuple[Image.Image, str]:
    points = points[np.isfinite(points).all(1)]
    extent = float(np.abs(points).max(initial=1e-9))
    chart, canvas, pixels = _create_chart((points / extent + 1) / 2)
    for x, y in zip(pixels[::2], pixels[1::2], strict=True):
        canvas.circle((x, y), 1, LINE_COLOUR)
    return chart, format_text("summary.points", extent=extent)


def _render_histogram(values: np.ndarray) -> tuple[Image.Image, str]:
    counts, edges = np.histogram(values[np.isfinite(values)].astype(float), 50)
    return _render_curve(counts.repeat(4)), format_text(
        "summary.histogram", low=edges[0], high=edges[-1]
    )


def _render_curve(values: np.ndarray) -> Image.Image:
    low = min(0, values.min())
    heights = (values - low) / max(values.max() - low, 1e-300)
    chart, canvas, pixels = _create_chart(np.stack([np.linspace(0, 1, len(values)), heights], 1))
    canvas.line(pixels, LINE_COLOUR, 2)
    return chart
