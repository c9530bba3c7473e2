"""The lines of the bound's derivation, from −log p(x₀) to L_simple."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from explorer.core.likelihood.estimators import Evidence
from explorer.views.likelihood.line_values import Derivation


@dataclass(frozen=True)
class Line:
    """One line. Its explanation is the text "derivation.why.<name>"."""

    name: str
    plot_kind: str
    evaluate: Callable[[Derivation], float | Evidence | Tensor]
    formulas: tuple[str, ...]


def _create_line(
    name: str, plot_kind: str, evaluate: Callable[[Derivation], Any], *formulas: str
) -> Line:
    return Line(name, plot_kind, evaluate, formulas)


LINES = (
    _create_line(
        "likelihood", "one_step", lambda d: d.exact,
        r"-\log p_\theta(x_0)", r"= -\log \int p_\theta(x_0 \mid x_1) \, p(x_1) \, dx_1",
    ),
    _create_line(
        "importance", "one_step", Derivation.evaluate_importance,
        r"= -\log \new{\mathbb{E}_q}"
        r" \left[\frac{p_\theta(x_0 \mid x_1) \, p(x_1)}{q(x_1 \mid x_0)}\right]",
    ),
    _create_line(
        "jensen", "one_step", Derivation.evaluate_jensen,
        r"\le \mathbb{E}_q"
        r" \left[\new{-\log} \frac{p_\theta(x_0 \mid x_1) \, p(x_1)}{q(x_1 \mid x_0)}\right]",
    ),
    _create_line(
        "vae", "one_step", Derivation.evaluate_closed_form,
        r"= \new{\mathrm{KL}(q(x_1 \mid x_0) \,\|\, p(x_1))}",
        r"- \mathbb{E}_q \log p_\theta(x_0 \mid x_1)",
    ),
    _create_line(
        "chain", "chain", Derivation.evaluate_importance,
        r"-\log p_\theta(x_0)",
        r"= -\log \mathbb{E}_q \left[\new{\frac{p_\theta(x_{0:T})}{q(x_{1:T} \mid x_0)}}\right]",
    ),
    _create_line(
        "bound", "chain", Derivation.evaluate_jensen,
        r"\le \mathbb{E}_q \left[\new{-\log} \frac{p_\theta(x_{0:T})}{q(x_{1:T} \mid x_0)}\right]",
    ),
    _create_line(
        "markov", "chain", Derivation.evaluate_markov,
        r"= -\mathbb{E}_q \log p(x_T)",
        r"- \new{\sum_{t \ge 1} \mathbb{E}_q"
        r" \log \frac{p_\theta(x_{t-1} \mid x_t)}{q(x_t \mid x_{t-1})}}",
    ),
    _create_line(
        "bayes", "chain", Derivation.evaluate_bayes,
        r"= -\mathbb{E}_q \log p(x_T)",
        r"- \sum_{t>1} \mathbb{E}_q"
        r" \log \frac{p_\theta(x_{t-1} \mid x_t)}{\new{q(x_{t-1} \mid x_t, x_0)}}"
        r" \new{\frac{q(x_{t-1} \mid x_0)}{q(x_t \mid x_0)}}",
        r"- \mathbb{E}_q \log \frac{p_\theta(x_0 \mid x_1)}{q(x_1 \mid x_0)}",
    ),
    _create_line(
        "telescope", "chain", Derivation.evaluate_telescope,
        r"= -\mathbb{E}_q \log \new{\frac{p(x_T)}{q(x_T \mid x_0)}}",
        r"- \sum_{t>1} \mathbb{E}_q"
        r" \log \frac{p_\theta(x_{t-1} \mid x_t)}{q(x_{t-1} \mid x_t, x_0)}",
        r"- \mathbb{E}_q \log \new{p_\theta(x_0 \mid x_1)}",
    ),
    _create_line(
        "separate", "chain", Derivation.evaluate_separate,
        r"= -\new{\mathbb{E}_{x_T}} \log \frac{p(x_T)}{q(x_T \mid x_0)}",
        r"- \sum_{t>1} \new{\mathbb{E}_{x_{t-1}, x_t}}"
        r" \log \frac{p_\theta(x_{t-1} \mid x_t)}{q(x_{t-1} \mid x_t, x_0)}",
        r"- \new{\mathbb{E}_{x_1}} \log p_\theta(x_0 \mid x_1)",
    ),
    _create_line(
        "closed", "step", Derivation.evaluate_closed_form,
        r"= \new{\mathrm{KL}}(q(x_T \mid x_0) \,\|\, p(x_T))",
        r"+ \sum_{t>1} \mathbb{E}_q"
        r" \new{\mathrm{KL}}(q(x_{t-1} \mid x_t, x_0) \,\|\, p_\theta(x_{t-1} \mid x_t))",
        r"- \mathbb{E}_q \log p_\theta(x_0 \mid x_1)",
        r"= L_T + \sum L_{t-1} + L_0",
    ),
    _create_line(
        "marginal", "chain", Derivation.evaluate_marginal,
        r"x_t = \sqrt{\alpha_t} \, x_{t-1} + \sqrt{\beta_t} \, z",
        r"= \sqrt{\alpha_t \alpha_{t-1}} \, x_{t-2}"
        r" + \sqrt{1 - \alpha_t \alpha_{t-1}} \, z' = \dots",
        r"\new{q(x_t \mid x_0) = \mathcal{N}(\sqrt{\bar\alpha_t} \, x_0, 1 - \bar\alpha_t)}",
    ),
    _create_line(
        "square", "factors", Derivation.evaluate_square,
        r"q(x_{t-1} \mid x_t, x_0) \propto q(x_t \mid x_{t-1}) \, q(x_{t-1} \mid x_0)",
        r"\propto \exp\biggl(-\new{\left(\frac{\alpha_t}{\beta_t}"
        r" + \frac{1}{1 - \bar\alpha_{t-1}}\right)} \frac{x_{t-1}^2}{2}",
        r"+ \new{\left(\frac{\sqrt{\alpha_t} \, x_t}{\beta_t}"
        r" + \frac{\sqrt{\bar\alpha_{t-1}} \, x_0}{1 - \bar\alpha_{t-1}}\right)} x_{t-1}\biggr)",
    ),
    _create_line(
        "posterior", "factors", Derivation.evaluate_posterior,
        r"\new{\tilde\beta_t} = \frac{1 - \bar\alpha_{t-1}}{1 - \bar\alpha_t} \beta_t",
        r"\new{\tilde\mu} = \frac{\sqrt{\bar\alpha_{t-1}} \, \beta_t x_0"
        r" + \sqrt{\alpha_t} (1 - \bar\alpha_{t-1}) x_t}{1 - \bar\alpha_t}",
    ),
    _create_line(
        "gaussians", "step", Derivation.evaluate_gaussians,
        r"L_{t-1} = \new{\frac{1}{2} \mathbb{E}_q \left[\log \frac{v_t}{\tilde\beta_t}"
        r" + \frac{\tilde\beta_t}{v_t} - 1"
        r" + \frac{\lVert \tilde\mu - \mu_\theta \rVert^2}{v_t}\right]}",
    ),
    _create_line(
        "means", "step", Derivation.evaluate_means,
        r"L_{t-1} = \frac{1}{2 v_t} \mathbb{E}_q \lVert \tilde\mu - \mu_\theta \rVert^2 + \new{C}",
    ),
    _create_line(
        "noise", "step", Derivation.evaluate_noise_error,
        r"L_{t-1} = \frac{\beta_t^2}{2 v_t \alpha_t (1 - \bar\alpha_t)}"
        r" \mathbb{E}_q \new{\lVert \epsilon - \hat\epsilon \rVert^2} + C",
    ),
    _create_line(
        "simple", "step", Derivation.evaluate_simple,
        r"\new{L_\text{simple}}"
        r" = \frac{1}{T} \sum_{t \ge 1} \mathbb{E}_q \lVert \epsilon - \hat\epsilon \rVert^2",
    ),
)  # fmt: skip
POSITION = {line.name: position for position, line in enumerate(LINES)}
