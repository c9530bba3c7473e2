"""The models that the operator offers. Clients select one by name, never by path."""

import logging
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

import torch
from torch import Tensor

from explorer.core.model import Model, validate_model
from explorer.errors import InputError, validate_choice
from explorer.models.adapter import ImageModelAdapter
from explorer.models.image_model import ImageModel
from explorer.models.inference.devices import describe_device
from explorer.models.loaders.loading import BUNDLED_MODELS, HUB_MODELS, ModelFactory, read_model
from explorer.models.loaders.python_file import is_python_file_reference, load_model_from_file
from explorer.server.jobs import RetryLaterError, raise_if_cancelled
from explorer.texts import format_text
from explorer.views.common_settings import AUTOMATIC
from explorer.views.point_data import EXACT
from explorer.views.view import Resources, format_loading_code

Source = Model | str | os.PathLike[str]  # A model, or what `load_model` takes.
Sources = Sequence[str] | Mapping[str, Source]  # The keys are their names.
ABSOLUTE_PATH = re.compile(r"""(?:^|[\s'"(])(?:/\w|[A-Za-z]:\\|\\\\)""")

logger = logging.getLogger(__name__)


class ModelRegistry:
    """Loads each model once.

    Only `get_model` uses the device, and only the job worker may call it, because concurrent
    threads on MPS can abort the process.
    """

    def __init__(self, device: torch.device, extra_models: Sources) -> None:
        self._device = device
        self.names = [*BUNDLED_MODELS, *HUB_MODELS]
        self.default_model = AUTOMATIC  # Or the first model that the operator named.
        self.point_models: dict[str, Model] = {}
        self._model_code: dict[str, str] = {}
        self._models: dict[str, ImageModel] = {}
        self._factories: dict[str, ModelFactory] = {}  # Read, but not yet on the device.
        self._downloads: dict[str, Future[ModelFactory]] = {}
        self._download_progress: dict[str, tuple[int, int]] = {}  # Received, total bytes.
        if isinstance(extra_models, Mapping):
            for name, source in extra_models.items():
                self.register_source(source, name)
        else:
            for source in dict.fromkeys(extra_models):
                self.register_source(source)

    @property
    def device_label(self) -> str:
        """The devices that the models run on: the selected one, unless it failed validation."""
        devices = [model.device for model in list(self._models.values())] or [self._device]
        return ", ".join(map(describe_device, dict.fromkeys(devices)))

    def get_model(self, name: str) -> ImageModel:
        """Return the image model `name`. Raise RetryLaterError while it downloads."""
        if name in self.point_models:
            raise InputError("model_of_points", name=name)
        if validate_choice("model", name, self.names) not in self._models:
            if name not in self._factories:
                self._factories[name] = (
                    read_model(name) if name in BUNDLED_MODELS else self._poll_download(name)
                )
            model = self._factories[name](self._device)
            model.network.register_forward_pre_hook(raise_if_cancelled)
            self._models[name] = model
        return self._models[name]

    def get_point_model(self, name: str) -> Model:
        """Return the model of 2-D points `name`."""
        if name in self.names:
            raise InputError("model_of_images", name=name)
        return self.point_models[validate_choice("denoiser", name, [EXACT, *self.point_models])]

    def get_model_code(self, name: str) -> str:
        """Return the Python expression that loads the model `name`."""
        return self._model_code.get(name) or format_loading_code(name)

    def create_resources(self, get_image: Callable[[str], Tensor]) -> Resources:
        """Return the Resources through which a view accesses these models."""
        return Resources(get_image, self.get_model, self.get_point_model, self.get_model_code)

    def register_source(self, source: Source, name: str | None = None) -> str:
        """Register `source` and return its name. It is read now, so that a bad --model fails."""
        if isinstance(source, str) and name is None and source in (*BUNDLED_MODELS, *HUB_MODELS):
            name, self._factories[source] = source, read_model(source)
        elif not isinstance(source, str | os.PathLike):
            code = _find_variable_name(validate_model(source), name)
            name = self._add_model(source, self._make_unique_name(name or code), code)
        elif is_python_file_reference(source):
            path, _, variable = str(source).rpartition(":")
            model, code = load_model_from_file(str(source)), f"{_get_public_path(path)}:{variable}"
            name = self._add_model(
                model, self._make_unique_name(name or variable), format_loading_code(code)
            )
        else:
            directory = Path(source).resolve()
            name, factory = self._make_unique_name(name or directory.name), read_model(source)
            is_on_disk = source not in (*BUNDLED_MODELS, *HUB_MODELS) and directory.is_dir()
            self._factories[name] = factory
            self._model_code[name] = format_loading_code(
                f"./{_get_public_path(source)}" if is_on_disk else str(source)  # ./ is no hub id.
            )
            self.names.append(name)
        if self.default_model == AUTOMATIC and name in self.names:
            self.default_model = name
        return name

    def _add_model(self, model: Model, name: str, code: str) -> str:
        shape = tuple(model.sample_shape)
        if shape == (2,):
            self.point_models[name] = model
        elif model.data_space.holds_images:
            self._factories[name] = lambda _: (
                model if isinstance(model, ImageModel) else ImageModelAdapter(model)
            )
            self.names.append(name)
        else:
            raise InputError("no_view_for_shape", name=name, shape=shape)
        self._model_code[name] = code
        return name

    def _make_unique_name(self, stem: str) -> str:
        name, suffix = str(stem), 1
        while name in (*self.names, *self.point_models, AUTOMATIC, EXACT):
            suffix += 1
            name = f"{stem}-{suffix}"
        return name

    def _poll_download(self, name: str) -> ModelFactory:
        if name not in self._downloads:
            self._downloads[name] = Future()
            self._download_progress[name] = (0, 0)
            threading.Thread(target=self._download_model, args=[name], daemon=True).start()
        if not self._downloads[name].done():
            done, total = self._download_progress[name]
            key = "page.downloading" if done < total else "page.loading"
            raise RetryLaterError(format_text(key, model=name, done=done / 1e6, total=total / 1e6))
        return self._downloads.pop(name).result()  # After a failure, the next request retries.

    def _download_model(self, name: str) -> None:
        def report_progress(done: int, total: int) -> None:
            self._download_progress[name] = (done, total)

        try:
            self._downloads[name].set_result(read_model(name, progress=report_progress))
        except Exception as error:
            if isinstance(error, InputError) and ABSOLUTE_PATH.search(str(error)):
                logger.error("%s", error)  # Clients must not see the cache's path.
                error = InputError("unexpected")
            self._downloads[name].set_exception(error)


def _get_public_path(path: str | os.PathLike[str]) -> str:
    """Return `path` as clients may see it: complete if relative, and otherwise its last component.

    An absolute path, or one through "..", can name the operator's account and directories.
    """
    parsed_path = Path(path)
    is_private = parsed_path.anchor or ".." in parsed_path.parts
    return Path(os.path.abspath(parsed_path)).name if is_private else parsed_path.as_posix()


def _find_variable_name(model: Model, name: str | None) -> str:
    """Return the variable of `__main__` that holds `model`, or else `name` as an identifier."""
    variables = list(vars(sys.modules["__main__"]).items())
    matches = [key for key, value in variables if value is model and not key.startswith("_")]
    if matches and name not in matches:
        return matches[0]
    return re.sub(r"\W|^(?=\d)", "_", str(name or "my_model"))
