"""The computations behind the HTTP API. Each is a job: it yields None per step, and then a PNG."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from explorer.core.forward import add_noise
from explorer.core.samplers.inpainting import plan_inpainting
from explorer.core.samplers.loop import Trajectory
from explorer.core.samplers.sampling import plan_inversion, prior_noise, trajectory
from explorer.core.schedule import schedule
from explorer.errors import InputError
from explorer.images import fit_pixels, make_image_grid, normalize_pixels, png_bytes
from explorer.models.image_model import ImageModel
from explorer.server.registry import ModelRegistry
from explorer.views.common_settings import AUTOMATIC, NATIVE_SCHEDULE
from explorer.views.start import FACES, SLOW_SAMPLES
from explorer.views.view import T

MAX_SAMPLES = 64
ANIMALS = "animals"

Prompt = str | tuple[str, ...]  # Free text or comma-separated labels, or a list of labels.
PngJob = Iterator[bytes | None]


@dataclass(frozen=True)
class RunOptions:
    """The validated parameters that all endpoints share. None selects the model's default."""

    model: str
    schedule: str
    seed: int
    words: Prompt
    negative: Prompt
    guidance: float
    sampler: str | None = None
    steps: int | None = None
    eta: float | None = None

    def load_model(self, models: ModelRegistry, unconditional_name: str) -> ImageModel:
        """Return the unconditioned model. "auto" selects one that knows the labels, if any."""
        name = self.model
        if name == AUTOMATIC:
            labels = {*_split_labels(self.words), *_split_labels(self.negative)}
            name = _select_labelled_model(models, labels) if labels else unconditional_name
        model = models.get_model(name)
        return (
            model if self.schedule == NATIVE_SCHEDULE else model.under(schedule(self.schedule, T))
        )

    def condition_model(self, model: ImageModel) -> ImageModel:
        return _apply_prompt(model, self.words, self.guidance, self.negative)

    def get_sampler_options(self, model: ImageModel, default_steps: int) -> dict[str, Any]:
        """Return arguments of `trajectory`. A sampler of None is the model's default."""
        steps = self.steps or (not self.sampler and model.default_sampler.steps) or default_steps
        return {"sampler": self.sampler, "steps": steps, "eta": self.eta}


def generate_samples(models: ModelRegistry, options: RunOptions, count: int) -> PngJob:
    model = options.condition_model(options.load_model(models, "fashion"))
    x, sampling = prior_noise(model, count, options.seed), options.get_sampler_options(model, 50)
    yield from _encode_result(trajectory(model, x=x, seed=options.seed, **sampling))


def denoise_image(models: ModelRegistry, options: RunOptions, pixels: Tensor, t: int) -> PngJob:
    """Noise `pixels` (3, H, W) to `t`, and sample back to 0. With a prompt this is SDEdit."""
    model = options.condition_model(options.load_model(models, "photo"))
    x0 = model.encode(_fit_image(model, pixels))
    x_t, sampling = (
        add_noise(x0, t, model.schedule, options.seed),
        options.get_sampler_options(model, 20),
    )
    yield from _encode_result(trajectory(model, x=x_t, t=t, seed=options.seed, **sampling))


def edit_by_inversion(
    models: ModelRegistry, options: RunOptions, pixels: Tensor, t: int, source_words: Prompt
) -> PngJob:
    """Invert `pixels` to `t` under `source_words` at guidance 1, and sample under the prompt."""
    model = options.load_model(models, "photo")
    source, target = _apply_prompt(model, source_words, 1.0), options.condition_model(model)
    x0 = model.encode(_fit_image(model, pixels))
    sampling: dict[str, Any] = {"sampler": options.sampler or "ddim", "steps": options.steps or 20}
    x_t = yield from _run_trajectory(plan_inversion(source, x0, t=t, **sampling))
    yield from _encode_result(trajectory(target, x=x_t, t=t, **sampling))


def inpaint_image(
    models: ModelRegistry,
    options: RunOptions,
    pixels: Tensor,
    mask: Tensor,
    count: int,
    **inpainting: Any,
) -> PngJob:
    """Sample the pixels where `mask` (3, H, W) is light, `count` times."""
    if mask.shape != pixels.shape:
        sizes = (f"{image.shape[2]} × {image.shape[1]}" for image in (pixels, mask))
        raise InputError("mask_size", **dict(zip(("expected", "actual"), sizes, strict=True)))
    model = options.condition_model(options.load_model(models, "photo"))
    image, known = _fit_image(model, pixels), _fit_image(model, mask)[0].mean(0) < 0
    x0 = model.encode(image.where(known, 0))  # An encoder must not see hidden pixels.
    x0, known_states = x0.expand(count, -1, -1, -1), model.data_space.encode_mask(known)
    plan = plan_inpainting(model, x0, known_states, options.seed, **inpainting)
    # The inpainting edit holds the whole batch, so the plan cannot be split.
    yield _encode_grid(model.data_space.decode((yield from _run_trajectory(plan))))


def _split_labels(prompt: Prompt) -> list[str]:
    parts = prompt.split(",") if isinstance(prompt, str) else prompt
    return [part.strip() for part in parts if part.strip()]


def _select_labelled_model(models: ModelRegistry, labels: set[str]) -> str:
    """Return the bundled model that knows most of `labels`, or `faces` on a tie."""

    def count_known_labels(name: str) -> int:
        return sum(len(labels.intersection(g)) for g in models.get_model(name).words.values())

    if count_known_labels(FACES) == len(labels) or ANIMALS not in models.names:
        return FACES
    return max((FACES, ANIMALS), key=count_known_labels)


def _apply_prompt(
    model: ImageModel, words: Prompt, guidance: float, negative: Prompt = ()
) -> ImageModel:
    labels, negative_labels = _split_labels(words), _split_labels(negative)
    if not labels and not negative_labels:
        return model
    if model.conditioning.accepts_text:
        text, negative_text = (p if isinstance(p, str) else ", ".join(p) for p in (words, negative))
        return model.given(text, guidance=guidance, negative=negative_text or None)
    return model.given(*labels, guidance=guidance, negative=negative_labels or None)


def _fit_image(model: ImageModel, pixels: Tensor) -> Tensor:
    """Return `pixels` as a (1, C, H, W) batch in [-1, 1], cropped and resized if `model` needs."""
    fitted = pixels if model.any_size else fit_pixels(pixels, model.data_space.image_shape)
    return normalize_pixels(fitted)[None]


def _run_trajectory(plan: Trajectory) -> Generator[None, None, Tensor]:
    """Yield after each step, and return the final state."""
    x = plan.start
    for step in plan.iterate_on_device():
        x = step.x_u
        yield None
    return x


def _encode_result(plan: Trajectory) -> PngJob:
    """A slow model runs its batch in parts, so that no single step delays other jobs for long."""
    is_slow = isinstance(plan.model, ImageModel) and plan.model.is_slow
    images = []
    for part in plan.split(SLOW_SAMPLES if is_slow else MAX_SAMPLES):
        images.append(plan.model.data_space.decode((yield from _run_trajectory(part))))
    yield _encode_grid(torch.cat(images))


def _encode_grid(images: Tensor) -> bytes:
    return png_bytes(make_image_grid(images.cpu(), columns=math.ceil(math.sqrt(len(images)))))
