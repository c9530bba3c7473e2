import re
from xml.etree.ElementTree import fromstring

import pytest
from markupsafe import Markup
from math_core import LatexError

from explorer.scene.equations import render_formula, render_html
from explorer.scene.symbols import SYMBOLS
from explorer.texts import LANGUAGES, format_text, load_catalogue, use_language


def extract_meanings(source):
    return [
        n.get("data-explain")
        for n in fromstring(render_formula(source)).findall(".//*[@data-explain]")
    ]


def get_symbol_texts(*names):
    return [format_text(f"symbol.{name}") for name in names]


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_symbol_is_recognised_and_explained_in_the_readers_language(language):
    with use_language(language):
        for name, symbol in SYMBOLS.items():
            source = symbol.latex or rf"\means{{{name}}}{{x}}"
            assert set(extract_meanings(source)) == set(get_symbol_texts(name)), name
    assert {key for key in load_catalogue() if key.startswith("symbol.")} == {
        f"symbol.{name}" for name in SYMBOLS
    }


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (r"\hat{x}_{0}", ["x0_hat"]),
        (r"\sigma^2_u - \sigma^2", ["sigma_u", "sigma"]),
        (r"\sqrt{1 - \bar{\alpha}_{t - 1}}", ["alpha_bar_before"]),
        (r"\frac{\Delta t}{2} (k_1 + m_0)", ["dt", "dt", "k", "x0_slope"]),
        (r"\frac{d}{w} + \log x + \text{a}", []),
        (r"\mathbb{E}_q \mathbb{E}_{x_T} e^{-h}", ["mean", "x_T", "h"]),
        (r"\means{redraw}{\beta_t} \new{\beta_t}", ["redraw", "beta_t"]),
    ],
)
def test_a_symbol_is_recognised_however_it_is_written(source, names):
    assert extract_meanings(source) == get_symbol_texts(*names)


def test_live_numbers_and_highlights_nest():
    math = fromstring(render_formula(r"\new{\frac{\live{top_1}{noise}}{2}} + \live{b}{plain}^2"))
    top = math.find("mrow/mrow[@class='new']/mfrac/mn")
    assert top.attrib == {"data-track": "top_1", "style": "--role:var(--noise)"}
    assert math.find("mrow/msup/mn").get("data-track") == "b"


@pytest.mark.parametrize("source", [r"\alfa", r"\frac{1}{2", r"\live{x}", r"\live{A b}{plain}"])
def test_a_mistake_raises(source):
    with pytest.raises(LatexError):
        render_formula(source)


def test_an_equation_carries_its_latex_without_our_own_commands():
    source = r"\new{\frac{\live{top_1}{noise}}{2}} < \means{redraw}{\beta_t} \epsilon"
    latex = fromstring(render_formula(source, large=True)).get("data-latex")
    assert latex == r"{\frac{⟦top_1⟧}{2}} < {\beta_t} \varepsilon"


def test_only_a_leading_operator_continues_a_formula():
    assert "continued" in render_formula(r"\le x", follows=True)
    assert "continued" not in render_formula(r"\left( x \right)", follows=True)
    assert "continued" not in render_formula("-x")


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_formula_of_every_text_is_typeset(language):
    with use_language(language):
        for key, sentence in load_catalogue(language).items():
            if "$" in sentence:
                # In TOML's double quotes, \beta and \tilde would begin with a control character.
                assert not re.search(r"[\b\t\f\r]", sentence), key
                names = re.findall(r"\{(\w+)", re.sub(r"\$.+?\$", "", sentence))
                typeset = render_html(key, **dict.fromkeys(names, 1))
                assert 2 * typeset.count("<math") == sentence.count("$"), key


def test_an_abbreviation_is_explained_once_and_never_inside_markup():
    score = render_html("pane.psnr", db="<DDPM>")
    assert render_html("pane.rms_error", error=score).count("<abbr") == 3
    assert "Peak signal-to-noise" in score
    assert "<abbr" not in render_html("pane.x_t", t=Markup('<i title="ODE"></i>'))
