"""Forward's scene without an image. assets/site/photo.js inserts one in the browser."""

from dataclasses import replace

import torch

from explorer.images import WORKING_SIZE
from explorer.scene.equations import render_html
from explorer.scene.layers import Layer, Plot, Row, Text
from explorer.scene.marks import Histogram
from explorer.scene.stream import Keyframes, Scene
from explorer.static_site.encoding import Messages
from explorer.static_site.plan import Settings
from explorer.views.forward.forward import VIEW, Live
from explorer.views.view import Resources

# Python computes these from the image. The panes and the histogram are blends, which need none.
IMAGE_TRACKS = (
    *(track.name for track in (Live.x0, Live.wavelengths, Live.masked_detail)),
    *(track.name for track in (Live.power, Live.signal_power, Live.noise_power)),
    *Live.variance(0),
)


def build_template(settings: Settings, resources: Resources) -> Messages:
    """Return the scene with ε at the largest size, and without all that depends on x₀."""
    blank = torch.zeros(3, WORKING_SIZE, WORKING_SIZE, dtype=torch.uint8)
    stream = VIEW.stream_scene(
        VIEW.parse_settings(settings), replace(resources, image=lambda _: blank)
    )
    scene, keyframes = stream
    assert isinstance(scene, Scene)
    assert isinstance(keyframes, Keyframes)
    constants = {k: v for k, v in scene.constants.items() if k not in IMAGE_TRACKS}
    tracks = {k: v for k, v in keyframes.tracks.items() if k not in IMAGE_TRACKS}
    layers = [*map(_keep_histogram, scene.layers), Text(render_html("site.photo_note"))]
    return [Scene(layers, constants), replace(keyframes, tracks=tracks)]


def _keep_histogram(layer: Layer) -> Layer:
    """Reduce the row of plots to the histogram, under a title that has no measurement."""
    plots = [c for c in layer.cells if isinstance(c, Plot)] if isinstance(layer, Row) else []
    if not isinstance(layer, Row) or not plots:
        return layer
    title = render_html("site.histogram")
    histograms = [replace(p, title=title) for p in plots if isinstance(p.marks[0], Histogram)]
    return replace(layer, cells=histograms)
