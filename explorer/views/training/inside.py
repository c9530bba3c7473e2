"""Inside: the network's stages and feature maps, and the receptive field of one output pixel."""

from dataclasses import dataclass, replace

from torch import Tensor

from explorer.core.forward import add_noise
from explorer.core.samplers.sampling import sample
from explorer.images import EXAMPLES
from explorer.models.conditional import ConditionalModel
from explorer.models.image_model import DEFAULT_IMAGE_SIZE
from explorer.models.inspection import (
    InspectionResult,
    compute_half_radius,
    count_denoiser_parameters,
    is_inspectable,
    look_inside,
)
from explorer.models.prompts import list_labels
from explorer.scene.equations import render_html
from explorer.scene.layers import Image, Legend, Pick, Row, create_explanation
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Number, Pixels, Tracks
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_literal, format_program, format_slot
from explorer.views.common_settings import AUTOMATIC, DEFAULT_T
from explorer.views.display import decode_states
from explorer.views.heatmap import LEGEND_COLOURS, render_heatmap
from explorer.views.settings import IntegerField, SelectField, declare_setting
from explorer.views.start import FACE_IMAGE, FACES, Start, start_from_image
from explorer.views.training.network_diagram import NetworkDiagram
from explorer.views.training.timestep_sweep import build_timeline, crop_start
from explorer.views.view import Presets, Resources, SharedSettings, T, View

TIMES = [1, 10, 25, *range(50, T + 1, 50)]
NO_LABEL = "none"
LABELS = SelectField(
    (NO_LABEL, "red hair", "glasses", "beard"),
    lambda k: format_text(f"inside.word.{k.replace(' ', '_')}"),
)
SAMPLER, STEPS = "dpm++2m", 10


@dataclass(frozen=True)
class Settings(SharedSettings):
    model: str = common.declare_model()
    one_word: str = declare_setting(NO_LABEL, LABELS, when={"model": [AUTOMATIC, "faces"]})
    # An index beyond the image selects its centre.
    column: int = declare_setting(38, IntegerField(0, 2**16), more=True, row="pixel")
    row: int = declare_setting(43, IntegerField(0, 2**16), more=True, row="pixel")


class Live(Tracks):
    influence, t = Pixels(), Number("{}")
    radius, first_radius, last_radius = Number("{:.0f}"), Number("{:.0f}"), Number("{:.0f}")


def build_scene(settings: Settings, resources: Resources) -> Stream:
    name = settings.model
    if name == AUTOMATIC:
        is_face = settings.picture.startswith(FACE_IMAGE)
        name = FACES if is_face or settings.picture in EXAMPLES else "photo"
    start, label = _select_input(settings, start_from_image(settings, resources, name))
    model, x0, seed = start.model, start.x, settings.seed
    image = decode_states(model, x0)
    height, width = image.shape[2:]
    row = settings.row if settings.row < height else height // 2
    column = settings.column if settings.column < width else width // 2
    stride = height // x0.shape[2]  # Image pixels per position of the state.
    position = (row // stride, column // stride)

    def inspect_at_time(t: int) -> tuple[Tensor, InspectionResult]:
        x_t = add_noise(x0, t, model.schedule, seed)
        return x_t, look_inside(model, x_t, t, *position)

    def measure_radius(inspection: InspectionResult) -> float:
        return stride * compute_half_radius(inspection.influence, *position)

    diagram = NetworkDiagram(inspect_at_time(DEFAULT_T)[1])
    kind = "open" if is_inspectable(model) else "closed"
    title = render_html("inside.closed.title", model=name)
    if kind == "open":
        millions = count_denoiser_parameters(model) / 1e6
        title = render_html("inside.open.title", model=name, millions=f"{millions:.2f}")
    condition = render_html("inside.told_t", t=Live.t)
    if isinstance(model, ConditionalModel):
        condition = render_html("inside.told_words", t=Live.t, word=LABELS.label(label))
    influence = Image(
        render_html(f"inside.{kind}.influence"),
        Live.influence,
        render_html("inside.click"),
        "prediction",
        legend=Legend(format_text("inside.none"), render_html("inside.most"), LEGEND_COLOURS),
        ring=((column + 0.5) / width, (row + 0.5) / height),
        input=Pick("column", "row"),
    )
    radii = {"radius": Live.radius, "first": Live.first_radius, "last": Live.last_radius}
    layers = (
        Row([diagram.build_diagram(title, condition), influence], "medium"),
        build_timeline(TIMES, Live.t),
        create_explanation(f"inside.{kind}.verdict", t=Live.t, T=T, **radii),
    )
    code = format_program(
        *start.code,
        f"t = {format_slot(Live.t)}",
        f"x_t = ex.add_noise(x, t, model.schedule, seed={seed})",
        f"inside = ex.look_inside(model, x_t, t, row={position[0]}, column={position[1]})",
        "result = x, inside.influence  # See also inside.levels.",
    )
    yield Scene(layers, Live.last_radius(measure_radius(inspect_at_time(T)[1])), code)

    for index, t in enumerate(TIMES):
        x_t, inspection = inspect_at_time(t)
        radius = measure_radius(inspection)
        heatmap = render_influence(image, inspection.influence)
        values = Live.t(t) | Live.radius(radius) | Live.influence(heatmap)
        if index == 0:
            values |= Live.first_radius(radius)
        images = (decode_states(model, x) for x in (x_t, inspection.x0_hat))
        yield create_keyframe(index, values, diagram.compute_values(inspection, *images))


def render_influence(image: Tensor, influence: Tensor) -> Tensor:
    """Draw the cube root of `influence` over `image`, so that weak influence is visible."""
    return render_heatmap(image, (influence / influence.max().clamp(min=1e-30)) ** (1 / 3))


def _select_input(settings: Settings, start: Start) -> tuple[Start, str]:
    """Return the clean input with the conditioned model, and the label that conditions it.

    A model of fixed size was not trained on the example photographs, so it gets its own sample.
    """
    model, label, lines = start.model, NO_LABEL, [start.code[0]]
    if isinstance(model, ConditionalModel) and settings.one_word in list_labels(model.label_table):
        model, label = model.given(settings.one_word, guidance=1), settings.one_word
        lines.append(f"model = model.given({format_literal(label)}, guidance=1)")
    is_example_photo = settings.picture in EXAMPLES and not settings.picture.startswith(FACE_IMAGE)
    if is_example_photo and is_inspectable(model) and not model.any_size:
        x0 = sample(model, SAMPLER, steps=STEPS, seed=settings.seed).result
        arguments = f"{format_literal(SAMPLER)}, steps={STEPS}, seed={settings.seed}"
        lines.append(f"x = ex.sample(model, {arguments}).result")
        if not model.data_space.is_latent:
            x0 = x0.clamp(-1, 1)
            lines[-1] += ".clamp(-1, 1)"
        return replace(start, model=model, x=x0, code=tuple(lines)), label
    return crop_start(
        replace(start, model=model, code=(*lines, *start.code[1:])), DEFAULT_IMAGE_SIZE
    ), label


PRESETS: Presets = {
    "word": {"model": "faces", "one_word": "red hair"},
    "photo": {"model": "photo", "column": 26, "row": 16},
}
VIEW = View("inside", 4, Settings, build_scene, PRESETS, paper="2006.11239")
