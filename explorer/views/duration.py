"""The notice of how long a slow model will take, which is displayed before its runs start."""

from explorer.core.model import Model
from explorer.core.samplers.loop import Trajectory
from explorer.scene.equations import render_html
from explorer.scene.layers import Text

MAX_SECONDS = 120  # A longer duration is displayed in minutes.


def estimate_seconds(model: Model, prediction_count: int) -> float:
    """Return the duration of `prediction_count` single-sample predictions, or 0 if it is short."""
    return prediction_count * (model.estimate_call_seconds() or 0)


def estimate_run_seconds(*runs: Trajectory) -> float:
    """Return the total duration of the predictions in `runs`, or 0 if their models are fast."""
    return sum(
        estimate_seconds(run.model, len(run.start) * (len(run.times) - 1))
        * run.sampler.calls_per_step
        for run in runs
    )


def build_duration_notice(seconds: float) -> list[Text]:
    """Return the layer that announces `seconds`, or no layer for 0."""
    if not seconds:
        return []
    if seconds > MAX_SECONDS:
        return [Text(render_html("duration.minutes", count=round(seconds / 60)))]
    return [Text(render_html("duration.seconds", count=max(1, round(seconds))))]
