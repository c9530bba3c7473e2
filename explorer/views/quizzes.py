"""The quizzes: common misstatements, and the stops of the guided paths.

A quiz sets up a view. Its texts are under "quiz.<name>": a `claim` that is false, or a `question`
with three options; and `why`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from explorer.views.catalogue import VIEWS
from explorer.views.likelihood.lines import POSITION
from explorer.views.view import T

END = 10**6  # A position that is past the end of any timeline.


@dataclass(frozen=True)
class Quiz:
    name: str
    view: str
    changes: Mapping[str, Any] = field(default_factory=dict)
    position: int = END
    answer: int | None = None  # The index of the right option. None: a claim, to be judged false.

    @property
    def settings(self) -> dict[str, Any]:
        return VIEWS[self.view].merge_with_defaults(self.changes)


MISSTATEMENTS = (
    Quiz("decoder", "bound", position=0),
    Quiz("marginal", "particles", {"shape": "gaussians", "schedule": "linear"}, position=24),
    Quiz("reverse_step", "true_step"),
    Quiz("prior", "schedules", VIEWS["schedules"].presets["short"]),
    Quiz("which_kl", "derivation", position=POSITION["closed"]),
    Quiz("amplitude", "forward", {"schedule": "linear", "walk": True}),
    Quiz("variance", "forward", {"schedule": "linear", "picture": "rocket"}, position=T // 10),
    Quiz("multiply", "multiply", VIEWS["multiply"].presets["gaussian"]),
    Quiz("straight", "flow"),
    Quiz(
        "same_model",
        "compare",
        {"schedule": "flow", "model": "fashion", "left_sampler": "euler", "left_steps": 20},
    ),
)

STORY = (
    Quiz("generate", "draw", {"show": "x0_hat"}, position=0, answer=2),
    Quiz("noise", "forward", {"schedule": "linear"}, position=200, answer=1),
    Quiz("jump", "forward", {"schedule": "linear", "walk": True}, position=300, answer=2),
    Quiz("learn", "learn_faces", answer=2),
    Quiz("network", "reverse", answer=1),
    Quiz("blur", "guesses", VIEWS["guesses"].presets["face"], answer=0),
    Quiz("steer", "guidance", position=4, answer=1),
    Quiz("latent", "latent", position=5, answer=2),
    Quiz("ode", "paths", answer=2),
    Quiz("solvers", "race", {"calls": 15, "model": "fashion"}, answer=2),
)
BOUND = (
    Quiz("intractable", "derivation", position=POSITION["chain"], answer=1),
    Quiz("jensen", "derivation", position=POSITION["jensen"], answer=2),
    Quiz("schedule", "schedules", {"shown": ("linear", "cosine")}, position=500, answer=1),
    Quiz("bits", "weights", {"schedule": "linear"}, position=22, answer=0),
    Quiz("score", "particles", position=20, answer=0),
)
GUIDED_PATH = (*STORY, *BOUND)
