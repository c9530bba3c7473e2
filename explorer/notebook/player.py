"""A self-contained HTML player, which a notebook displays and which can be saved."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from explorer.core.model import Model
from explorer.errors import InputError, validate_choice, validate_integer, validate_number
from explorer.export.html_file import build_offline_page, build_scene_element
from explorer.models.inference.devices import select_device
from explorer.notebook.settings import resolve_settings
from explorer.notebook.trajectory_scene import build_trajectory_scene
from explorer.progress import track_progress
from explorer.scene.equations import render_html
from explorer.scene.layers import Plot, Row, Timeline
from explorer.scene.sending import encode_stream
from explorer.scene.stream import Keyframes, Scene
from explorer.server.registry import ModelRegistry
from explorer.texts import LANGUAGES, format_text, use_language
from explorer.views.catalogue import VIEWS
from explorer.views.common_settings import DEFAULT_T
from explorer.views.settings import get_declarations
from explorer.views.view import T

# The iframe isolates the player's key handlers and styles. offline.js sets its height and removes
# the note. An untrusted notebook strips the iframe, so the note stays visible there.
IFRAME_TEMPLATE = Markup(
    '<div><p class="untrusted">{note}</p>'
    '<iframe title="{title}" width="100%" height="560" style="border:0"'
    ' srcdoc="{page}"></iframe></div>'
)


@dataclass(frozen=True, repr=False)
class Player:
    """The result of `show`. `html` is a complete page with the player and every frame."""

    title: str
    html: str
    note: str

    def __repr__(self) -> str:
        return f"<Player: {self.title}>"

    def _repr_html_(self) -> str:
        return str(IFRAME_TEMPLATE.format(note=self.note, title=self.title, page=self.html))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file, which needs no server and no network."""
        try:
            Path(path).write_text(self.html, "utf-8")
        except (OSError, TypeError) as error:
            raise InputError("cannot_save", path=path, cause=error) from error


def create_view_player(
    name: str,
    preset: str | None = None,
    position: int | None = None,
    language: str = LANGUAGES[0],
    device: str | None = None,
    **arguments: Any,
) -> Player:
    view = VIEWS[validate_choice("view", name, VIEWS)]
    if preset is not None:
        arguments = dict(view.presets[validate_choice("preset", preset, view.presets)]) | arguments
    preset_position = arguments.pop("position", None)
    position = preset_position if position is None else position
    t = (
        arguments.get("t", DEFAULT_T)
        if "t" in get_declarations(view.settings)
        else arguments.pop("t", DEFAULT_T)
    )
    with use_language(validate_choice("language", language, LANGUAGES)):
        settings, resources = resolve_settings(
            view, arguments, ModelRegistry(select_device(device), ())
        )
        messages = list(
            filter(None, track_progress(view.stream_scene(settings, resources), None, name))
        )
        title = render_html(f"{name}.question")
        return _build_player(title, messages, position, validate_number("t", t, 0, T))


def create_trajectory_player(
    run: object,
    model: Model | None = None,
    times: object = None,
    position: int | None = None,
    language: str = LANGUAGES[0],
    **unknown_arguments: object,
) -> Player:
    for name in unknown_arguments:
        validate_choice("setting", name, ("model", "times", "position", "language"))
    with use_language(validate_choice("language", language, LANGUAGES)):
        messages = build_trajectory_scene(run, model, times)
        return _build_player(render_html("run.title"), messages, position)


def _build_player(
    title: Markup, messages: list[Scene | Keyframes], position: int | None, t: float = DEFAULT_T
) -> Player:
    # A later scene replaces an earlier one.
    first, scene = [(i, m) for i, m in enumerate(messages) if isinstance(m, Scene)][-1]
    recording = filter(None, encode_stream(messages[first:]))
    cells = [cell for row in scene.layers if isinstance(row, Row) for cell in row.cells]
    has_plots = any(isinstance(cell, Plot) for cell in cells)
    page = build_offline_page(title, has_plots, _get_initial_position(scene, position, t))
    note = format_text("notebook.untrusted", title=title.striptags())
    return Player(title.striptags(), page + build_scene_element(b"".join(recording)), note)


def _get_initial_position(scene: Scene, position: int | None, t: float) -> int:
    """Return the initial timeline index: `position` if it is given, otherwise the page's."""
    timeline = next((layer for layer in scene.layers if isinstance(layer, Timeline)), None)
    if timeline is None:
        return 0
    if position is not None:
        return validate_integer("position", position, 0, timeline.last)
    if timeline.shared:
        fractions = np.array(timeline.shares or np.linspace(0, 1, timeline.last + 1))
        return int(np.abs(fractions - t / T).argmin())
    return timeline.last if timeline.follows else timeline.opens_at
