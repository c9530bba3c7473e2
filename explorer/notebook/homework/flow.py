"""The checks of examples/flow-and-guidance.ipynb. Time s runs from 0 (data) to 1 (noise)."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from explorer.errors import describe_type
from explorer.notebook.homework.diagnosis import (
    call_answer,
    check_guidance,
    check_standard_normal,
    compare_loss,
    compare_result,
    require_condition,
    sample_inputs,
)

__all__ = ["check_euler", "check_guidance", "check_label_dropout", "check_loss", "check_x0"]

BATCH_SIZE = 20_000
TIMES = (1.0, 0.6, 0.5, 0.0)  # Uneven, so that a constant step size fails.


def check_loss(compute_loss: Callable[..., Tensor]) -> None:
    """Check `compute_loss(predict_velocity, x0)` with a network that records its arguments."""
    x0, prediction = sample_inputs(2, BATCH_SIZE, 2) + 2
    calls: list[tuple[Tensor, Tensor]] = []

    def predict_velocity(x_s: Tensor, s: Tensor) -> Tensor:
        calls.append((x_s, torch.as_tensor(s)))
        return prediction.requires_grad_()

    loss = call_answer(compute_loss, predict_velocity, x0)
    require_condition(len(calls) == 1, f"Call predict_velocity once, got {len(calls)} calls.")
    x_s, s = calls[0]
    require_condition(
        s.shape == (BATCH_SIZE,),
        f"Each sample needs its own s, of shape (N,), got shape {tuple(s.shape)}.",
    )
    require_condition(
        (s.sort().values - torch.linspace(0, 1, BATCH_SIZE)).abs().max() < 0.03,
        f"s must be uniform on [0, 1], got values from {s.min():.2f} to {s.max():.2f} with mean"
        f" {s.mean():.2f}. Draw it with torch.rand.",
    )
    weight = s[:, None].clamp(min=1e-9)  # torch.rand can return 0.
    distances = (x_s - x0).norm(dim=1)
    require_condition(
        distances[s < 0.1].mean() <= distances[s > 0.9].mean(),
        "Time is reversed: here s = 0 must give the data x0, and s = 1 the noise eps.",
    )
    eps = (x_s - (1 - weight) * x0) / weight
    check_standard_normal(eps)
    wrong_targets = {
        "the target has the wrong sign: the velocity points from the data to the noise": x0 - eps,
        "the target must be the velocity eps − x0, not eps": eps,
        "the target must be the velocity eps − x0, not x0": x0,
        "the target must be the velocity eps − x0, not eps − x_s": eps - x_s,
    }
    compare_loss(loss, prediction, eps - x0, wrong_targets)
    print("Correct: the loss is the mean squared error of the predicted velocity.")


def check_label_dropout(drop_labels: Callable[..., Tensor], null_label: int) -> None:
    """Check `drop_labels(labels, probability)`. The class labels are 0..`null_label` − 1."""
    labels = torch.arange(BATCH_SIZE) % null_label
    for probability in (0.2, 0.7):
        actual = call_answer(drop_labels, labels, probability)
        require_condition(
            describe_type(actual) == describe_type(labels),
            f"The result must be {describe_type(labels)}, got {describe_type(actual)}.",
        )
        is_dropped = actual == null_label
        require_condition(
            (is_dropped | (actual == labels)).all(),
            f"A dropped label must become NULL_LABEL = {null_label}, but some became a class.",
        )
        fraction = float(is_dropped.float().mean())
        require_condition(
            0 < fraction < 1,
            f"{fraction:.0%} of the labels were dropped. Draw one random number for each label.",
        )
        is_inverted = abs(fraction - (1 - probability)) < 0.02
        require_condition(
            abs(fraction - probability) < 0.02,
            f"Expected {probability:.0%} of the labels to be dropped, got {fraction:.0%}. "
            + ("The condition is inverted." if is_inverted else "Compare torch.rand with it."),
        )
        require_condition(
            not actual.equal(call_answer(drop_labels, labels, probability)),
            "Two calls dropped the same labels. Choose them at random in each call.",
        )
    print("Correct: each label is dropped with the given probability.")


def _compute_test_velocity(x: Tensor, s: Any) -> Tensor:
    """Return a velocity that depends on both arguments, after validating a student's `s`."""
    require_condition(
        isinstance(s, Tensor) and s.shape == x.shape[:1],
        f"predict_velocity takes s as a tensor of shape (N,), got {describe_type(s)}."
        " Use torch.full((len(x),), s).",
    )
    return x.sin() + s[:, None]


def check_euler(sample_euler: Callable[..., list[Tensor]]) -> None:
    """Check `sample_euler(predict_velocity, x, times)` on an uneven grid."""
    x = sample_inputs(5, 2)
    states = call_answer(sample_euler, _compute_test_velocity, x, list(TIMES))
    count = len(states) if isinstance(states, list) else describe_type(states)
    require_condition(
        count == len(TIMES),
        f"Return a list of {len(TIMES)} states, one for each time, with the start first,"
        f" got {count}.",
    )
    compare_result("The first state, which is the start,", states[0], x, {})
    for (s, u), actual in zip(pairwise(TIMES), states[1:], strict=True):
        velocity, end_velocity = (
            _compute_test_velocity(x, torch.full((len(x),), time)) for time in (s, u)
        )
        mistakes = {
            "the step has the wrong sign: time falls, so u − s is negative": x + (s - u) * velocity,
            "the velocity must be evaluated at s, not at u": x + (u - s) * end_velocity,
            "the velocity must be multiplied by the step size u − s": x - velocity,
            "the step size must come from times, which may be uneven": (
                x - velocity / (len(TIMES) - 1)
            ),
        }
        x = x + (u - s) * velocity
        compare_result(f"The step from s = {s:g} to u = {u:g}", actual, x, mistakes)
    print("Correct: the states are those of Euler's method.")


def check_x0(predict_x0: Callable[..., Tensor]) -> None:
    """Check `predict_x0(x_s, velocity, s)` on a known straight line."""
    x0, eps = sample_inputs(2, 5, 2)
    for s in (0.3, 1.0):
        x_s, velocity = (1 - s) * x0 + s * eps, eps - x0
        mistakes = {
            "it is the noise, at the other end of the line": eps,
            "the velocity points towards the noise, so it must be subtracted": x_s + s * velocity,
            "the data is at time 0, so the time to go is s, not 1 − s": x_s - (1 - s) * velocity,
            "the velocity must be multiplied by s": x_s - velocity,
        }
        compare_result(f"x̂₀ at s = {s:g}", call_answer(predict_x0, x_s, velocity, s), x0, mistakes)
    print("Correct: a velocity prediction is also a prediction of the clean sample.")
