"""The index of views, presets, symbols and terms that assets/page/search.js searches."""

import re
from collections.abc import Callable
from typing import Any

from markupsafe import Markup

from explorer.scene.equations import render_formula
from explorer.scene.symbols import SYMBOLS
from explorer.texts import LANGUAGES, format_text, get_template, load_catalogue, use_language
from explorer.views.catalogue import TABS, VIEWS
from explorer.views.view import View

type Fields = tuple[str, str, str]  # The title, the detail and the keywords.


def get_view_name(view: View[Any]) -> str:
    """Return the view's name in the current language. A tab's only view takes the tab's name."""
    tab = next(tab for tab, views in TABS.items() if view in views)
    return format_text(f"{view.name}.name" if len(TABS[tab]) > 1 else f"tab.{tab}")


def get_plain_text(key: str) -> str:
    """Return a text with its formulas as Unicode, and without its placeholders."""
    pieces = re.split(r"\$(.+?)\$", get_template(key))
    return "".join(
        Markup.striptags(render_formula(piece)) if index % 2 else re.sub(r"\{.*?\}", "", piece)
        for index, piece in enumerate(pieces)
    )


def _create_entry(kind: str, get_fields: Callable[[], Fields], **target: str) -> dict[str, Any]:
    texts = {}
    for language in LANGUAGES:
        with use_language(language):
            texts[language] = dict(zip(("title", "detail", "keywords"), get_fields(), strict=True))
    return {"kind": kind, "view": "", "preset": "", "formula": "", "texts": texts} | target


def _find_view(pattern: str) -> str:
    """Return the name of the view whose English texts match `pattern` most often, or ""."""
    counts = dict.fromkeys(VIEWS, 0)
    for key, text in load_catalogue().items():
        if (view := key.partition(".")[0]) in counts:
            counts[view] += len(re.findall(pattern, text)) * (10 if key.endswith(".term") else 1)
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] else ""


def _index_view(view: View[Any]) -> dict[str, Any]:
    def get_fields() -> Fields:
        term, question, about = (
            get_plain_text(f"{view.name}.{key}") for key in ("term", "question", "about")
        )
        keywords = dict.fromkeys(about.split())
        return f"{get_view_name(view)}: {term}", question, " ".join(keywords)

    return _create_entry("view", get_fields, view=view.name)


def _index_preset(view: View[Any], name: str) -> dict[str, Any]:
    def get_fields() -> Fields:
        return format_text(f"{view.name}.preset.{name}.label"), get_view_name(view), ""

    return _create_entry("preset", get_fields, view=view.name, preset=name)


def _index_symbol(name: str, latex: str) -> dict[str, Any]:
    """The title has the symbol's letters and its LaTeX, so that both "β" and "beta" match."""
    formula = render_formula(latex)
    title = f"{formula.striptags()} {latex} {name}"
    return _create_entry(
        "symbol",
        lambda: (title, format_text(f"symbol.{name}"), ""),
        formula=re.sub(r' data-explain="[^"]*"', "", formula),
        view=_find_view(rf"(?<![\w\\]){re.escape(latex)}(?!\w)") if len(latex) > 1 else "",
    )


def _index_term(term: str) -> dict[str, Any]:
    return _create_entry(
        "term",
        lambda: (term, format_text(f"glossary.{term}"), ""),
        view=_find_view(rf"\b{re.escape(term)}\b"),
    )


def build_search_index() -> list[dict[str, Any]]:
    """Return the entries. See `SearchEntry` in assets/page/page-data.d.ts."""
    terms = [key.partition(".")[2] for key in load_catalogue() if key.startswith("glossary.")]
    return [
        *map(_index_view, VIEWS.values()),
        *(_index_preset(view, name) for view in VIEWS.values() for name in view.presets),
        *(_index_symbol(name, symbol.latex) for name, symbol in SYMBOLS.items() if symbol.latex),
        *map(_index_term, terms),
    ]
