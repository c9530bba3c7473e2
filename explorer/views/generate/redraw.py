"""Redraw (SDEdit): a painting or an image is noised to t and denoised, beside a baseline."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from PIL import ImageColor
from torch import Tensor

from explorer.core.forward import add_noise
from explorer.core.samplers.metrics import compute_rmse_8bit
from explorer.core.samplers.sampling import plan_inversion
from explorer.images import mask_of_strokes, normalize_pixels
from explorer.scene.equations import format_significant, render_html
from explorer.scene.layers import Brush, Image, Layer, Row, Text, Timeline
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Number, Pixels, Tracks
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_program, format_slot
from explorer.views.display import decode_states, format_decoding, get_image_shape
from explorer.views.duration import build_duration_notice, estimate_run_seconds, estimate_seconds
from explorer.views.generate.prompts import (
    SUBJECT_MODELS,
    apply_prompt,
    declare_guidance,
    declare_prompt,
    declare_subject,
    get_step_count,
    plan_default_run,
    select_prompt,
)
from explorer.views.playback import Frame, finish_run
from explorer.views.settings import (
    ModelNameField,
    SelectField,
    StrokesField,
    create_select_field,
    declare_setting,
)
from explorer.views.start import (
    LoadedModel,
    Start,
    load_fitted_image,
    resolve_model,
    start_from_pixels,
)
from explorer.views.strokes import Stroke, read_strokes
from explorer.views.view import CropSettings, Presets, Resources, T, View

TIMES, STEPS = (1, 10, 40, 150, 300, 450, 600, 700, 800, 900, 1000), 12
OPENING_T = 600
INVERSION_TIMES = (400, 500, 600, 700)  # Fewer, since each needs three runs of the model.
INVERSION_SAMPLER = "ddim"
BASELINE_MODEL = "photo"
BACKGROUND = "#a8d8e8"
COLOURS = {
    "#edb98a": "light_skin",
    "#ae5d29": "dark_skin",
    "#2c1b18": "black",
    "#d6b370": "blond",
    "#c93305": "red",
    "#f59797": "pink",
    "#ffffff": "white",
    "#25557c": "blue",
    BACKGROUND: "background",
}
SKETCH = (
    "w30 #c93305 300,640 290,360 400,230 600,230 710,360 700,640;"
    "w22 #25557c 250,990 400,930 600,930 750,990;"
    "w40 #edb98a 500,450 500,560;w16 #edb98a 500,700 500,850;"
    "w6 #2c1b18 410,470;w6 #2c1b18 590,470;w3 #2c1b18 450,620 500,640 550,620"
)
PAINTING = {"canvas": ["painting"]}


@dataclass(frozen=True)
class Settings(CropSettings):
    picture: str = common.declare_image(when={"canvas": ["picture"]})
    subject: str = declare_subject()
    canvas: str = declare_setting(
        "painting", create_select_field("canvas", ("painting", "picture"))
    )
    painting: str = declare_setting(SKETCH, StrokesField(), when=PAINTING, own=True)
    colour: str = declare_setting(
        "#2c1b18",
        SelectField(COLOURS, lambda colour: format_text(f"colour.{COLOURS[colour]}")),
        when=PAINTING,
        own=True,
        local=True,
    )
    brush: int = common.declare_brush(8, when=PAINTING)
    words: Sequence[str] = declare_prompt(more=True)
    guidance: float = declare_guidance()
    baseline: str = declare_setting(
        BASELINE_MODEL, create_select_field("baseline", (BASELINE_MODEL, "inversion")), more=True
    )
    source_words: Sequence[str] = declare_prompt(more=True, when={"baseline": ["inversion"]})
    # It does not carry over: the model of another view that starts from an image is often `photo`.
    model: str = declare_setting(common.AUTOMATIC, ModelNameField(), more=True)

    @property
    def times(self) -> Sequence[int]:
        return TIMES if self.baseline == BASELINE_MODEL else INVERSION_TIMES


class Live(Tracks):
    x0, x_t, result, baseline_result = (Pixels() for _ in range(4))
    strip = Pixels(len(TIMES))
    t, snr = Number("{}"), Number(format_significant)
    rmse, baseline_rmse = Number(format_significant), Number(format_significant)


def build_scene(settings: Settings, resources: Resources) -> Stream:
    loaded = resolve_model(settings, resources, settings.model, SUBJECT_MODELS[settings.subject])
    prompt = select_prompt(loaded.model, settings.words, resources)
    guided = apply_prompt(loaded, prompt, settings.guidance)
    model, seed, times = guided.model, settings.seed, settings.times
    steps = get_step_count(loaded, STEPS)
    if settings.canvas == "painting":
        strokes = read_strokes(settings.painting)
        image, image_code = _render_painting(strokes, get_image_shape(model))
    else:
        image, image_code = load_fitted_image(settings, resources, loaded)
    start, t_slot = start_from_pixels(guided, image, image_code, 0, seed), format_slot(Live.t)
    # The code of a plan at t = T, with a slot for t.
    plan = plan_default_run(replace(start, t=T), seed, steps)
    lines, seconds = list(start.code), estimate_run_seconds(plan.run)
    if settings.baseline == BASELINE_MODEL:
        photo = resolve_model(settings, resources, BASELINE_MODEL, BASELINE_MODEL)
        photo_start = start_from_pixels(photo, image.expand(-1, 3, -1, -1), image_code, 0, seed)
        run_baseline = partial(_run_sdedit, photo_start, seed, steps)
    else:
        source_prompt = select_prompt(loaded.model, settings.source_words, resources)
        source = apply_prompt(loaded, source_prompt, guidance=1)
        run_baseline = partial(_run_inversion_edit, start, source, steps)
        lines += _format_inversion_edit(source, steps)
        seconds = 2 * seconds + estimate_seconds(source.model, steps)
    code = format_program(
        *lines,
        f"x = ex.add_noise(x, {t_slot}, model.schedule, seed={seed})",
        f"result = {plan.code.replace(f't={T},', f't={t_slot},')}",
    )
    notice = build_duration_notice(len(times) * seconds)
    yield Scene([*notice, *_build_layers(settings, loaded.name)], Live.x0(image), code)
    results = {}
    # The opening position comes first, so that a new stroke shows its result without delay.
    for t in sorted(times, key=lambda t: t != OPENING_T):
        results[t] = result = (yield from _run_sdedit(start, seed, steps, t)).x_images
        baseline_result = (yield from run_baseline(t)).x_images
        yield create_keyframe(
            times.index(t),
            Live.t(t) | Live.snr(model.schedule.at(t).level ** -2),
            Live.x_t(decode_states(model, add_noise(start.x, t, model.schedule, seed))),
            Live.result(result) | Live.rmse(compute_rmse_8bit(result, image)),
            Live.baseline_result(baseline_result),
            Live.baseline_rmse(compute_rmse_8bit(baseline_result, image)),
        )
    if settings.baseline == BASELINE_MODEL:
        yield create_keyframe(0, Live.strip(torch.cat([results[t] for t in times])))


def _run_sdedit(start: Start, seed: int, steps: int, t: int) -> Generator[None, None, Frame]:
    """Noise the clean `start` to `t`, and sample from there to 0."""
    noised = replace(start, x=add_noise(start.x, t, start.model.schedule, seed), t=t)
    return finish_run(plan_default_run(noised, seed, steps).run)


def _run_inversion_edit(
    start: Start, source: LoadedModel, steps: int, t: int
) -> Generator[None, None, Frame]:
    """Invert the clean `start` to `t` with `source`, and sample from there with `start.model`."""
    inversion = plan_inversion(source.model, start.x, INVERSION_SAMPLER, t=t, steps=steps)
    inverted = replace(start, x=(yield from finish_run(inversion)).x, t=t)
    return (yield from finish_run(inverted.plan_run(INVERSION_SAMPLER, 0, steps=steps).run))


def _format_inversion_edit(source: LoadedModel, steps: int) -> list[str]:
    """Return the lines of Python that assign the result of `_run_inversion_edit` to `edited`."""
    options = f"t={format_slot(Live.t)}, steps={steps}"
    edited = f'ex.sample(model, "{INVERSION_SAMPLER}", x=inverted, {options}).result'
    return [
        f"source = {source.code.removeprefix('model = ')}",
        f'inverted = ex.invert(source, x, "{INVERSION_SAMPLER}", {options}).result',
        f"edited = {format_decoding(source.model, edited)}",
    ]


def _build_layers(settings: Settings, model_name: str) -> list[Layer]:
    brush = Brush("painting", "brush", "colour") if settings.canvas == "painting" else None
    result_title, baseline_title = (
        render_html("redraw.result", model=name) for name in (model_name, BASELINE_MODEL)
    )
    strip = Image(render_html("redraw.at_each_t", model=model_name), Live.strip)
    answer = render_html("redraw.answer", t=Live.t, snr=Live.snr, rmse=Live.rmse, model=model_name)
    footer: list[Layer] = [Row([strip], "strip"), Text(answer)]
    if settings.baseline != BASELINE_MODEL:
        result_title, baseline_title = render_html("redraw.sdedit"), render_html("redraw.inversion")
        footer = [Text(render_html("redraw.inversion_answer", t=Live.t))]
    panes = [
        Image(
            render_html("redraw.paint" if brush else "pane.given"),
            Live.x0,
            role="signal",
            input=brush,
        ),
        Image(render_html("pane.x_t", t=Live.t), Live.x_t, sign="→"),
        Image(
            result_title,
            Live.result,
            render_html("redraw.distance", rmse=Live.rmse),
            "prediction",
            sign="→",
        ),
        Image(
            baseline_title,
            Live.baseline_result,
            render_html("redraw.distance", rmse=Live.baseline_rmse),
        ),
    ]
    timeline = Timeline(
        len(settings.times) - 1,
        render_html("timeline.t", t=Live.t),
        format_text("timeline.t_name"),
        (format_text("redraw.faithful"), format_text("redraw.free")),
        opens_at=settings.times.index(OPENING_T),
    )
    return [Row(panes), timeline, *footer]


def _render_painting(strokes: list[Stroke], shape: tuple[int, ...]) -> tuple[Tensor, str]:
    """Return the painting as a batch (1, *shape), and the Python that assigns it to `x`."""

    def parse_colour(colour: str) -> Tensor:
        return normalize_pixels(torch.tensor(ImageColor.getrgb(colour))).view(1, 3, 1, 1)

    channels, height, width = shape
    x = parse_colour(BACKGROUND).expand(1, 3, height, width)
    lines = ["paint = lambda *rgb: torch.tensor(rgb).view(1, 3, 1, 1) / 127.5 - 1"]
    lines.append(f"x = paint{ImageColor.getrgb(BACKGROUND)}.expand(1, 3, {height}, {width})")
    for stroke in strokes:
        points = [stroke.points.tolist()]
        x = x.where(mask_of_strokes(points, shape, stroke.width), parse_colour(stroke.colour))
        mask = f"ex.mask_of_strokes({points}, x.shape, {stroke.width})"
        lines.append(f"x = x.where({mask}, paint{ImageColor.getrgb(stroke.colour)})")
    if channels == 1:
        x = x.mean(1, keepdim=True)
        lines.append("x = x.mean(1, keepdim=True)")
    return x, "\n".join(lines)


PRESETS: Presets = {
    "words": {"words": ("sunglasses", "beard"), "position": TIMES.index(700)},
    "photo": {"canvas": "picture", "position": TIMES.index(600)},
    "tiger": {
        "subject": "photographs",
        "canvas": "picture",
        "picture": "cat",
        "words": ("tiger",),
        "guidance": 3.0,
        "baseline": "inversion",
        "source_words": ("cat",),
        "position": INVERSION_TIMES.index(OPENING_T),
    },
}
VIEW = View("redraw", 4, Settings, build_scene, PRESETS, again=True, paper="2108.01073")
