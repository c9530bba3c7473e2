"""The equation of one reverse step: in symbols, and with that step's numbers."""

import math
import re
from functools import partial
from itertools import pairwise

from explorer.core.samplers.loop import Trajectory
from explorer.core.samplers.registry import SAMPLERS
from explorer.core.samplers.step import Step
from explorer.scene.equations import format_number, format_time
from explorer.scene.layers import Choice, Text
from explorer.scene.tracks import Number, Tracks, Values

ALGORITHM_2 = (
    r"\frac{1}{\sqrt{\alpha}} \left(x_t - \frac{\beta}{\sqrt{1 - \bar\alpha_t}} \hat\epsilon\right)"
    r" + \sqrt{\tilde\beta} \, z"
)
FIRST_ORDER = r"a_u \hat x_0 + \sigma_u \hat\epsilon"
_format_precise = partial(format_number, digits=4)


def _convert_to_single_step(formula: str) -> str:
    """Rewrite `formula` with the subscripts t and t−1, for a run that skips no timestep."""
    formula = re.sub(r"(\\alpha|\\beta)(?!_)", r"\1_t", formula)
    return formula.replace("_u", "_{t-1}")


class StepEquation(Tracks):
    equation, from_t, to_t = Number(), Number(format_time), Number(format_time)
    scale, removed, added, h = (
        Number(_format_precise),
        Number(_format_precise),
        Number(_format_precise),
        Number(format_number),
    )

    def build_layer(self, run: Trajectory) -> Choice:
        """Return the equations. Index 0 is for Gaussian transitions, such as any last step."""
        formula = run.sampler.formula
        if run.sampler is SAMPLERS["ddpm"] and run.model.schedule.scale == "vp":
            formula = ALGORITHM_2
        if run.variance == "large":
            formula = formula.replace(r"\tilde\beta", r"\beta")
        left = "x_u"
        if all(math.isclose(t - u, 1) for t, u in pairwise(run.times)):
            left, formula = "x_{t-1}", _convert_to_single_step(formula)
        times = rf"t = {self.from_t.format_latex()},\ u = {self.to_t.format_latex()}"
        numbers = (
            rf"= "
            rf"{self.scale.format_latex('signal')} (x_t - {self.removed.format_latex('prediction')}"
            rf" \, \hat\epsilon) + {self.added.format_latex('noise')} \, z"
        )
        if run.sampler in (SAMPLERS["ddpm"], SAMPLERS["ddim"]):
            return Choice(
                self.equation, [Text.from_formulas(f"{left} = {formula}", numbers, times)]
            )
        gaussian = Text.from_formulas(f"x_u = {FIRST_ORDER}", numbers, times)
        other = Text.from_formulas(f"{left} = {formula}", rf"{times},\ h = {self.h.format_latex()}")
        return Choice(self.equation, [gaussian, other])

    def compute_values(self, step: Step) -> Values:
        times = self.from_t(step.t.t) | self.to_t(step.u.t)
        if (gaussian := step.transition) is None:
            return times | self.equation(1) | self.h(step.h)
        mean = self.scale(gaussian.scale) | self.removed(gaussian.removed)
        return times | self.equation(0) | mean | self.added(gaussian.std)
