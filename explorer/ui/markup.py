"""The HTML of a view that the app and the static site share. It needs no Gradio."""

from collections.abc import Callable
from typing import Any

from markupsafe import Markup

from explorer.scene.equations import render_html
from explorer.texts import LANGUAGES, format_text, use_language
from explorer.views.quizzes import MISSTATEMENTS
from explorer.views.view import View


def render_in_every_language(render: Callable[[], str]) -> Markup:
    """Return one <span> for each language. page.css shows that of the current language."""
    versions = []
    for language in LANGUAGES:
        with use_language(language):
            versions.append(Markup('<span data-in="{}">{}</span>').format(language, render()))
    return Markup().join(versions)


def render_stage(view: View[Any]) -> Markup:
    """Return the view's question, its term, and the element of its player."""
    question = render_in_every_language(lambda: render_html(f"{view.name}.question"))
    term = render_in_every_language(lambda: render_html(f"{view.name}.term"))
    template = Markup('<h2>{}</h2><p class="term">{}</p><div class="player" data-view="{}"></div>')
    return template.format(question, term, view.name)


def render_suggestions(view: View[Any]) -> Markup:
    """Return the view's presets, quizzes, description and paper."""
    return render_in_every_language(lambda: _render_suggestions(view))


def _render_suggestions(view: View[Any]) -> Markup:
    button = Markup('<button class="preset" data-{}="{}">{}</button>')
    buttons = [
        button.format("preset", name, format_text(f"{view.name}.preset.{name}.label"))
        for name in view.presets
    ]
    buttons += [
        button.format(
            "quiz",
            quiz.name,
            format_text("page.claim", claim=format_text(f"quiz.{quiz.name}.claim")),
        )
        for quiz in MISSTATEMENTS
        if quiz.view == view.name
    ]
    paper = Markup(
        '<a class="paper" href="https://arxiv.org/abs/{}" target="_blank" rel="noreferrer">{}</a>'
    )
    return Markup('<h3>{}</h3>{}<p class="about">{}</p>{}').format(
        format_text("page.try_this"),
        Markup().join(buttons),
        render_html(f"{view.name}.about"),
        paper.format(view.paper, format_text("page.paper", id=view.paper)) if view.paper else "",
    )
