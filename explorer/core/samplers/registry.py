"""The table of samplers. Every view, interface and order test reads it."""

from dataclasses import dataclass
from functools import partial

from explorer.core.samplers import multistep, rules
from explorer.core.samplers.ddim_fallback import (
    wrap_drift_solver,
    wrap_eps_solver,
    wrap_ode_solver,
    wrap_x0_solver,
)
from explorer.core.samplers.step import Rule, RuleFactory
from explorer.core.schedule import FlowSchedule, Schedule
from explorer.errors import validate_integer

DEFAULT_NFE = 50


@dataclass(frozen=True)
class Sampler:
    """A step rule and its properties. docs/solvers.md says how the defaults were chosen."""

    label: str
    create_rule: RuleFactory  # Called once for each run.
    formula: str  # The right side of x_u = …, in LaTeX.
    order: int  # Of convergence: to the ODE's path or, if it adds noise, in distribution.
    grid: str  # Its default.
    calls_per_step: int = 1
    adds_noise: bool = False  # If so, it clips an image's x̂₀ by default, and cannot invert.
    options: tuple[str, ...] = ()
    is_custom: bool = False  # The user's rule, which may assume the device of the initial batch.

    def get_default_grid(self, schedule: Schedule) -> str:
        """Under flow the level is linear in t near 0, so "uniform" replaces "quadratic"."""
        return (
            "uniform"
            if self.grid == "quadratic" and isinstance(schedule, FlowSchedule)
            else self.grid
        )

    def count_steps_within(self, calls: int, calls_per_guess: int = 1) -> int:
        """Return the largest step count within `calls`. The last step makes one prediction."""
        predictions = validate_integer("calls", calls, calls_per_guess, 10**6) // calls_per_guess
        return (predictions - 1) // self.calls_per_step + 1


def create_stateless_factory(rule: Rule) -> RuleFactory:
    """Return the factory of a rule without state. A run's options become its keyword arguments."""
    return lambda times, **options: partial(rule, **options)


def _create_multistep_factory(solver_class: RuleFactory) -> RuleFactory:
    return lambda times: wrap_x0_solver(solver_class(times))


_EXPONENTIAL = r"\frac{a_u}{a_t} x_t - \sigma_u (e^h - 1)"

SAMPLERS: dict[str, Sampler] = {
    "ddpm": Sampler(
        "DDPM", create_stateless_factory(rules.step_ddpm),
        r"\frac{a_u}{a_t} \left( x_t - \frac{\beta}{\sigma_t} \hat\epsilon \right)"
        r" + \sqrt{\tilde\beta} z",
        order=1, grid="uniform", adds_noise=True, options=("variance",),
    ),
    "ddim": Sampler(
        "DDIM", create_stateless_factory(rules.step_ddim),
        r"a_u \hat x_0 + \sqrt{\sigma_u^2 - \eta^2 \tilde\beta} \hat\epsilon"
        r" + \eta \sqrt{\tilde\beta} z",
        order=1, grid="quadratic", options=("eta",),
    ),
    "dpm1": Sampler(
        "DPM-Solver-1", create_stateless_factory(wrap_eps_solver(rules.step_dpm1)),
        _EXPONENTIAL + r" \hat\epsilon",
        order=1, grid="quadratic",
    ),
    "dpm2": Sampler(
        "DPM-Solver-2", create_stateless_factory(wrap_eps_solver(rules.step_dpm2)),
        _EXPONENTIAL + r" \hat\epsilon_{1/2}",
        order=2, grid="karras", calls_per_step=2,
    ),
    "dpm3": Sampler(
        "DPM-Solver-3", create_stateless_factory(wrap_eps_solver(rules.step_dpm3)),
        _EXPONENTIAL + r" \hat\epsilon - \sigma_u (e^h - 1 - h) m",
        order=3, grid="karras", calls_per_step=3,
    ),
    "dpm++2m": Sampler(
        "DPM++ 2M", _create_multistep_factory(multistep.DpmSolver2M),
        r"\frac{\sigma_u}{\sigma_t} x_t"
        r" + a_u (1 - e^{-h}) \left( \hat x_0 + \frac{h}{2} m_0 \right)",
        order=2, grid="karras",
    ),
    "dpm++3m": Sampler(
        "DPM++ 3M", _create_multistep_factory(multistep.DpmSolver3M),
        r"\frac{\sigma_u}{\sigma_t} x_t + a_u (1 - e^{-h}) \hat x_0"
        r" + a_u (e^{-h} - 1 + h) m_0 + \ldots",
        order=2, grid="quadratic",
    ),
    "unipc": Sampler(
        "UniPC", _create_multistep_factory(multistep.UniPC),
        r"\frac{\sigma_u}{\sigma_t} (x_t + \ldots)"
        r" + a_u (1 - e^{-h}) \left( \hat x_0 + \frac{h}{2} m_0 \right)",
        order=3, grid="karras",
    ),
    "euler": Sampler(
        "Euler", create_stateless_factory(wrap_ode_solver(rules.step_euler)),
        r"x_t + \Delta t \left( f x_t + \frac{g^2}{2 \sigma_t} \hat\epsilon \right)",
        order=1, grid="uniform",
    ),
    "heun": Sampler(
        "Heun", create_stateless_factory(wrap_ode_solver(rules.step_heun)),
        r"x_t + \frac{\Delta t}{2} (k_1 + k_2)",
        order=2, grid="quadratic", calls_per_step=2,
    ),
    "rk4": Sampler(
        "RK4", create_stateless_factory(wrap_ode_solver(rules.step_rk4)),
        r"x_t + \frac{\Delta t}{6} (k_1 + 2 k_2 + 2 k_3 + k_4)",
        order=4, grid="quadratic", calls_per_step=4,
    ),
    "sde": Sampler(
        "Reverse SDE", create_stateless_factory(wrap_drift_solver(rules.step_euler_maruyama)),
        r"x_t + \Delta t \left( f x_t + \frac{g^2}{\sigma_t} \hat\epsilon \right)"
        r" + g \sqrt{-\Delta t} z",
        order=1, grid="quadratic", adds_noise=True,
    ),
}  # fmt: skip
