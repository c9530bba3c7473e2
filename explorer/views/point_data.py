"""The settings of the 2-D views: the data distribution, the denoiser and one point."""

from dataclasses import dataclass

import torch
from torch import Tensor

from explorer.core.model import Model
from explorer.models.analytic import shapes
from explorer.models.analytic.mixture import GaussianMixture
from explorer.scene.equations import render_html
from explorer.scene.layers import Text
from explorer.scene.planes import EXTENT
from explorer.views.code import format_literal, format_schedule
from explorer.views.common_settings import SettingsWithoutImage
from explorer.views.settings import (
    FloatField,
    PointModelNameField,
    StrokesField,
    create_select_field,
    declare_setting,
)
from explorer.views.strokes import read_strokes
from explorer.views.view import Resources

DRAWN, EXACT = "drawn", "exact"
MAX_COORDINATE = 1000  # Under VE the window grows to ±150.


@dataclass(frozen=True)
class ShapeSettings(SettingsWithoutImage):
    shape: str = declare_setting(
        "swiss_roll", create_select_field("shape", (*shapes.SHAPES, DRAWN)), follows=True
    )
    drawing: str = declare_setting(
        "", StrokesField(), when={"shape": [DRAWN]}, follows=True, own=True, private=True
    )

    @property
    def lines(self) -> list[list[list[float]]]:
        """The drawing, in the plane's units."""
        strokes = read_strokes(self.drawing)
        return [((2 * s.points - 1) * [EXTENT, -EXTENT]).round(3).tolist() for s in strokes]

    @property
    def data(self) -> GaussianMixture:
        if isinstance(self.shape, GaussianMixture):  # `ex.show` may put one there.
            return self.shape.under(self.noise_schedule)
        if self.shape == DRAWN:
            return shapes.drawn(self.lines, self.noise_schedule)
        return shapes.shape(self.shape, self.noise_schedule)

    @property
    def data_code(self) -> str:
        call = (
            f"drawn({self.lines}" if self.shape == DRAWN else f"shape({format_literal(self.shape)}"
        )
        return f"data = ex.{call}, {format_schedule(self)})"


def declare_denoiser() -> str:
    """Declare the denoiser setting. It has a control only if the server has a 2-D model."""
    return declare_setting(EXACT, PointModelNameField(), follows=True)


@dataclass(frozen=True)
class Denoiser:
    """The model whose score a view uses: the exact denoiser of the data, or a user's model."""

    model: Model
    variable: str = "data"  # Its name in the code.
    code: tuple[str, ...] = ()
    notes: tuple[Text, ...] = ()

    @classmethod
    def from_name(cls, name: str, data: GaussianMixture, resources: Resources) -> Denoiser:
        if name == EXACT:
            return cls(data)
        model = resources.point_model(name).under(data.schedule)
        code = f"model = {resources.model_code(name)}.under(data.schedule)"
        return cls(model, "model", (code,), (Text(render_html("denoiser.note", model=name)),))


def declare_coordinate(default: float) -> float:
    return declare_setting(
        default, FloatField(-MAX_COORDINATE, MAX_COORDINATE, 0.1), more=True, row="point"
    )


@dataclass(frozen=True)
class PointSettings(ShapeSettings):
    point_x: float = declare_coordinate(0.8)
    point_y: float = declare_coordinate(-0.2)

    @property
    def point(self) -> Tensor:
        """The point as a batch of shape (1, 2)."""
        return torch.tensor([[self.point_x, self.point_y]])

    @property
    def point_code(self) -> str:
        return f"point = torch.tensor([[{self.point_x}, {self.point_y}]])"
