"""The export-site command: computes the scenes that the directory lacks, then writes the page."""

import hashlib
import shlex
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from explorer.core.samplers.sampling import prior_noise
from explorer.errors import InputError, validate_choice
from explorer.models.inference.devices import select_device
from explorer.paths import ASSETS, CHECKPOINTS
from explorer.server.image_store import ImageStore
from explorer.server.registry import ModelRegistry
from explorer.static_site import output_directory
from explorer.static_site.encoding import (
    DEFAULT_SCENE_BUDGET,
    OTHER_SCENE_BUDGET,
    Budget,
    Messages,
    encode_scene,
)
from explorer.static_site.forward_template import build_template
from explorer.static_site.output_directory import (
    SiteDirectory,
    check_ownership,
    open_site_directory,
)
from explorer.static_site.page_files import build_page_files
from explorer.static_site.plan import Settings, plan_scenes
from explorer.static_site.site_data import ExportedScene, build_site_data
from explorer.texts import MULTILINGUAL, format_text, use_language
from explorer.views.catalogue import VIEWS
from explorer.views.forward.forward import VIEW as FORWARD
from explorer.views.quizzes import GUIDED_PATH, MISSTATEMENTS
from explorer.views.view import Resources, View


def export_site(
    path: Path,
    view_names: Sequence[str] | None = None,
    model: str | None = None,
    device: str | None = None,
) -> None:
    """Write the site to `path`. `model` is anything that the server's --model takes."""
    selected = {validate_choice("--views", name, VIEWS) for name in view_names or VIEWS}
    check_ownership(path)  # Before a model is loaded or downloaded.
    models = ModelRegistry(select_device(device), [model] if model else [])
    resources = models.create_resources(ImageStore().get_image)
    plans = {name: plan_scenes(view, models) for name, view in VIEWS.items() if name in selected}
    template_plan = [
        settings
        for settings in plans.get(FORWARD.name, ())
        if settings["picture"] == FORWARD.settings.picture and not settings["walk"]
    ]
    total = sum(map(len, plans.values())) + len(template_plan)
    fingerprint = _compute_source_digest(), model and _probe_model(models)

    with open_site_directory(path) as directory, tqdm(total=total, unit="run") as progress:
        writer = _SceneWriter(directory, repr(fingerprint), progress)
        scenes = {}
        for name, plan in plans.items():
            compute = partial(_compute_scene, VIEWS[name], resources)
            if exported := writer.write_scenes(name, plan, compute):
                scenes[name] = exported
        if not scenes:
            raise InputError("site_is_empty")
        compute_template = partial(build_template, resources=resources)
        templates = writer.write_scenes("template", template_plan, compute_template)
        data = build_site_data(scenes, templates, models.default_model)
        directory.write_files(build_page_files(data))
        directory.delete_stale_files()
    _report_result(directory, writer)


class _SceneWriter:
    """Names each scene by a hash of all its inputs, so that a finished one is never recomputed."""

    def __init__(self, directory: SiteDirectory, fingerprint: str, progress: tqdm[Any]) -> None:
        self._directory, self._fingerprint, self._progress = directory, fingerprint, progress
        self.computed_count = self.reused_count = 0

    def write_scenes(
        self, name: str, plan: Sequence[Settings], compute: Callable[[Settings], Messages]
    ) -> list[ExportedScene]:
        """Write one view's scenes. One that raises InputError is reported and omitted."""
        self._progress.set_description(name)
        scenes = []
        for index, settings in enumerate(plan):
            budget = OTHER_SCENE_BUDGET if index else DEFAULT_SCENE_BUDGET
            try:
                files = self._write_scene(name, settings, compute, budget)
                scenes.append(ExportedScene(settings, files))
            except _SceneError as error:
                message = format_text("site.skipped", view=name, problem=error.__cause__)
                self._progress.write(message, sys.stderr)
            self._progress.set_postfix_str(f"{self._directory.total_bytes / 1e6:.0f} MB", False)
            self._progress.update()
        return scenes

    def _write_scene(
        self, name: str, settings: Settings, compute: Callable[[Settings], Messages], budget: Budget
    ) -> list[str]:
        digest = hashlib.sha256(repr((self._fingerprint, settings)).encode()).hexdigest()
        scene_id = f"{name}-{digest[:16]}"
        if files := self._directory.find_scene(scene_id):
            self.reused_count += 1
            return files
        try:
            with use_language(MULTILINGUAL):
                content = encode_scene(compute(settings), budget, _list_named_positions(name))
        except InputError as error:
            raise _SceneError from error
        self.computed_count += 1
        return self._directory.write_scene(scene_id, content)


class _SceneError(Exception):
    """A view refused its settings or the model, as opposed to a failure to write."""


def _compute_scene(view: View[Any], resources: Resources, settings: Settings) -> Messages:
    stream = view.stream_scene(view.parse_settings(settings), resources)
    return [message for message in stream if message is not None]


def _list_named_positions(name: str) -> set[int]:
    """Return the positions at which the presets and quizzes of the view `name` open."""
    presets = VIEWS[name].presets.values() if name in VIEWS else ()
    positions = {quiz.position for quiz in (*MISSTATEMENTS, *GUIDED_PATH) if quiz.view == name}
    return positions | {preset.get("position", 0) for preset in presets}


def _compute_source_digest() -> str:
    """Return a hash of the code, texts, examples and bundled checkpoints."""
    paths = [
        *Path(__file__).parents[1].rglob("*.py"),
        *ASSETS.rglob("*.toml"),
        *ASSETS.rglob("*.png"),
        *CHECKPOINTS.rglob("*.json"),
        *CHECKPOINTS.rglob("*.safetensors"),
    ]
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _probe_model(models: ModelRegistry) -> list[str]:
    """Return some values of one prediction, which identify the weights of any kind of model."""
    model = next(iter(models.point_models.values()), None) or models.get_model(models.default_model)
    x0_hat = model.predict_x0(prior_noise(model, 1, 0), model.schedule.T // 2, clip=False)
    return [f"{value:.4f}" for value in x0_hat.flatten()[:16].tolist()]


def _report_result(directory: SiteDirectory, writer: _SceneWriter) -> None:
    """Print the site's size. Raise InputError if it exceeds the limit."""
    size, limit = directory.total_bytes / 1e6, output_directory.MAX_SITE_BYTES / 1e6
    summary = format_text(
        "site.summary",
        computed=writer.computed_count,
        reused=writer.reused_count,
        size=size,
        largest=max(directory.file_sizes.values()) / 1e6,
        directory=shlex.quote(str(directory.path)),
    )
    print(summary)
    if size > limit:
        raise InputError("site_too_large", size=size, limit=limit)
