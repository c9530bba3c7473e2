"""An adapter that gives any image model the interface that the views expect."""

import torch
from torch import Tensor, nn

from explorer.core.data_range import UNIT_RANGE, from_unit_range, get_half_width, to_unit_range
from explorer.core.model import Model, Start
from explorer.core.posterior import VarianceOutput
from explorer.models.image_model import ImageModel
from explorer.models.inference.devices import CPU


class PredictionModule(nn.Module):
    """A model's prediction as a module, so that it accepts hooks as a network does."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.forward = model.predict_moments


class ImageModelAdapter(ImageModel):
    """A wrapped network, a guided pair or a user's subclass of Model. It accepts no prompt.

    The views import and display images in [-1, 1], so it maps the model's data range to that.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.network = model, PredictionModule(model)  # type: ignore[assignment]
        for attribute in Model.__annotations__.keys() - {
            "needs_clip"
        }:  # Schedule, shape and flags.
            setattr(self, attribute, getattr(model, attribute))
        self._source_range = (model._data_space is None and model.data_range) or UNIT_RANGE
        if self._source_range != UNIT_RANGE:  # A learned variance is in the source's units.
            self.data_range, self.has_x0_variance = UNIT_RANGE, False

    @property
    def device(self) -> torch.device:
        return getattr(self.model, "device", CPU)

    @property
    def state_device(self) -> torch.device | None:
        return self.model.state_device

    @property
    def is_slow(self) -> bool:
        return self.model.is_slow

    @property
    def needs_clip(self) -> bool:  # type: ignore[override]
        return self.model.needs_clip

    def should_clip(
        self, batch_size: int, is_preferred: bool = False, start: Start | None = None
    ) -> bool:
        return self.model.should_clip(batch_size, is_preferred, start)

    def check_data_range(self, x0: Tensor) -> None:
        self.model.check_data_range(x0)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        self.model.check_shape(shape)

    def predict_moments(self, y: Tensor, level: float) -> tuple[Tensor, VarianceOutput | None]:
        if (source := self._source_range) == UNIT_RANGE:
            return self.network(y, level)
        x0_hat, _ = self.network(from_unit_range(y, source), level * get_half_width(source))
        return to_unit_range(x0_hat, source), None

    def denoise(self, y: Tensor, level: float) -> Tensor:
        return self.predict_moments(y, level)[0]

    def _call_network(self, y: Tensor, level: float, *conditions: Tensor) -> Tensor:
        return self.denoise(y, level)
