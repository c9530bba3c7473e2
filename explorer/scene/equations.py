r"""Texts and equations as HTML and MathML, with slots that the player fills from tracks.

A formula is LaTeX, and in a text it stands between $ signs. Whatever it spells like an entry of
SYMBOLS gets that symbol's colour and meaning. There are three custom commands:

    \live{track}{role}   the track's current value, in that colour
    \new{…}              a highlight
    \means{name}{…}      the symbol of this name, where its spelling usually means another
"""

import re
from functools import cache
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from markupsafe import Markup, escape
from math_core import LatexToMathML

from explorer.scene.symbols import SYMBOLS
from explorer.texts import (
    format_text,
    get_current_language,
    get_template,
    inflect_template,
    load_catalogue,
    use_language,
)

# Legends and controls are plain text, where ε is the usual letter.
CONVERTER = LatexToMathML(macros={"epsilon": r"\varepsilon"})
CUSTOM_COMMAND = re.compile(
    r"\\live\{(?P<track>[a-z0-9_]+)\}\{(?P<role>\w+)(?=\})|\\means\{(?P<name>\w+)\}\{|\\new\{"
)
# The markup alternatives come first, so that no abbreviation matches inside them.
ABBREVIATION = re.compile(
    r"<math.*?</math>|<abbr.*?</abbr>|<[^>]*>"
    r"|\b(DDPM|DDIM|DPM|PSNR|SNR|ODE|SDE|KL|RMS|VP|VE|VAE|ELBO|NFE)\b",
    re.ASCII | re.DOTALL,
)
LEADING_OPERATOR = re.compile(r"[=<>+-]|\\(approx|[lg]eq?|propto)\b")
DESCENDERS = {*"fgjpqyβγζημξρφχψ", "log"}


def render_formula(source: str, large: bool = False, follows: bool = False) -> Markup:
    """Convert LaTeX to MathML. With `follows`, a leading operator is spaced as a binary one."""
    return _typeset_formula(source, large, follows, get_current_language())


@cache
def _typeset_formula(source: str, large: bool, follows: bool, language: str) -> Markup:
    continued = follows and LEADING_OPERATOR.match(source)
    with use_language(language):
        parsed = _parse_with_custom_commands("{}" + source if continued else source, large)
        _explain_symbols(parsed)
        _translate_words(parsed)
    _tighten_spacing(parsed)
    math = Element("math", displaystyle=str(large).lower())
    if large:
        math.set("data-latex", _convert_to_standard_latex(source))
    if continued:
        math.set("class", "continued")
    SubElement(math, "mrow").extend(parsed)  # Firefox breaks a bare row at any symbol.
    return Markup(tostring(math, "unicode", short_empty_elements=False))


def _convert_to_standard_latex(source: str) -> str:
    """Remove the custom commands from `source`, for export. A track becomes the slot ⟦track⟧."""
    source = re.sub(r"\\live\{(\w+)\}\{\w+\}", r"⟦\1⟧", source)
    return CUSTOM_COMMAND.sub("{", source).replace(r"\epsilon", r"\varepsilon")


def _parse_latex(latex: str, large: bool = False) -> Element:
    mathml = CONVERTER.convert_with_local_state(latex, displaystyle=large)
    return fromstring(mathml.replace("&ApplyFunction;", "\N{FUNCTION APPLICATION}"))


def _parse_with_custom_commands(source: str, large: bool) -> Element:
    """Parse `source`. Custom commands are encoded as colours, which the converter preserves."""
    commands: dict[str, re.Match[str]] = {}

    def encode_as_colour(command: re.Match[str]) -> str:
        index = len(commands)
        commands[f"color:#0000{index:02X};"] = command
        return rf"{{\color[RGB]{{0,0,{index}}} {'0' if command['track'] else ''}"

    math = _parse_latex(CUSTOM_COMMAND.sub(encode_as_colour, source), large)
    for node in math.findall(".//*[@style]"):
        if not (command := commands.get(node.attrib["style"])):
            continue
        if command["track"]:
            node.clear()
            node.tag = "mn"
            node.attrib = {"data-track": command["track"]} | _get_colour_attributes(command["role"])
        else:
            node.attrib = (
                _get_symbol_attributes(command["name"]) if command["name"] else {"class": "new"}
            )
    return math


def _explain_symbols(parent: Element) -> None:
    """Annotate each symbol with its colour and tooltip. The longest match wins: x_t before x."""
    is_row = parent.tag in ("math", "mrow", "msqrt")
    for index, node in enumerate(parent):
        if "data-explain" in node.attrib:
            continue
        pair = parent[index : index + 2] if is_row else [node]  # As in Δt.
        for nodes in (pair, [node]):
            if name := _index_symbol_names().get(_get_spelling(nodes)):
                for part in nodes:
                    part.attrib |= _get_symbol_attributes(name)
                break
        else:
            _explain_symbols(node)


def _translate_words(math: Element) -> None:
    """Replace each word that has a text "formula_word.<word>". A slash in it is written as "_"."""
    catalogue = load_catalogue(get_current_language())
    for node in math.iter():
        if node.tag in ("mtext", "mi") and node.text:
            word = node.text.strip()
            translation = catalogue.get(f"formula_word.{word.replace('/', '_')}", word)
            node.text = node.text.replace(word, translation)


def _get_spelling(nodes: list[Element]) -> str:
    """Serialise `nodes` without superscripts, so that σ_u² matches σ_u."""
    spellings = []
    for node in nodes:
        if node.tag == "msup":
            spellings.append(_get_spelling(node[:1]))
        elif node.tag in ("msub", "msubsup"):
            spellings.append(f"msub({_get_spelling(node[:2])})")
        else:
            spellings.append(f"{node.tag}({node.text or _get_spelling(node[:])})")
    return "".join(spellings)


@cache
def _index_symbol_names() -> dict[str, str]:
    """Return the name of each symbol, by its serialised spelling."""
    return {_get_spelling(_parse_latex(s.latex)[:]): name for name, s in SYMBOLS.items() if s.latex}


def _get_colour_attributes(role: str) -> dict[str, str]:
    return {"style": f"--role:var(--{role})"}


def _get_symbol_attributes(name: str) -> dict[str, str]:
    return _get_colour_attributes(SYMBOLS[name].role) | {
        "data-explain": format_text(f"symbol.{name}")
    }


def _tighten_spacing(math: Element) -> None:
    """Move accents and subscripts as close to their base as TeX does."""
    # The font draws an accent half an em above its baseline, and WebKit would keep that gap.
    for node in math.findall(".//mover[@accent='true']"):
        node[1] = _wrap_in_mpadded(
            node[1], height="0.2em", depth="0", voffset="-0.46em", lspace="0.04em"
        )
    # Browsers hang a subscript from the lowest point of its letter, which is too low for p and β.
    for node in math.findall(".//msub"):
        if next(node[0].itertext(), None) in DESCENDERS:
            node[0] = _wrap_in_mpadded(node[0], depth="0")


def _wrap_in_mpadded(node: Element, **sizes: str) -> Element:
    box = Element("mpadded", sizes)
    box.append(node)
    return box


def render_coloured(role: str, content: str) -> Markup:
    return Markup('<b style="--role:var(--{})">{}</b>').format(role, content)


def render_html(key: str, /, **values: object) -> Markup:
    """Return the text `key` as HTML, with its formulas typeset and non-markup `values` escaped.

    Text between [[ and ]] asks for an action that needs the server, so an exported page hides it.
    """
    pieces = re.split(r"\$(.+?)\$", inflect_template(get_template(key), values))
    typeset = Markup().join(
        render_formula(piece) if index % 2 else _mark_actions(escape(piece)).format(**values)
        for index, piece in enumerate(pieces)
    )
    return Markup(ABBREVIATION.sub(_expand_abbreviation, typeset))


def _expand_abbreviation(match: re.Match[str]) -> str:
    if not match[1]:
        return match[0]
    return Markup('<abbr data-explain="{}">{}</abbr>').format(
        format_text(f"glossary.{match[1]}"), match[1]
    )


def _mark_actions(piece: Markup) -> Markup:
    return piece.replace("[[", Markup('<span class="action">')).replace("]]", Markup("</span>"))


def format_number(value: float, digits: int = 3) -> str:
    """Format `value` with `digits` decimals, or in scientific notation if it is tiny or large."""
    is_positional = value == 0 or 10**-digits <= abs(value) < 1e4
    return (
        (f"{value:.{digits}f}" if is_positional else f"{value:.1e}")
        .replace("-", "−")
        .replace("inf", "∞")
    )


def format_significant(value: float, digits: int = 3) -> str:
    """Format `value` with `digits` significant figures, keeping trailing zeros: 0.00120, 1,235."""
    if value and not 1e-4 <= abs(value) < 1e6:  # Also infinity and NaN.
        text = f"{value:.{digits - 1}e}"
    else:
        exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
        text = f"{value:,.{max(0, digits - 1 - exponent)}f}"
    return text.replace("-", "−").replace("inf", "∞")


def format_distinct(*values: float, digits: int = 3, max_digits: int = 7) -> list[str]:
    """Format `values` with the fewest significant figures, from `digits`, that tell them apart."""
    for count in range(digits, max_digits + 1):
        texts = [format_significant(value, count) for value in values]
        if len(set(texts)) == len(set(values)):
            break
    return texts


def format_time(t: float) -> str:
    return f"{round(t, 2):g}"
