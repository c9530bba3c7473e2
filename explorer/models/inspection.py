"""Inspection of a network: its feature maps, and the inputs that a predicted pixel depends on."""

from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from explorer.core.model import Model, validate_model
from explorer.errors import InputError, validate_integer, validate_number
from explorer.models.image_model import ImageModel, NetworkModel
from explorer.models.networks.denoisers import UNetDenoiser
from explorer.models.networks.latent import LatentDenoiser
from explorer.models.networks.palette import PaletteDenoiser
from explorer.models.networks.patch_unet import PatchDenoiser


@dataclass(frozen=True)
class InspectionResult:
    """One call of a model, for one image. Only native U-Nets have `levels` and a `summary`."""

    x0_hat: Tensor  # (1, C, H, W).
    influence: Tensor  # (H, W): the sensitivity of the selected pixel of x̂₀ to each input pixel.
    # For each resolution, finest first: its feature maps in the encoder and in the decoder.
    levels: tuple[tuple[Tensor, Tensor], ...] = ()
    summary: Tensor | None = None  # A global feature vector, computed at the last stage.


def look_inside(model: Model, x_t: Tensor, t: float, row: int, column: int) -> InspectionResult:
    """Return x̂₀, the feature maps and the influence on pixel (`row`, `column`), for one image.

    The influence is the gradient norm of the pixel's summed channels with respect to y = x_t/a.
    For any other model than a native U-Net, it is the change of each pixel of x̂₀ when this pixel
    of y is perturbed.
    The two agree for an exact denoiser, whose Jacobian, Cov[x₀ | y]/s², is symmetric.
    """
    schedule_point = validate_model(model).schedule.at(validate_number("t", t, 1, model.schedule.T))
    y = model.validate_input(x_t, t).detach().cpu().float() / schedule_point.a
    if y.ndim != 4 or len(y) != 1:
        raise InputError("shape", expected="(1, C, H, W)", shape=tuple(y.shape))
    pixel = (
        ...,
        validate_integer("row", row, 0, y.shape[2] - 1),
        validate_integer("column", column, 0, y.shape[3] - 1),
    )
    if not is_inspectable(model):
        perturbed_y = y.clone()
        perturbed_y[pixel] += schedule_point.level / 2
        x0_hat, perturbed_x0_hat = (
            model.denoise(each, schedule_point.level) for each in (y, perturbed_y)
        )
        return InspectionResult(
            x0_hat, (perturbed_x0_hat - x0_hat)[0].norm(dim=0) / (schedule_point.level / 2)
        )

    assert isinstance(model, NetworkModel)
    levels, summary = _get_hooked_layers(model.network.eager)
    is_channels_last = isinstance(model.network.eager, PatchDenoiser | LatentDenoiser)
    outputs: dict[nn.Module | None, Tensor] = {}

    def record_output(layer: nn.Module, inputs: object, output: Tensor) -> None:
        features = output.detach()[0].clone()
        outputs[layer] = features.permute(2, 0, 1) if is_channels_last else features

    with ExitStack() as hooks, torch.enable_grad():
        for layer in filter(None, [summary, *(layer for pair in levels for layer in pair)]):
            hooks.enter_context(layer.register_forward_hook(record_output))
        x0_hat = create_eager_model(model).denoise(y.requires_grad_(), schedule_point.level)
        [gradient] = torch.autograd.grad(x0_hat[pixel].sum(), y)
    maps = tuple((outputs[down], outputs[up]) for down, up in levels)
    return InspectionResult(x0_hat.detach(), gradient[0].norm(dim=0), maps, outputs.get(summary))


def is_inspectable(model: Model) -> bool:
    """Whether the model is one of this project's U-Nets."""
    native_classes = UNetDenoiser | PaletteDenoiser | PatchDenoiser | LatentDenoiser
    return isinstance(model, NetworkModel) and isinstance(model.network.eager, native_classes)


def count_denoiser_parameters(model: Model) -> int:
    """Return the parameter count of an inspectable model's U-Net, without any autoencoder."""
    assert isinstance(model, NetworkModel)
    network = model.network.eager
    unet = network.unet if isinstance(network, LatentDenoiser) else network
    return sum(parameter.numel() for parameter in unet.parameters())


def compute_half_radius(influence: Tensor, row: int, column: int) -> float:
    """The radius, in pixels, of the smallest disc around the pixel that holds half of the sum."""
    down, columns = torch.meshgrid(*map(torch.arange, influence.shape), indexing="ij")
    distances, order = torch.hypot(down - float(row), columns - float(column)).flatten().sort()
    cumulative_influence = influence.flatten()[order].cumsum(0)
    return float(distances[(cumulative_influence < cumulative_influence[-1] / 2).sum()])


def _get_hooked_layers(
    network: nn.Module,
) -> tuple[list[tuple[nn.Module, nn.Module]], nn.Module | None]:
    """The blocks that give `InspectionResult.levels`, and the layer that gives
    `InspectionResult.summary`."""
    if isinstance(network, PaletteDenoiser):
        fine = (network.fine_down, network.fine_up[-1])
        return [fine, (network.coarse_down, network.coarse_up[-1])], network.study
    if isinstance(network, PatchDenoiser):
        *encoder, middle = (list(stage.children()) for stage in network.encoder)
        decoder = (list(stage.children()) for stage in network.decoder)
        pairs = [(down[-1], up[-1]) for down, up in zip(encoder, decoder, strict=True)]
        return [*pairs, (middle[0], middle[-1])], None
    if isinstance(network, LatentDenoiser):
        blocks = network.unet.transformer_blocks
        return [(blocks[0], blocks[-1]), (blocks[1], blocks[-2])], None
    assert isinstance(network, UNetDenoiser)
    *down, bottom = (list(blocks.children()) for blocks in network.unet.down)
    up = (list(blocks.children()) for blocks in network.unet.up)
    levels = [(first[-1], second[-1]) for first, second in zip(down, up, strict=True)]
    dense = bottom[1].get_submodule("merge") if network.architecture.size else None
    return [*levels, (bottom[0], bottom[-1])], dense


def create_eager_model(model: ImageModel) -> ImageModel:
    """Return `model` on its unoptimised CPU network, where hooks fire and gradients flow."""
    return model.copy_with_eager_network()
