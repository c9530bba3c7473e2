"""A U-Net diagram with the encoder on the left, the decoder on the right, and feature maps."""

from dataclasses import replace

import torch
from markupsafe import Markup
from torch import Tensor

from explorer.models.inspection import InspectionResult
from explorer.scene.diagrams import Arrow, Box, Diagram
from explorer.scene.equations import render_html
from explorer.scene.tracks import Pixels, Tracks, Values, merge_values
from explorer.texts import format_text

WIDTH, HEIGHT, MIDDLE = 640, 370, 320
IMAGE_SIZE, ARROW_X = (
    96,
    176,
)  # The side of the input, and the x of the arrows that lead down from it.
OUTER, INNER, INDENT = 0, 232, 22  # The x of the first level's ends; each lower one is shorter.
LINE_HEIGHT = 22  # The height of a label.
MIN_STAGE_HEIGHT = 68
MAP_COUNT, MAP_RANGE = 4, 2.5  # How many are shown, and the standard deviations from grey to white.


class Ends(Tracks):
    x, x0_hat = Pixels(), Pixels()


class Maps(Tracks):
    """The channels of one layer that have the largest spatial variance in `sample`."""

    strip = Pixels(MAP_COUNT)

    def __init__(self, name: str, sample: Tensor) -> None:
        super().__init__(name)
        self.shape = _format_shape(sample)
        self._channels = (
            sample.var((1, 2)).argsort(descending=True, stable=True)[:MAP_COUNT].sort()[0]
        )

    def compute_values(self, features: Tensor) -> Values:
        selected = features[self._channels, None]
        variance, mean = torch.var_mean(selected, (2, 3), correction=0, keepdim=True)
        normalized = (selected - mean) / (MAP_RANGE * variance.sqrt() + 1e-6)
        # Upsample to a common size, so that the gaps between maps are equal in all stages.
        zoom = max(1, 32 // selected.shape[-1])
        return self.strip(normalized.repeat_interleave(zoom, 2).repeat_interleave(zoom, 3))


class NetworkDiagram:
    """The layout for the tensor shapes in `sample`."""

    def __init__(self, sample: InspectionResult) -> None:
        self._sample = sample
        self._levels = [
            (Maps(f"down{index}", down), Maps(f"up{index}", up))
            for index, (down, up) in enumerate(sample.levels)
        ]

    def compute_values(self, inspection: InspectionResult, x_t: Tensor, x0_hat: Tensor) -> Values:
        """Return the tracks of one call. `x_t` and `x0_hat` are decoded images."""
        strips = (
            maps.compute_values(features)
            for stage, feature_pair in zip(self._levels, inspection.levels, strict=True)
            for maps, features in zip(stage, feature_pair, strict=True)
        )
        return merge_values(strips) | Ends.x(x_t) | Ends.x0_hat(x0_hat)

    def build_diagram(self, title: Markup, condition: Markup) -> Diagram:
        """Return the pane. `condition` describes the conditioning: t and any label."""
        shape, edge = _format_shape(self._sample.x0_hat[0]), ARROW_X - IMAGE_SIZE / 2
        bounds = (edge, 4, IMAGE_SIZE, IMAGE_SIZE)
        boxes = [
            Box(*bounds, Ends.x, name=format_text("diagram.input_name")),
            _mirror_box(
                Box(*bounds, Ends.x0_hat, "prediction", format_text("diagram.output_name"))
            ),
            Box(0, 4, edge - 6, IMAGE_SIZE, render_html("diagram.input", shape=shape)),
            _mirror_box(
                Box(0, 4, edge - 6, IMAGE_SIZE, render_html("diagram.output", shape=shape))
            ),
            Box(INNER + 10, 4, 2 * (MIDDLE - INNER - 10), 56, condition, "noise"),
        ]
        if not self._levels:
            top, above = IMAGE_SIZE + 60.0, IMAGE_SIZE + 8.0
            boxes.append(
                Box(edge, top, WIDTH - 2 * edge, 130, render_html("diagram.closed"), "muted")
            )
            arrows = [
                *_build_vertical_arrows(above, top - 3),
                _build_conditioning_arrow([(MIDDLE, 60), (MIDDLE, top - 3)]),
            ]
            return Diagram(title, WIDTH, HEIGHT, boxes, arrows)

        skip = _build_skip_connection(ARROW_X + IMAGE_SIZE / 2, IMAGE_SIZE - 8)
        boxes.append(skip[0])
        arrows, above = [skip[1]], IMAGE_SIZE + 4.0
        total_height = max(HEIGHT, above + MIN_STAGE_HEIGHT * len(self._levels))
        pitch = (total_height - above) / len(self._levels)
        for index, (down, up) in enumerate(self._levels):
            height = min((INNER - OUTER - index * INDENT) / MAP_COUNT, pitch - LINE_HEIGHT - 6)
            left, top = INNER - MAP_COUNT * height, above + pitch - height - 4
            strip = (left, top, MAP_COUNT * height, height)
            label = (left, top - LINE_HEIGHT, max(ARROW_X - 8 - left, 100), LINE_HEIGHT)
            boxes += [
                Box(*strip, down.strip, name=format_text("diagram.maps_name", shape=down.shape)),
                _mirror_box(
                    Box(*strip, up.strip, name=format_text("diagram.maps_name", shape=up.shape))
                ),
                Box(*label, Markup.escape(down.shape)),
                _mirror_box(Box(*label, Markup.escape(up.shape))),
            ]
            arrows += _build_vertical_arrows(above + 3, top - 3)
            above = top + height
            last = index + 1 == len(self._levels)
            branch = top - (12 if last else 0) + 6
            start = [(MIDDLE, 60), (MIDDLE, branch)] if last else [(MIDDLE, branch)]
            ends = [(INNER + 24, branch), (INNER + 3, top + 6)] if last else [(INNER + 3, branch)]
            arrows.append(_build_conditioning_arrow([*start, *ends]))
            arrows.append(
                _build_conditioning_arrow([(MIDDLE, branch), *((WIDTH - x, y) for x, y in ends)])
            )
            if not last:
                box, arrow = _build_skip_connection(INNER, above - 7)
                boxes.append(box)
                arrows.append(arrow)
        bottleneck_y = above - height / 2 + 4
        if (summary := self._sample.summary) is None:
            arrows.append(Arrow([(INNER + 3, bottleneck_y), (WIDTH - INNER - 3, bottleneck_y)]))
        else:
            left, text = INNER + 22, render_html("diagram.summary", count=len(summary))
            boxes.append(Box(left, bottleneck_y - 24, WIDTH - 2 * left, 48, text, "muted"))
            arrows.append(Arrow([(INNER + 3, bottleneck_y), (left - 2, bottleneck_y)]))
            arrows.append(
                Arrow([(WIDTH - left + 2, bottleneck_y), (WIDTH - INNER - 3, bottleneck_y)])
            )
        return Diagram(title, WIDTH, total_height, boxes, arrows)


def _format_shape(features: Tensor) -> str:
    return " × ".join(map(str, features.shape))


def _mirror_box(box: Box) -> Box:
    return replace(box, x=WIDTH - box.x - box.width)


def _build_vertical_arrows(upper: float, lower: float) -> list[Arrow]:
    mirrored_x = WIDTH - ARROW_X
    return [
        Arrow([(ARROW_X, upper), (ARROW_X, lower)]),
        Arrow([(mirrored_x, lower), (mirrored_x, upper)]),
    ]


def _build_conditioning_arrow(points: list[tuple[float, float]]) -> Arrow:
    return Arrow(points, "noise", dashed=True)


def _build_skip_connection(left: float, y: float) -> tuple[Box, Arrow]:
    label = Box(left, y - LINE_HEIGHT, MIDDLE - left, LINE_HEIGHT, render_html("diagram.skip"))
    return label, Arrow([(left + 3, y), (WIDTH - left - 3, y)], "signal")
