"""Attention: where a prompt's token is attended to, and what one position attends to."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from markupsafe import Markup
from torch import Tensor
from torch.nn.functional import interpolate

from explorer.core.samplers.loop import Trajectory
from explorer.models.attention import has_attention, list_tokens, record_attention
from explorer.scene.equations import format_significant, render_html
from explorer.scene.layers import (
    Image,
    Legend,
    Pick,
    Row,
    Text,
    create_explanation,
    render_action_button,
    render_track,
)
from explorer.scene.stream import FrameSelection, Scene, Stream
from explorer.scene.tracks import Number, Pixels, Tracks, Values, merge_values
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_program, format_slot
from explorer.views.common_settings import SettingsWithoutImage
from explorer.views.display import get_image_shape
from explorer.views.generate.prompts import (
    SAMPLER,
    STEPS,
    apply_prompt,
    declare_guidance,
    declare_prompt,
    format_prompt_code,
    select_prompt,
    translate_label,
)
from explorer.views.heatmap import LEGEND_COLOURS, render_heatmap
from explorer.views.latents import (
    DEFAULT_MODEL,
    build_pixel_model_scene,
    get_single_image_frame_count,
)
from explorer.views.playback import Frame, Playback
from explorer.views.settings import IntegerField, declare_setting
from explorer.views.start import resolve_model, start_from_noise
from explorer.views.view import Presets, Resources, View

DEFAULT_PROMPT = ("red hair", "glasses", "smiling")
MAX_TOKEN_INDEX, MAX_LAYER = 76, 16  # Those of Stable Diffusion 1.x and 2.x.
ALL_LAYERS = 0


@dataclass(frozen=True)
class Settings(SettingsWithoutImage):
    """An index beyond the last token, layer or pixel selects the last one."""

    words: Sequence[str] = declare_prompt(*DEFAULT_PROMPT)
    layer: int = declare_setting(ALL_LAYERS, IntegerField(0, MAX_LAYER))
    token: int = declare_setting(2, IntegerField(0, MAX_TOKEN_INDEX), more=True)
    column: int = declare_setting(38, IntegerField(0, 2**16), more=True, row="pixel")
    row: int = declare_setting(43, IntegerField(0, 2**16), more=True, row="pixel")
    guidance: float = declare_guidance()
    model: str = common.declare_model(more=True)


def _format_percent(fraction: float) -> str:
    return f"{format_significant(100 * fraction, 2)}%"


class Live(Tracks):
    prediction, cross_attention, self_attention = Pixels(), Pixels(), Pixels()
    max_cross, mean_cross, max_self = (Number(_format_percent) for _ in range(3))
    layer, layer_count = Number("{}"), Number("{}")


class Token(Tracks):
    """The cross-attention weight of one token at the selected pixel."""

    weight = Number(_format_percent)


class SingleImagePlayback(Playback):
    """A playback with its own frame selection, since one image is cheap to decode."""

    def __init__(self, run: Trajectory, frame_selection: FrameSelection) -> None:
        super().__init__(run)
        self._frame_selection = frame_selection


def build_scene(settings: Settings, resources: Resources) -> Stream:
    loaded = resolve_model(settings, resources, settings.model, DEFAULT_MODEL)
    if not has_attention(loaded.model):
        yield build_pixel_model_scene(loaded)
        return
    prompt = select_prompt(loaded.model, settings.words, resources, DEFAULT_PROMPT)
    conditional = apply_prompt(loaded, prompt, guidance=1).model
    token_indices, names = zip(*list_tokens(loaded.model, prompt).items(), strict=True)
    names = (format_text("attention.start_token"), *map(translate_label, names[1:]))
    selected, tokens = min(settings.token, len(names) - 1), [Token(f"t{i}") for i in token_indices]
    height, width = get_image_shape(loaded.model)[1:]
    row, column = min(settings.row, height - 1), min(settings.column, width - 1)
    query = ((row + 0.5) / height, (column + 0.5) / width)

    start = start_from_noise(apply_prompt(loaded, prompt, settings.guidance), 1, settings.seed)
    plan = start.plan_run(SAMPLER, settings.seed, steps=STEPS)
    frames = FrameSelection(STEPS, max_count=get_single_image_frame_count(loaded.model))
    playback = SingleImagePlayback(plan.run, frames)
    token_name = names[selected]
    scope = "all_layers" if settings.layer == ALL_LAYERS else "one_layer"
    layers = (
        _build_panes(token_name, query),
        _render_token_buttons(names, tokens, selected),
        playback.build_timeline(),
        create_explanation(
            "attention.verdict",
            scope=render_html(f"attention.{scope}", layer=Live.layer, count=Live.layer_count),
            token=token_name,
            peak=Live.max_cross,
            mean=Live.mean_cross,
        ),
    )
    code = format_program(
        "from explorer.models.attention import record_attention",
        *start.code,
        f"x_t = {plan.format_state_code(playback.index, decode=False)}",
        f"conditional = model.given(*{format_prompt_code(prompt)}, guidance=1)",
        f"t = max(1, {format_slot(playback.t)})",
        f"layers = record_attention(conditional, x_t, t, query=({query[0]:.4f}, {query[1]:.4f}))",
        f"result = [layer.cross_attention[{token_indices[selected]}] for layer in layers]",
    )
    yield Scene(layers, code=code)

    def compute_values(frame: Frame) -> Values:
        recorded = record_attention(conditional, frame.x, max(1, frame.t), query)
        layer = min(settings.layer, len(recorded))
        displayed = recorded if layer == ALL_LAYERS else [recorded[layer - 1]]
        cross = average_maps([each.cross_attention[list(token_indices)] for each in displayed])
        # Dividing by a cell's area conserves each layer's total weight on the finest grid.
        cell_count = cross[0].numel()
        [self_weights] = average_maps(
            [k.self_attention[None] * k.self_attention.numel() / cell_count for k in displayed]
        )
        at_pixel = cross[:, int(query[0] * cross.shape[1]), int(query[1] * cross.shape[2])]
        image, token_map = frame.x0_hat_images, cross[selected]
        return merge_values(
            [
                Live.prediction(image) | Live.layer(layer) | Live.layer_count(len(recorded)),
                Live.cross_attention(render_heatmap(image, token_map)),
                Live.max_cross(token_map.max()) | Live.mean_cross(token_map.mean()),
                Live.self_attention(render_heatmap(image, self_weights)),
                Live.max_self(self_weights.max()),
                *(token.weight(weight) for token, weight in zip(tokens, at_pixel, strict=True)),
            ]
        )

    yield from playback.stream_keyframes(compute_values)


def average_maps(maps: Sequence[Tensor]) -> Tensor:
    """Return the mean of (C, h, w) `maps`, each resized to the finest grid by nearest neighbour."""
    size = max(tuple(each.shape[1:]) for each in maps)
    return torch.cat([interpolate(each[None], size) for each in maps]).mean(0)


def _build_panes(token_name: str, query: tuple[float, float]) -> Row:
    def build_pane(
        title: Markup, track: Pixels, maximum: Number | None, main: bool = False
    ) -> Image:
        legend = Legend("0", render_track(maximum), LEGEND_COLOURS) if maximum else None
        pick, ring = Pick("column", "row"), (query[1], query[0])
        return Image(
            title, track, role="prediction", legend=legend, ring=ring, input=pick, main=main
        )

    cross_title = render_html("attention.cross", token=token_name)
    panes = [
        build_pane(render_html("attention.prediction"), Live.prediction, None),
        build_pane(cross_title, Live.cross_attention, Live.max_cross, main=True),
        build_pane(render_html("attention.self"), Live.self_attention, Live.max_self),
    ]
    return Row(panes, "medium")


def _render_token_buttons(names: Sequence[str], tokens: Sequence[Token], selected: int) -> Text:
    """List each token with its weight at the pixel. A click on a token selects it."""
    items = []
    for index, (name, token) in enumerate(zip(names, tokens, strict=True)):
        is_selected = index == selected
        label = (
            Markup("<b>{}</b>").format(name)
            if is_selected
            else render_action_button(name, token=index)
        )
        items.append(Markup("{}\N{NO-BREAK SPACE}{}").format(label, token.weight))
    return Text(render_html("attention.tokens", tokens=Markup(" · ").join(items)))


PRESETS: Presets = {"beard": {"words": ("black hair", "beard", "smiling"), "column": 48, "row": 72}}
VIEW = View("attention", 6, Settings, build_scene, PRESETS, again=True, paper="2208.01626")
