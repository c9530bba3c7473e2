"""Helpers for the views that call a network on one image at many timesteps."""

from collections.abc import Sequence
from dataclasses import replace

from explorer.images import fit_image
from explorer.scene.equations import render_html
from explorer.scene.layers import Timeline
from explorer.scene.tracks import Number
from explorer.texts import format_text
from explorer.views.start import Start
from explorer.views.view import T


def build_timeline(times: Sequence[int], t: Number) -> Timeline:
    """Return a shared timeline with one position for each of the increasing `times`."""
    return Timeline(
        len(times) - 1,
        render_html("timeline.t", t=t),
        format_text("timeline.t_name"),
        (format_text("timeline.at", t=times[0]), format_text("timeline.at", t=times[-1])),
        shared=True,
        shares=[time / T for time in times],
    )


def crop_start(start: Start, size: int) -> Start:
    """Crop the clean image of `start` to `size` x `size`, if the model accepts any size."""
    if not start.model.any_size:
        return start
    shape = (start.x.shape[1], size, size)
    code = (*start.code, f"x = ex.fit_image(x, {shape})")
    return replace(start, x=fit_image(start.x, shape), code=code)
