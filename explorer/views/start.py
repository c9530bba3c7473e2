"""The initial state of a view's run: its model, and a noised image or pure noise."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from explorer.core.forward import add_noise
from explorer.core.model import Model
from explorer.core.samplers.custom_sampler import resolve_sampler
from explorer.core.samplers.loop import Trajectory
from explorer.core.samplers.sampling import prior_noise, trajectory
from explorer.core.samplers.step import Rule
from explorer.errors import InputError
from explorer.images import fit_image, fit_pixels, normalize_pixels
from explorer.images.padding import pad_to_square
from explorer.models.image_model import DEFAULT_IMAGE_SIZE, ImageModel
from explorer.scene.tracks import Number
from explorer.views import common_settings as common
from explorer.views.code import (
    format_image,
    format_keywords,
    format_literal,
    format_program,
    format_schedule,
    format_slot,
)
from explorer.views.common_settings import AUTOMATIC, CLIPPING, NATIVE_SCHEDULE
from explorer.views.display import encode_images, format_decoding, format_encoding, get_image_shape
from explorer.views.settings import IntegerField, declare_setting
from explorer.views.view import CropSettings, Resources, SharedSettings

FACES = "faces"
FACE_IMAGE = "face-"  # The name prefix of images for which `faces` is the default model.
LONG_RUN = 400  # Steps. From this count the default model is `fashion`, 20 times cheaper.
SLOW_SAMPLES = 2
CLOSE_UP = 104  # Side in pixels. It is shown at twice its size, and costs a sixth of the image.
FROM_IMAGE = {"source": ["picture"]}


@dataclass(frozen=True)
class StartSettings(CropSettings):
    picture: str = common.declare_image(FROM_IMAGE)
    source: str = common.declare_source("picture")
    t: int = common.declare_start_time(when=FROM_IMAGE)
    model: str = common.declare_model(more=True)


def declare_close_up_position(default: int, **options: Any) -> int:
    """Declare the close-up's offset along one axis, in percent of the largest offset."""
    return declare_setting(
        default, IntegerField(0, 100, slider=True), follows=True, own=True, **options
    )


@dataclass(frozen=True)
class CloseUp(CropSettings):
    close_up_x: int = declare_close_up_position(50, more=True)
    close_up_y: int = declare_close_up_position(10, more=True)


@dataclass(frozen=True)
class Plan:
    """A planned run, and Python expressions for its decoded states."""

    run: Trajectory
    arguments: str

    @property
    def code(self) -> str:
        """The expression for the result."""
        return format_decoding(self.run.model, f"ex.sample({self.arguments}).result")

    def format_state_code(self, steps: Number, decode: bool = True) -> str:
        """Return the expression for x_t after the number of steps that the track `steps` holds."""
        state = f"ex.trajectory({self.arguments}).run({format_slot(steps)}).result"
        return format_decoding(self.run.model, state) if decode else state

    def format_prediction_code(self, end: str, steps: Number) -> str:
        """Return the expression for x̂₀ after `steps` steps. After the last step it is `end`."""
        prediction = format_decoding(self.run.model, "step.now.x0_hat")
        predictions = f"*({prediction} for step in ex.trajectory({self.arguments}))"
        return f"[{predictions}, {end}][{format_slot(steps)}]"


@dataclass(frozen=True)
class Start:
    """A state `x` at time `t`, which is all that a sampler receives.

    `original` is the clean image and `x0` its encoding. They are only for display and scoring.
    """

    model: Model
    x: Tensor
    t: int
    original: Tensor | None = None
    code: tuple[str, ...] = ()  # Lines of Python that define `model` and `x`.
    x0: Tensor | None = None

    def plan_run(
        self,
        sampler: str | Rule,
        seed: int,
        grid: str = AUTOMATIC,
        clip: str = AUTOMATIC,
        **options: Any,
    ) -> Plan:
        """Plan a run. `options` has `steps` or `calls`; options of other samplers are dropped."""
        option_names = ("steps", "calls", *resolve_sampler(sampler).options)
        keywords: dict[str, Any] = {
            "t": self.t,
            **{name: value for name, value in options.items() if name in option_names},
            "grid": None if grid == AUTOMATIC else grid,
            "clip": CLIPPING[clip],
            "seed": seed,
        }
        arguments = f"model, {format_literal(sampler)}, x=x, {format_keywords(**keywords)}"
        return Plan(trajectory(self.model, sampler, x=self.x, **keywords), arguments)

    def crop_close_up(self, settings: CloseUp) -> Start:
        """Crop a start from an image to the close-up, if the model accepts any size."""
        if self.original is None or self.x0 is None or not self.model.any_size:
            return self
        height, width = self.x.shape[2:]
        top = max(0, height - CLOSE_UP) * settings.close_up_y // 100
        left = max(0, width - CLOSE_UP) * settings.close_up_x // 100
        window = (..., slice(top, top + CLOSE_UP), slice(left, left + CLOSE_UP))
        code = (*self.code, f"x = x[..., {top}:{top + CLOSE_UP}, {left}:{left + CLOSE_UP}]")
        x, original, x0 = self.x[window], self.original[window], self.x0[window]
        return replace(self, x=x, original=original, x0=x0, code=code)

    def format_program(self, plan: Plan, steps: Number) -> str:
        """Return the program that computes x_t and x̂₀ of `plan` after `steps` steps."""
        return format_program(
            *self.code,
            f"result = {plan.format_state_code(steps)}",
            f"prediction = {plan.format_prediction_code('result', steps)}",
        )

    def require_noise(self) -> Start:
        """Return self. Raise InputError if `t` is 0."""
        if self.t == 0:
            raise InputError("needs_noised_picture")
        return self


@dataclass(frozen=True)
class LoadedModel:
    """A model, the Python that defines it as `model`, and its registered name."""

    model: ImageModel
    code: str
    name: str


def resolve_model(
    settings: SharedSettings, resources: Resources, name: str, default_name: str, own: bool = False
) -> LoadedModel:
    """Load the model `name`, or `default_name` for "auto". If `own`, keep its native schedule."""
    name = default_name if name == AUTOMATIC else name
    model, code = resources.model(name), f"model = {resources.model_code(name)}"
    if own:
        return LoadedModel(model, code, name)
    code += f".under({format_schedule(settings)})"
    return LoadedModel(model.under(settings.noise_schedule), code, name)


def resolve_image_model(settings: SharedSettings, resources: Resources, name: str) -> LoadedModel:
    """Load the model `name`, or for "auto" the default model for the user's image."""
    default_name = FACES if settings.picture.startswith(FACE_IMAGE) else "photo"
    return resolve_model(settings, resources, name, default_name)


def create_start(
    settings: StartSettings, resources: Resources, count: int, large_count: int, steps: int
) -> Start:
    """Return the noised image, or `count` noises (`large_count` for images above 64 px)."""
    if settings.source == "picture":
        return start_from_image(settings, resources, settings.model, settings.t)
    default_name = FACES if steps < LONG_RUN else "fashion"
    loaded = resolve_model(
        settings, resources, settings.model, default_name, own=settings.source == NATIVE_SCHEDULE
    )
    is_large = get_image_shape(loaded.model)[-1] > DEFAULT_IMAGE_SIZE
    return start_from_noise(loaded, large_count if is_large else count, settings.seed)


def start_from_noise(loaded: LoadedModel, samples: int, seed: int, thrifty: bool = True) -> Start:
    """Sample the prior. If `thrifty`, a slow model gets at most SLOW_SAMPLES samples."""
    model = loaded.model
    samples = min(samples, SLOW_SAMPLES) if model.is_slow and thrifty else samples
    code = (loaded.code, f"x = ex.prior_noise(model, {samples}, seed={seed})")
    return Start(model, prior_noise(model, samples, seed), model.schedule.T, None, code)


def start_from_image(
    settings: SharedSettings, resources: Resources, model_name: str, t: int = 0
) -> Start:
    """Return the user's image, encoded and noised to `t`."""
    loaded = resolve_image_model(settings, resources, model_name)
    return start_from_pixels(
        loaded, *load_fitted_image(settings, resources, loaded), t, settings.seed
    )


def start_from_pixels(loaded: LoadedModel, image: Tensor, code: str, t: int, seed: int) -> Start:
    """Encode `image` (1, C, H, W), which the Python `code` assigns to `x`, and noise it to `t`."""
    model, lines = loaded.model, [loaded.code, code]
    x0 = encode_images(model, image)
    if (encoding := format_encoding(model, "x")) != "x":
        lines.append(f"x = {encoding}")
    if t:
        lines.append(f"x = ex.add_noise(x, {t}, model.schedule, seed={seed})")
    return Start(model, add_noise(x0, t, model.schedule, seed), t, image, tuple(lines), x0)


def load_fitted_image(
    settings: SharedSettings, resources: Resources, loaded: LoadedModel
) -> tuple[Tensor, str]:
    """Return the user's image (1, C, H, W) at the model's size, and Python that assigns it to x."""
    pixels, image = resources.image(settings.picture), format_image(settings)
    if not loaded.model.any_size:
        shape = tuple(get_image_shape(loaded.model))
        if settings.is_padded(loaded.name):
            padded = fit_image(pad_to_square(normalize_pixels(pixels)), shape, data_range=(-1, 1))
            return padded[None], (
                "from explorer.images.padding import pad_to_square\n"
                f"x = pad_to_square({image})\n"
                f"x = ex.fit_image(x, {shape}, data_range=(-1, 1))[None]"
            )
        if isinstance(settings, CropSettings) and (
            crop := settings.compute_crop(*pixels.shape[1:])
        ):
            pixels = pixels[:, *crop]
            image += "[:, {0.start}:{0.stop}, {1.start}:{1.stop}]".format(*crop)
        pixels = fit_pixels(pixels, shape)
        image = f"ex.fit_image({image}, {shape}, data_range=(-1, 1))"
    return normalize_pixels(pixels)[None], f"x = {image}[None]"
