"""Race: up to four samplers from the same start, on one timeline of network calls."""

from dataclasses import dataclass
from math import isclose

from explorer.core.samplers.metrics import CONVERGED_NFE, compute_rmse_8bit, plan_converged_run
from explorer.core.samplers.registry import SAMPLERS
from explorer.errors import InputError
from explorer.scene.equations import (
    format_distinct,
    format_significant,
    format_time,
    render_coloured,
    render_html,
)
from explorer.scene.layers import Image, Row, Text, render_track
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Label, Number, Pixels, Tracks, Values, merge_values
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_list, format_program
from explorer.views.common_settings import MAX_STEPS
from explorer.views.compare.shared_layout import (
    CloseUpSettings,
    OriginalTracks,
    build_original_pane,
)
from explorer.views.display import decode_states
from explorer.views.playback import Cost, Frame, finish_run, iterate_frames, select_frames
from explorer.views.settings import IntegerField, SelectField, create_select_field, declare_setting
from explorer.views.start import Start, create_start
from explorer.views.view import Grid, Presets, Resources, View

EMPTY = "none"
SAMPLES = 4
TIE_TOLERANCE = 1e-3  # Relative. Equivalent rules differ by float32 rounding only.
LANE_SAMPLERS = SelectField(
    (*SAMPLERS, EMPTY), lambda k: format_text("race.empty") if k == EMPTY else SAMPLERS[k].label
)


def _declare_lane_budget() -> int:
    """Declare one lane's NFE budget. 0 selects the common budget."""
    return declare_setting(0, IntegerField(0, MAX_STEPS), row="budgets", when={"budgets": ["own"]})


@dataclass(frozen=True)
class Settings(CloseUpSettings):
    calls: int = common.declare_steps(10)
    lane1: str = declare_setting("ddpm", LANE_SAMPLERS, row="lanes")
    lane2: str = declare_setting("ddim", LANE_SAMPLERS, row="lanes")
    lane3: str = declare_setting("dpm2", LANE_SAMPLERS, row="lanes")
    lane4: str = declare_setting("dpm++2m", LANE_SAMPLERS, row="lanes")
    budgets: str = declare_setting(
        "equal", create_select_field("budgets", ("equal", "own")), more=True
    )
    calls1: int = _declare_lane_budget()
    calls2: int = _declare_lane_budget()
    calls3: int = _declare_lane_budget()
    calls4: int = _declare_lane_budget()
    show: str = common.declare_show(more=True)
    grid: str = common.declare_grid()
    clip: str = common.declare_clip()

    def get_budget(self, lane: int) -> int:
        return (self.budgets == "own" and getattr(self, f"calls{lane}")) or self.calls


class Live(Tracks):
    spent, reference, verdict = Number("{}"), Pixels(2), Label()


class Lane(Cost):
    t, error = Number(format_time), Number(format_significant)
    x, x0_hat, mark = Pixels(2), Pixels(2), Label()
    taken, prediction_index = Number(), Number()  # The step counts of x and of x0_hat.

    def __init__(self, number: int, settings: Settings, start: Start) -> None:
        super().__init__(f"lane{number}")
        self.colour, sampler = f"series{number - 1}", getattr(settings, f"lane{number}")
        self.budget = settings.get_budget(number)
        self.plan = start.plan_run(
            sampler, settings.seed, settings.grid, settings.clip, calls=self.budget
        )
        self._frames = iterate_frames(self.plan.run)
        self.upcoming: Frame | None = None
        self.latest: Frame | None = None

    def build_panes(self) -> list[Image]:
        sampler = self.plan.run.sampler
        name = render_coloured(self.colour, sampler.label)
        title = render_html("race.state", mark=self.mark, sampler=name, t=self.t)
        error = render_html(
            "race.no_path" if sampler.adds_noise else "race.error", error=self.error
        )
        caption = error + "\n" + self.render_cost_caption()
        return [
            Image(title, self.x, caption, self.colour, when=("show", "x_t")),
            Image(title, self.x0_hat, caption, self.colour, when=("show", "x0_hat")),
        ]

    def spend_budget(self, calls: int) -> Stream:
        """Advance to the last step whose cumulative NFE is at most `calls`."""
        while (frame := self.upcoming or next(self._frames, None)) and frame.step.calls <= calls:
            self.upcoming, self.latest = None, frame
            yield None
        self.upcoming = frame

    def compute_values(self) -> Values:
        """Return the latest step's prediction x̂₀, its result x_u and its cost."""
        frame, t_start = self.latest, self.plan.run.times[0]
        prediction_index = self.prediction_index(frame.index if frame else 0)
        model = self.plan.run.model
        if frame is None:
            initial = self.x(decode_states(model, self.plan.run.start))
            return initial | self.t(t_start) | self.taken(0) | prediction_index
        values = self.x(decode_states(model, frame.step.x_u)) | self.x0_hat(frame.x0_hat_images)
        taken = min(frame.index + 1, len(self.plan.run.times) - 1)  # The last frame adds no step.
        values |= self.t(frame.step.u.t) | self.taken(taken) | prediction_index
        return values | self.compute_cost(frame)


def build_scene(settings: Settings, resources: Resources) -> Stream:
    numbers = [n for n in (1, 2, 3, 4) if getattr(settings, f"lane{n}") != EMPTY]
    if not numbers:
        raise InputError("no_samplers")
    last = max(map(settings.get_budget, numbers))
    start = (
        create_start(settings, resources, SAMPLES, 1, last).require_noise().crop_close_up(settings)
    )
    lanes = [Lane(number, settings, start) for number in numbers]
    frame_selection = select_frames(lanes[0].plan.run, last - 1, 2 * len(lanes))
    ends = (format_text("timeline.calls", calls=1), format_text("timeline.calls", calls=last))
    label = render_html("race.spent", calls=Live.spent, budget=last)
    timeline = frame_selection.create_timeline(label, format_text("race.timeline"), ends)
    states = (lane.plan.format_state_code(lane.taken) for lane in lanes)
    predictions = (
        k.plan.format_prediction_code(f"result[{i}]", k.prediction_index)
        for i, k in enumerate(lanes)
    )
    code = format_program(
        *start.code, format_list("result", states), format_list("predictions", predictions)
    )
    reference_pane = Image(
        render_html("race.converged"),
        Live.reference,
        render_html("timeline.calls", calls=CONVERGED_NFE),
    )
    verdict: list[Image | Text] = [reference_pane, Text(render_track(Live.verdict), "aside answer")]
    constants = Live.verdict(format_text("race.running")) | merge_values(
        lane.mark("") for lane in lanes
    )
    if start.original is not None:
        verdict.insert(1, build_original_pane(start.original))
        constants |= OriginalTracks.x0(start.original)
    panes = [pane for lane in lanes for pane in lane.build_panes()]
    yield Scene([Row(panes), timeline, Row(verdict, "footer low")], constants, code)

    for position, index in enumerate(frame_selection.indices):
        before = [lane.latest for lane in lanes]
        for lane in lanes:
            yield from lane.spend_budget(index + 1)
        advanced_lanes = (
            lane
            for lane, previous in zip(lanes, before, strict=True)
            if lane.latest is not previous
        )
        yield create_keyframe(
            position,
            Live.spent(index + 1),
            *map(Lane.compute_values, advanced_lanes if index else lanes),
        )

    reference = yield from finish_run(plan_converged_run(start.model, start.x, start.t))
    errors = {
        k: compute_rmse_8bit(k.latest.x_images, reference.x_images) for k in lanes if k.latest
    }
    yield create_keyframe(
        0,
        Live.reference(reference.x_images),
        *(k.error(e) for k, e in errors.items()),
        _compute_verdict(errors),
    )


def _compute_verdict(errors: dict[Lane, float]) -> Values:
    """Mark the deterministic lane with the least error, and compare it with the second."""
    ranked = sorted(
        (k for k in errors if not k.plan.run.sampler.adds_noise), key=errors.__getitem__
    )
    if len(ranked) < 2:
        return Live.verdict(format_text("race.no_contest"))
    best, second = (lane.plan.run for lane in ranked[:2])
    steps, order = len(best.times) - 1, best.sampler.order
    error, next_error = format_distinct(errors[ranked[0]], errors[ranked[1]], max_digits=4)
    format_arguments = {
        "winner": best.sampler.label,
        "second": second.sampler.label,
        "error": error,
        "next": next_error,
        "order": order,
        "other_order": second.sampler.order,
        "steps": steps,
        "other_steps": len(second.times) - 1,
    }
    if isclose(errors[ranked[0]], errors[ranked[1]], rel_tol=TIE_TOLERANCE):
        return Live.verdict(format_text("race.tie", **format_arguments))
    if ranked[0].budget > ranked[1].budget:
        reason = "budget"
    elif order > second.sampler.order:
        reason = "order"
    else:
        reason = "steps" if steps > len(second.times) - 1 else "method"
    keys = ("race.won", f"race.reason.{reason}")
    sentence = " ".join(format_text(key, **format_arguments) for key in keys)
    return ranked[0].mark("★ ") | Live.verdict(sentence)


def _assign_lanes(*samplers: str) -> dict[str, object]:
    return {f"lane{number}": sampler for number, sampler in enumerate(samplers, 1)}


PRESETS: Presets = {
    "papers": _assign_lanes("ddpm", "ddim", "dpm++2m", EMPTY)
    | {"budgets": "own", "calls1": 1000, "calls2": 50},
    "twins": _assign_lanes("ddim", "dpm1", EMPTY, EMPTY),
    "blow_up": _assign_lanes("dpm1", "dpm2", "dpm3") | {"calls": 7, "model": "fashion"},
    "euler": _assign_lanes("euler", "dpm1", "heun", "dpm2")
    | {"calls": 11, "grid": "karras", "model": "fashion"},
}
SITE_GRIDS: list[Grid] = [{"calls": (5, 10, 20)}]
VIEW = View(
    "race", 2, Settings, build_scene, PRESETS, again=True, paper="2211.01095", site_grids=SITE_GRIDS
)
