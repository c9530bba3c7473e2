"""Small networks for 2-D points: the 2015 model's mean and variance, and a flow's velocity."""

import copy
import math

import torch
from torch import Tensor, nn

from explorer.core.guidance import Guided
from explorer.core.model import Model
from explorer.core.schedule import Schedule
from explorer.errors import InputError
from explorer.models.image_model import DEFAULT_GUIDANCE
from explorer.models.networks.mlp import build_mlp
from explorer.models.prompts import LabelTable, encode_prompt

WIDTHS = (80, 80, 80)
WAVES, MAX_WAVELENGTH, MIN_WAVELENGTH, MIN_FLOW_WAVELENGTH = 24, 5.0, 0.7, 1.5
LABEL_GAIN = 3  # Gives a one-hot label a norm near that of the Fourier features.
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def _build_wave_vectors(min_wavelength: float) -> Tensor:
    """Wave vectors in all directions, from long to short, (2, WAVES)."""
    angles = GOLDEN_ANGLE * torch.arange(WAVES)
    lengths = torch.logspace(math.log10(MAX_WAVELENGTH), math.log10(min_wavelength), WAVES)
    return 2 * math.pi / lengths * torch.stack([angles.cos(), angles.sin()])


def _concatenate_inputs(features: list[Tensor], labels: Tensor | None) -> Tensor:
    return torch.cat(features if labels is None else [*features, LABEL_GAIN * labels], dim=1)


class PointNetwork(nn.Module):
    """(y, s) -> x̂₀ and Var[x₀ | y]. Untrained, it is the exact denoiser for N(0, I) data."""

    waves: Tensor

    def __init__(self, seed: int, class_count: int = 0) -> None:
        super().__init__()
        self.register_buffer("waves", _build_wave_vectors(MIN_WAVELENGTH), persistent=False)
        self.layers = build_mlp([2 * WAVES + 4 + class_count, *WIDTHS, 4], seed)

    def forward(
        self, y: Tensor, level: Tensor, labels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`y` is (N, 2), `level` is (N, 1), and `labels` is (N, class_count)."""
        a = torch.rsqrt(1 + level**2)
        sigma, phases = a * level, (a * y) @ self.waves
        attenuation = 2 / (1 + level**2 * self.waves.square().sum(0) / 2)  # Of short wavelengths.
        fourier_features = [attenuation * phases.sin(), attenuation * phases.cos()]
        features = [a * y, level.log() / 2 + 0.5, 2 * sigma - 1, *fourier_features]
        output = self.layers(_concatenate_inputs(features, labels))
        return a**2 * y + sigma * output[:, :2], sigma**2 * output[:, 2:].exp()


class VelocityNetwork(nn.Module):
    """The velocity dx/dτ at x = (1 − τ)·x₀ + τ·ε. Called, it gives x̂₀ as a PointNetwork does."""

    waves: Tensor

    def __init__(self, seed: int, class_count: int = 0) -> None:
        super().__init__()
        self.register_buffer("waves", _build_wave_vectors(MIN_FLOW_WAVELENGTH), persistent=False)
        self.layers = build_mlp([2 * WAVES + 3 + class_count, *WIDTHS, 2], seed)

    def predict_velocity(self, x: Tensor, tau: Tensor, labels: Tensor | None = None) -> Tensor:
        """No frequency is attenuated: after reflow, pure noise determines the sample exactly."""
        phases = x @ self.waves
        features = [x, 4 * tau - 2, phases.sin(), phases.cos()]
        return self.layers(_concatenate_inputs(features, labels))

    def forward(
        self, y: Tensor, level: Tensor, labels: Tensor | None = None
    ) -> tuple[Tensor, None]:
        x, tau = y / (1 + level), level / (1 + level)
        return x - tau * self.predict_velocity(x, tau, labels), None


class PointModel(Model):
    """A trained point network. With a `label_table` it is unconditional until `given` is called."""

    sample_shape = (2,)

    def __init__(
        self,
        network: nn.Module,
        schedule: Schedule,
        has_x0_variance: bool,
        label_table: LabelTable = (),
    ) -> None:
        self.network, self.schedule, self.has_x0_variance = network, schedule, has_x0_variance
        self.label_table, self.label_vector = label_table, encode_prompt(label_table, [])

    @property
    def words(self) -> dict[str, tuple[str, ...]]:
        """The labels that `given` accepts, by group."""
        return dict(self.label_table)

    def given(self, *labels: str | int, guidance: float = DEFAULT_GUIDANCE) -> Model:
        """Return the model conditioned on a label, with classifier-free guidance of this scale."""
        if not self.label_table:
            raise InputError("no_words")
        conditional, unconditional = copy.copy(self), copy.copy(self)
        conditional.label_vector = encode_prompt(self.label_table, labels)  # type: ignore[arg-type]
        unconditional.label_vector = torch.zeros_like(self.label_vector)
        return conditional if guidance == 1 else Guided(conditional, unconditional, guidance)

    @property
    def variance(self) -> str:
        """The reverse variance that it was trained for."""
        return "learned" if self.has_x0_variance else "large"

    def predict_moments(self, y: Tensor, level: float) -> tuple[Tensor, Tensor | None]:
        labels = self.label_vector.expand(len(y), -1) if self.label_table else None
        with torch.set_grad_enabled(torch.is_grad_enabled() and y.requires_grad):
            x0_hat, x0_variance = self.network(
                y.cpu().float(), torch.full((len(y), 1), level), labels
            )
        return x0_hat.to(y), x0_variance.to(y) if self.has_x0_variance else None

    def denoise(self, y: Tensor, level: float) -> Tensor:
        return self.predict_moments(y, level)[0]
