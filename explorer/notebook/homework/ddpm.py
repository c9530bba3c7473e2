"""The checks of examples/build-your-own.ipynb. `alpha_bar` holds ᾱ_t for t = 0..T."""

from collections.abc import Callable

import torch
from torch import Tensor

from explorer.core.samplers.sampling import trajectory
from explorer.core.samplers.step import Rule
from explorer.models.analytic.shapes import shape
from explorer.notebook.homework.diagnosis import (
    call_answer,
    check_guidance,
    check_standard_normal,
    compare_loss,
    compare_result,
    require_condition,
    sample_inputs,
)

__all__ = ["check_ddim", "check_ddpm_step", "check_forward_process", "check_guidance", "check_loss"]

BATCH_SIZE = 20_000  # Large enough that every timestep is drawn.


def check_forward_process(add_noise: Callable[..., Tensor], alpha_bar: Tensor) -> None:
    """Check `add_noise(x0, t, eps)` on images and on points."""
    t = torch.linspace(1, len(alpha_bar) - 1, 5, device=alpha_bar.device).long()
    for sample_shape in ((3, 4, 4), (2,)):
        x0, eps = sample_inputs(2, len(t), *sample_shape, device=alpha_bar.device)
        bar, previous = (alpha_bar[i].view(-1, *[1] * len(sample_shape)) for i in (t, t - 1))
        a, sigma, alpha = bar.sqrt(), (1 - bar).sqrt(), bar / previous
        mistakes = {
            "both coefficients lack their square root": bar * x0 + (1 - bar) * eps,
            "the coefficient of x0 lacks its square root": bar * x0 + sigma * eps,
            "1 − ᾱ is the variance of the noise, so eps needs its root": a * x0 + (1 - bar) * eps,
            "the coefficient of eps is √(1 − ᾱ), not 1 − √ᾱ": a * x0 + (1 - a) * eps,
            "x0 must be scaled by √ᾱ": x0 + sigma * eps,
            "the coefficients of x0 and eps are swapped": sigma * x0 + a * eps,
            "it uses one step's β_t, not the cumulative ᾱ_t": _mix_noise(x0, eps, alpha),
            "the index is off by one: alpha_bar[t] is ᾱ_t": _mix_noise(x0, eps, previous),
        }
        actual, repeated = (call_answer(add_noise, x0, t, eps) for _ in range(2))
        require_condition(
            not isinstance(actual, Tensor) or actual.allclose(repeated, equal_nan=True),
            "x_t differs between two equal calls. Use the argument eps instead of new noise.",
        )
        compare_result("x_t", actual, a * x0 + sigma * eps, mistakes)
    print("Correct: x_t matches the closed form, for images and for points.")


def _mix_noise(x0: Tensor, eps: Tensor, signal_variance: Tensor) -> Tensor:
    return signal_variance.sqrt() * x0 + (1 - signal_variance).sqrt() * eps


def check_loss(compute_loss: Callable[..., Tensor], alpha_bar: Tensor) -> None:
    """Check `compute_loss(predict_eps, x0)` with a network that records its arguments."""
    x0, prediction = sample_inputs(2, BATCH_SIZE, 2, device=alpha_bar.device) + 2
    calls: list[tuple[Tensor, Tensor]] = []
    T = len(alpha_bar) - 1

    def predict_eps(x_t: Tensor, t: Tensor) -> Tensor:
        calls.append((x_t, torch.as_tensor(t)))
        return prediction.requires_grad_()

    loss = call_answer(compute_loss, predict_eps, x0)
    require_condition(len(calls) == 1, f"Call predict_eps once, got {len(calls)} calls.")
    x_t, t = calls[0]
    require_condition(
        t.shape == (BATCH_SIZE,) and len(t.unique()) > 1,
        f"Each sample needs its own t, of shape (N,), got {len(t.unique())} distinct value(s) of"
        f" shape {tuple(t.shape)}.",
    )
    require_condition(
        (int(t.min()), int(t.max())) == (1, T),
        f"t must cover 1..{T}, got {t.min()}..{t.max()}. torch.randint excludes its upper limit.",
    )
    bar = alpha_bar[t, None]
    eps = (x_t - bar.sqrt() * x0) / (1 - bar).sqrt()
    check_standard_normal(eps)
    wrong_targets = {"the target must be eps, not x0": x0, "the target must be eps, not x_t": x_t}
    compare_loss(loss, prediction, eps, wrong_targets)
    print("Correct: the loss is the mean squared error of the predicted noise.")


def check_ddpm_step(take_step: Callable[..., Tensor], alpha_bar: Tensor) -> None:
    """Check `take_step(x_t, eps_hat, t, z)` at three timesteps, of which the last is t = 1."""
    x_t, eps_hat, z = sample_inputs(3, 5, 2, device=alpha_bar.device)
    for t in (len(alpha_bar) // 2, 2, 1):
        bar, previous = alpha_bar[t], alpha_bar[t - 1]
        beta = 1 - bar / previous
        correction, scale = beta / (1 - bar).sqrt() * eps_hat, (1 - beta).sqrt()
        mean, noise = (x_t - correction) / scale, beta.sqrt() * z
        posterior_std = (beta * (1 - previous) / (1 - bar)).sqrt()
        mistakes = {
            "the last step must add no noise": mean + noise,
            "the noise √β·z is missing": mean,
            "β is a variance, so z needs its square root": mean + beta * z,
            "z must be scaled by √β": mean + z,
            "β̃ is also a valid variance, but this exercise uses β": mean + posterior_std * z,
            "the mean must be divided by √(1 − β)": x_t - correction + noise,
            "the mean is divided by √ᾱ, not by √(1 − β)": (x_t - correction) / bar.sqrt() + noise,
            "the predicted noise must be subtracted": (x_t + correction) / scale + noise,
            "the denominator 1 − ᾱ lacks its square root": (
                (x_t - correction / (1 - bar).sqrt()) / scale + noise
            ),
        }
        actual = call_answer(take_step, x_t, eps_hat, t, z)
        compare_result(f"The step from t = {t}", actual, mean + noise * (t > 1), mistakes)
    print("Correct: the step is that of Algorithm 2.")


def check_ddim(take_step: Rule) -> None:
    """Check the step rule `take_step(step)` on each step of a run with an exact denoiser."""
    x_t = sample_inputs(5, 2)
    for step in trajectory(shape("moons"), "ddim", x=x_t, timesteps=[400, 200, 50, 0]):
        t, u, x0_hat, eps_hat = step.t, step.u, step.now.x0_hat, step.now.eps_hat
        signal, noise = u.a * x0_hat, u.sigma * eps_hat
        mistakes = {
            "it equals x_t, because it uses the coefficients of step.t, not of step.u": step.now.x,
            "x̂₀ must be divided by step.t.a": t.a * signal + noise,
            "x̂₀ must be scaled by step.u.a": x0_hat + noise,
            "it is x̂₀, which must be noised again to the level of step.u": x0_hat,
            "the term in ε̂ is missing": signal,
            "ε̂ is scaled by step.t.sigma, not by step.u.sigma": signal + t.sigma * eps_hat,
            "a and sigma are square roots already": u.a**0.5 * x0_hat + u.sigma**0.5 * eps_hat,
        }
        actual = call_answer(take_step, step)
        compare_result(f"The step from t = {t.t:g} to {u.t:g}", actual, signal + noise, mistakes)
    print("Correct: the rule is DDIM.")
