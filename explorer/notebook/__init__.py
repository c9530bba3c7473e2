"""The explorer in a notebook. Gradio and the views are imported on first use."""

# `inspect.signature` would evaluate the annotations, whose names exist only for the type checker.
from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from explorer.errors import InputError
from explorer.notebook import summaries  # noqa: F401 (It registers how results are displayed.)

if TYPE_CHECKING:
    from torch import Tensor

    from explorer.core.samplers.loop import Trajectory
    from explorer.notebook.player import Player
    from explorer.server.app import App
    from explorer.server.registry import Source


def show(view: str | Trajectory | Iterable[Tensor], **settings: Any) -> Player:
    """Compute a view or a trajectory, and return a player that needs no server.

    `view` is one of these:

    - The name of a view. `settings` are those of its link, and `preset` and `device`. In addition,
      `model` may be a model, `picture` a tensor or a file, a sampler a step rule, and `shape` a
      mixture or points.
    - The result of `trajectory`, which is run now.
    - The states of your own sampling loop: a sequence of batches, each (N, 2) or (N, C, H, W).
      `times` labels them with one number each. `model` decodes them through its data space;
      without it, images are displayed from -1 (black) to 1 (white).

    Each form also takes `position`, the initial index on the timeline, and `language`.
    """
    from explorer.notebook.player import create_trajectory_player, create_view_player

    if isinstance(view, str):
        return create_view_player(view, **settings)
    return create_trajectory_player(view, **settings)


def launch(
    models: Mapping[str, Source] | None = None, *, device: str | None = None, **server_options: Any
) -> App:
    """Start the app in the background and return it. A notebook displays it inline.

    `models` maps each name in the model menus to a model, or to an argument of `load_model`.
    `server_options` are `host`, `port`, `auth`, `root_path`, `share` and `inline`.
    """
    with warnings.catch_warnings():  # Gradio's imports would ask a notebook for ipywidgets.
        warnings.filterwarnings("ignore", "IProgress not found")
        from explorer.server.app import App
        from explorer.server.services import Services

    if not isinstance(models, Mapping | None):
        raise InputError("models_by_name")
    app = App(Services(device, models or {}), **server_options)
    app.print_addresses("notebook.serving")
    return app
