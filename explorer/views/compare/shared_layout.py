"""Settings and panes that the views which compare samplers on images share."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from explorer.scene.equations import render_html
from explorer.scene.layers import Image, Layer, Row
from explorer.scene.stream import Scene
from explorer.scene.tracks import Pixels, Tracks, Values
from explorer.views import common_settings as common
from explorer.views.start import (
    FROM_IMAGE,
    CloseUp,
    Start,
    StartSettings,
    declare_close_up_position,
)


@dataclass(frozen=True)
class ComparisonSettings(StartSettings):
    source: str = common.declare_source("noise", more=True)
    t: int = common.declare_start_time(more=True, when=FROM_IMAGE)


@dataclass(frozen=True)
class CloseUpSettings(CloseUp, ComparisonSettings):
    picture: str = common.declare_image(FROM_IMAGE)
    close_up_x: int = declare_close_up_position(CloseUp.close_up_x, more=True, when=FROM_IMAGE)
    close_up_y: int = declare_close_up_position(CloseUp.close_up_y, more=True, when=FROM_IMAGE)


class OriginalTracks(Tracks):
    x0 = Pixels()


def build_original_pane(original: Tensor) -> Image:
    caption = render_html("pane.given_size", width=original.shape[3], height=original.shape[2])
    return Image(render_html("pane.before_noise"), OriginalTracks.x0, caption, "signal")


def build_scene_with_original(
    layers: Sequence[Layer], constants: Values, code: str, start: Start
) -> Scene:
    """Return the scene, with a pane for `start.original` if the run starts from an image."""
    if start.original is None:
        return Scene(layers, constants, code)
    original_row = Row([build_original_pane(start.original)], "small")
    return Scene([*layers, original_row], constants | OriginalTracks.x0(start.original), code)
