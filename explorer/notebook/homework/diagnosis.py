"""Comparison of a student's result with the expected value and with known mistakes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from explorer.errors import describe_type

TOLERANCE = 1e-4  # Relative and absolute. Equivalent float32 formulas differ by less.
BROADCAST_HINT = (
    " A coefficient of shape (N,) needs one trailing axis of size 1 for each other axis of the"
    " batch, for example coefficient.view(-1, *[1] * (x0.ndim - 1))."
)


def sample_inputs(count: int, *shape: int, device: torch.device | str = "cpu") -> Tensor:
    """Return `count` standard normal tensors of `shape`, without using the global generator."""
    return torch.randn(count, *shape, generator=torch.Generator().manual_seed(0)).to(device)


def require_condition(condition: object, message: str) -> None:
    """Raise AssertionError with `message` unless `condition` holds, also under `python -O`."""
    if not condition:
        raise AssertionError(message)


def call_answer(answer: Callable[..., Any], *arguments: Any) -> Any:
    """Return `answer(*arguments)`. Explain a blank, a broadcast error and a modified argument."""
    copies = [each.clone() if isinstance(each, Tensor) else each for each in arguments]
    try:
        result = answer(*copies)
    except NotImplementedError:
        message = "A blank is not filled in: replace `raise NotImplementedError` with your code."
        raise AssertionError(message) from None
    except RuntimeError as error:
        if "must match the size" not in str(error):
            raise
        raise AssertionError(f"Two shapes do not broadcast.{BROADCAST_HINT}") from error
    for original, copy in zip(arguments, copies, strict=True):
        require_condition(
            not isinstance(original, Tensor) or original.equal(copy),
            "An argument was modified in place. Write x = x + y instead of x += y.",
        )
    return result


def compare_result(
    name: str, actual: object, expected: Tensor, mistakes: Mapping[str, Tensor]
) -> None:
    """Raise AssertionError unless `actual` is close to `expected`.

    `name` denotes the quantity in the message. `mistakes` maps each diagnosis to the value that
    this mistake produces.
    """
    if not isinstance(actual, Tensor) or actual.shape != expected.shape:
        hint = " Is a return statement missing?" if actual is None else ""
        shape = tuple(expected.shape)
        raise AssertionError(
            f"{name} must be a tensor of shape {shape}, got {describe_type(actual)}.{hint}"
        )
    result = actual.detach().to(expected)
    require_condition(result.isfinite().all(), f"{name} contains NaN or infinite values.")
    if result.allclose(expected, TOLERANCE, TOLERANCE):
        return
    for diagnosis, value in mistakes.items():
        if result.allclose(value, TOLERANCE, TOLERANCE):
            raise AssertionError(f"{name} is wrong: {diagnosis}.")
    index = (result - expected).abs().argmax()
    raise AssertionError(
        f"{name} is wrong, and matches no known mistake. At its largest error, expected"
        f" {expected.flatten()[index]:.4f}, got {result.flatten()[index]:.4f}."
        " Compare each term with the equation."
    )


def check_guidance(apply_guidance: Callable[[Tensor, Tensor, float], Tensor]) -> None:
    """Check `apply_guidance(conditional, unconditional, w)`, which both notebooks ask for."""
    conditional, unconditional = sample_inputs(2, 5, 2)
    difference = conditional - unconditional
    for w in (3.0, 1.0, 0.0, -0.5):
        mistakes = {
            "it starts from the conditional prediction, as in Ho and Salimans's convention, but"
            " here w = 0 must give the unconditional one": conditional + w * difference,
            "the two predictions are swapped": conditional - w * difference,
            "the difference has the wrong sign": unconditional - w * difference,
            "w must scale the difference of the predictions": unconditional + w * conditional,
            "the unconditional prediction must be added to the scaled difference": w * difference,
        }
        actual = call_answer(apply_guidance, conditional, unconditional, w)
        compare_result(
            f"The prediction at w = {w:g}", actual, unconditional + w * difference, mistakes
        )
    print("Correct: w = 0 is unconditional, w = 1 is conditional, and a larger w extrapolates.")


def check_standard_normal(eps: Tensor) -> None:
    """Check the noise (N, D) that was recovered from the input of a student's network call."""
    mean, std = float(eps.mean()), float(eps.std(0).mean())
    require_condition(
        abs(mean) < 0.05 and abs(std - 1) < 0.05,
        f"The noise in the network's input must have mean 0 and std 1 across the batch, got mean"
        f" {mean:.2f} and std {std:.2f}. Draw it with torch.randn_like(x0), and give the network"
        " the noised batch with the same times.",
    )


def compare_loss(
    loss: Any, prediction: Tensor, target: Tensor, wrong_targets: Mapping[str, Tensor]
) -> None:
    """Check that `loss` is the differentiable mean of (`prediction` − `target`)²."""
    errors = prediction.detach() - target
    mistakes = {
        "the squared errors must be averaged, not summed": errors.square().sum(),
        "the mean must also run over the coordinates": errors.square().sum(1).mean(),
        "the errors must be squared, not taken in absolute value": errors.abs().mean(),
        "the errors must be squared before they are averaged": errors.mean().square(),
        "the errors must be squared": errors.mean(),
    }
    for diagnosis, wrong_target in wrong_targets.items():
        mistakes[diagnosis] = (prediction.detach() - wrong_target).square().mean()
    compare_result("The loss", loss, errors.square().mean(), mistakes)
    require_condition(loss.requires_grad, "The loss has no gradient. Remove detach() or no_grad().")
