"""Inpaint: the reverse process, conditioned on the pixels outside a mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from explorer.core.model import Model
from explorer.core.samplers.inpainting import (
    DEFAULT_REPEATS,
    DEFAULT_STEPS,
    METHODS,
    plan_inpainting,
)
from explorer.images import mask_of_strokes, psnr
from explorer.scene.equations import render_html
from explorer.scene.layers import (
    Brush,
    Image,
    Layer,
    Row,
    Text,
    create_explanation,
    render_action_button,
)
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Label, Number, Pixels, Values
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_keywords, format_program
from explorer.views.display import (
    decode_states,
    encode_images,
    format_decoding,
    format_encoding,
)
from explorer.views.duration import build_duration_notice, estimate_run_seconds
from explorer.views.generate.prompts import (
    apply_prompt,
    declare_guidance,
    declare_prompt,
    is_conditional,
    select_prompt,
)
from explorer.views.playback import Cost, Frame, Playback
from explorer.views.settings import IntegerField, StrokesField, create_select_field, declare_setting
from explorer.views.start import load_fitted_image, resolve_image_model
from explorer.views.strokes import Stroke, read_strokes
from explorer.views.view import ANIMALS, CropSettings, Presets, Resources, View

SCRATCHES = "w2 60,330 330,390 620,370 940,470;w2 760,60 690,420 560,940;w2 80,820 260,640 420,700"
HIDDEN_COLOUR = (1.0, -1.0, 0.8)
SAMPLE_COUNT = 4  # For a conditional model, which knows whole objects.
CONTEXT_RADIUS = 10  # Pixels. Beyond it, a patch model has almost no context.


@dataclass(frozen=True)
class Settings(CropSettings):
    mask: str = declare_setting(SCRATCHES, StrokesField(), own=True)
    brush: int = common.declare_brush(2)
    method: str = declare_setting(METHODS[0], create_select_field("method", METHODS))
    steps: int = common.declare_steps(DEFAULT_STEPS)
    repeats: int = declare_setting(
        DEFAULT_REPEATS, IntegerField(1, 12, slider=True), more=True, when={"method": ["resample"]}
    )
    words: Sequence[str] = declare_prompt(more=True)
    guidance: float = declare_guidance()
    grid: str = common.declare_grid()
    model: str = common.declare_model(more=True)
    run: bool = common.declare_start_button("inpaint")


class InpaintTracks(Cost):
    x0, painted, filled, x, x0_hat = (Pixels(2) for _ in range(5))
    db, filled_db, ended = Label(), Label(), Number()


Live = InpaintTracks()


def build_scene(settings: Settings, resources: Resources) -> Stream:
    loaded = resolve_image_model(settings, resources, settings.model)
    count = SAMPLE_COUNT if is_conditional(loaded.model) and not loaded.model.is_slow else 1
    prompt = select_prompt(loaded.model, settings.words, resources)
    loaded = apply_prompt(loaded, prompt, settings.guidance)
    model, (image, image_code) = loaded.model, load_fitted_image(settings, resources, loaded)
    known, mask_code = _render_mask(read_strokes(settings.mask), image)
    # An encoder mixes neighbouring pixels, so the hidden ones are replaced before it runs.
    filled = image.where(known, image[..., known].mean(2).nan_to_num()[..., None, None])
    x0 = encode_images(model, filled)
    state_mask = model.data_space.encode_mask(known)
    options: dict[str, Any] = {"seed": settings.seed, "method": settings.method}
    options |= {"steps": settings.steps, "repeats": settings.repeats}
    options |= {} if settings.grid == common.AUTOMATIC else {"grid": settings.grid}
    code = format_program(
        loaded.code, image_code, *mask_code, *_format_inpainting(model, count, options)
    )
    painted = Live.painted(image.where(known, torch.tensor(HIDDEN_COLOUR).view(3, 1, 1)))
    if known.all():
        layers: list[Layer] = [
            Row([_build_canvas()], "medium"),
            create_explanation("inpaint.nothing"),
        ]
        yield Scene(layers, code=code)
        yield create_keyframe(0, painted)
        return

    def format_psnr(estimate: Tensor) -> str:
        return f"{float(psnr(estimate[..., None, ~known], image[..., None, ~known]).mean()):.1f}"

    def compute_values(frame: Frame) -> Values:
        composite = image.where(known, frame.x0_hat_images)
        values = Live.x(frame.x_images) | Live.x0_hat(composite) | Live.ended(int(frame.t == 0))
        return values | Live.db(format_psnr(composite)) | Live.compute_cost(frame)

    run = plan_inpainting(model, x0.expand(count, -1, -1, -1), state_mask, **options)
    playback = Playback(run, image_count=2)
    key = "several" if count > 1 else "how"
    near = max_pool2d(known[None].float(), 2 * CONTEXT_RADIUS + 1, 1, CONTEXT_RADIUS)
    if model.any_size and not near.all():
        key = "too_large"
    constants = painted | Live.x0(image) | Live.filled(filled) | Live.filled_db(format_psnr(filled))
    layers = _build_layers(playback, key if state_mask.any() else "everything", count)
    # An upper bound, since the noisiest steps are not repeated.
    seconds = estimate_run_seconds(run) * (settings.repeats if settings.method == "resample" else 1)
    yield Scene([*build_duration_notice(seconds), *layers], constants, code)
    if settings.run:
        yield from playback.stream_keyframes(compute_values)
    else:  # Frame 0 needs no network evaluation.
        yield create_keyframe(
            0,
            Playback.index(0) | Playback.t(run.times[0]) | Live.ended(0),
            Live.calls(0) | Live.seconds(0) | Live.db("–"),
            Live.x(decode_states(model, run.start)) | Live.x0_hat(image.where(known, 0)),
        )


def _render_mask(strokes: list[Stroke], image: Tensor) -> tuple[Tensor, list[str]]:
    """Return the (H, W) mask of the pixels outside `strokes`, and Python that defines `known`."""
    known = torch.ones(image.shape[2:], dtype=torch.bool)
    lines = ["known = torch.ones(x.shape[2:], dtype=torch.bool)"]
    for stroke in strokes:
        points = [stroke.points.tolist()]
        known &= mask_of_strokes(points, image.shape, stroke.width)
        lines.append(f"known &= ex.mask_of_strokes({points}, x.shape, {stroke.width})")
    return known, lines


def _format_inpainting(model: Model, count: int, options: dict[str, Any]) -> list[str]:
    """Return the lines of Python that inpaint the image `x` under the pixel mask `known`."""
    lines = []
    if (encoding := format_encoding(model, "x")) != "x":
        lines = [
            "x = x.where(known, x[..., known].mean(2).nan_to_num()[..., None, None])",
            f"x = {encoding}",
            "known = model.data_space.encode_mask(known)",
        ]
    call = f"ex.inpaint(model, x.expand({count}, -1, -1, -1), known, {format_keywords(**options)})"
    return [*lines, f"result = {format_decoding(model, call)}"]


def _build_canvas() -> Image:
    brush = Brush("mask", "brush")
    return Image(render_html("inpaint.paint"), Live.painted, role="other", input=brush, main=True)


def _build_layers(playback: Playback, key: str, count: int) -> list[Layer]:
    """Lay out the scene, with the explanation "inpaint.<key>" for `count` samples."""
    score, cost = render_html("inpaint.score", db=Live.db), Live.render_cost_caption()
    panes = [
        _build_canvas(),
        Image(render_html("inpaint.result"), Live.x0_hat, score, "prediction"),
        Image(render_html("pane.x_t", t=Playback.t), Live.x, cost, when=(Live.ended, 0)),
        Image(render_html("pane.original"), Live.x0, role="signal", when=(Live.ended, 1)),
    ]
    faces = render_action_button(format_text("pane.try_faces"), **PRESETS["face"])
    baseline_score = render_html("pane.psnr", db=Live.filled_db)
    references: list[Image | Text] = [
        Image(render_html("inpaint.filled"), Live.filled, baseline_score),
        Text(render_html(f"inpaint.{key}", faces=faces, count=count), "aside"),
    ]
    return [Row(panes, "medium"), playback.build_timeline(), Row(references, "small")]


PRESETS: Presets = {
    "paper": {"method": "paper", "steps": 60},
    "replace": {"method": "replace", "steps": 60},
    "hole": {"mask": "w22 420,360 460,360"},
    "face": {"picture": "face-2", "mask": "w40 250,180 750,180;w30 300,450 700,450"},
    "animal": {
        "picture": "cat",
        "model": ANIMALS,
        "words": ("cat", "ginger fur"),
        "guidance": 1.0,
        "mask": "w59 0,295 1000,295",
        "grid": "uniform",
        "steps": 14,
        "repeats": 5,
    },
}
VIEW = View("inpaint", 3, Settings, build_scene, PRESETS, paper="2201.09865")
