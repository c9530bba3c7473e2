"""Draw: a batch of samples from pure noise, with an optional prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from explorer.scene.equations import render_html
from explorer.scene.layers import BLANK, Image, Row, Text, render_action_button
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Pixels, Tracks, Values, merge_values
from explorer.texts import format_text
from explorer.training.avatars import UNSEEN_PAIR
from explorer.views import common_settings as common
from explorer.views.common_settings import SettingsWithoutImage
from explorer.views.duration import build_duration_notice, estimate_run_seconds
from explorer.views.generate.prompts import (
    PROMPT_FIELD,
    STEPS,
    SUBJECT_MODELS,
    apply_prompt,
    declare_guidance,
    declare_negative_prompt,
    declare_prompt,
    declare_subject,
    format_prompt,
    get_step_count,
    is_conditional,
    plan_default_run,
    select_prompt,
)
from explorer.views.playback import Cost, Frame, Playback, finish_run
from explorer.views.start import FACES, resolve_model, start_from_noise
from explorer.views.view import Grid, Presets, Resources, View

COUNT = 8


@dataclass(frozen=True)
class Settings(SettingsWithoutImage):
    subject: str = declare_subject()
    words: Sequence[str] = declare_prompt()
    show: str = common.declare_show()
    guidance: float = declare_guidance()
    negative: Sequence[str] = declare_negative_prompt()
    model: str = common.declare_model(more=True)


class SampleTracks(Tracks):
    x, x0_hat, unconditional = Pixels(), Pixels(), Pixels()


COST, TRACKS = Cost(), [SampleTracks(f"face{i}") for i in range(COUNT)]


def build_scene(settings: Settings, resources: Resources) -> Stream:
    loaded = resolve_model(settings, resources, settings.model, SUBJECT_MODELS[settings.subject])
    prompt = select_prompt(loaded.model, settings.words, resources)
    negative = select_prompt(loaded.model, settings.negative, resources)
    guided = apply_prompt(loaded, prompt, settings.guidance, negative)
    start = start_from_noise(guided, COUNT, settings.seed)
    steps = get_step_count(loaded, loaded.model.default_sampler.steps or STEPS)
    plan = plan_default_run(start, settings.seed, steps)
    baseline = plan_default_run(replace(start, model=loaded.model), settings.seed, steps)
    playback, samples = Playback(plan.run, image_count=2), TRACKS[: len(start.x)]
    send = format_text("draw.send") if loaded.name.startswith(FACES) else ""
    panes = [
        Image(
            BLANK,
            getattr(sample, track),
            when=("show", mode),
            inset=sample.unconditional if prompt else None,
            send=send,
        )
        for mode, track in zip(common.DISPLAY_MODES, ("x", "x0_hat"), strict=True)
        for sample in samples
    ]
    key = "prompted" if prompt else "unprompted" if is_conditional(loaded.model) else "no_labels"
    answer = render_html(
        f"draw.{key}",
        prompt=format_prompt(prompt),
        calls=COST.calls,
        seconds=COST.seconds,
        onwards=render_action_button(format_text("draw.onwards"), "forward"),
    )
    if prompt and negative:
        answer = render_html("draw.negative", prompt=format_prompt(negative)) + " " + answer
    timeline = replace(playback.build_timeline(), plays=True)
    code = start.format_program(plan, playback.index)
    seconds = estimate_run_seconds(plan.run, *([baseline.run] if prompt else []))
    yield Scene(
        [*build_duration_notice(seconds), Row(panes, "gallery"), timeline, Text(answer)], code=code
    )

    def compute_values(frame: Frame) -> Values:
        rows = zip(samples, frame.x_images.split(1), frame.x0_hat_images.split(1), strict=True)
        return COST.compute_cost(frame) | merge_values(
            sample.x(x) | sample.x0_hat(x0_hat) for sample, x, x0_hat in rows
        )

    yield from playback.stream_keyframes(compute_values)
    if prompt:
        end = yield from finish_run(baseline.run)
        pairs = zip(samples, end.x_images.split(1), strict=True)
        yield create_keyframe(timeline.last, *(sample.unconditional(x) for sample, x in pairs))


PRESETS: Presets = {
    "unseen": {"words": PROMPT_FIELD.validate_value("", tuple(UNSEEN_PAIR))},
    "guess": {"words": ("glasses",), "show": "x0_hat", "position": 4},
    "negative": {
        "subject": "photographs",
        "words": ("cat",),
        "negative": ("black fur",),
        "guidance": 1.5,
    },
}
SITE_GRIDS: list[Grid] = [
    {"words": [(), ("red hair",), ("sunglasses",)]},
    {"subject": ["photographs"], "words": [(), ("tiger",)]},
]
VIEW = View(
    "draw", 1, Settings, build_scene, PRESETS, again=True, paper="2006.11239", site_grids=SITE_GRIDS
)
