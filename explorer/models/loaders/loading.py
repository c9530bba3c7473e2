"""Finding a model by name."""

import logging
import os
import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import cast

import torch

from explorer.errors import InputError, validate_choice
from explorer.models.conditional import create_network_model
from explorer.models.image_model import ImageModel
from explorer.models.inference.devices import select_device
from explorer.models.loaders.checkpoint import CONFIG, read_checkpoint
from explorer.models.loaders.pipeline_config import is_pipeline, read_pipeline_config
from explorer.models.loaders.python_file import is_python_file_reference, load_model_from_file
from explorer.paths import CHECKPOINTS
from explorer.texts import format_text

NON_IMAGE_CHECKPOINTS = ("heartbeat",)  # `binomial` loads these.
BUNDLED_MODELS = tuple(
    sorted(
        (
            path.parent.name
            for path in CHECKPOINTS.glob(f"*/{CONFIG}")
            if path.parent.name not in NON_IMAGE_CHECKPOINTS
        ),
        key=lambda name: (name != "photo", name),  # The default model comes first.
    )
)
HUB_MODELS = {"cifar10": "google/ddpm-cifar10-32"}
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
PRECISIONS = ("auto", "float32")

ModelFactory = Callable[[torch.device], ImageModel]


def load_model(
    name: str | os.PathLike[str] = "photo",
    device: str | torch.device | None = None,
    precision: str = "auto",
    progress: Callable[[int, int], None] | None = None,
) -> ImageModel:
    """Load a model by name, by hub id, or from a checkpoint's or a pipeline's directory.

    "my_file.py:name" runs that file, and gives its model, on whichever device the file chose.
    `progress` receives the downloaded and the total byte count while weights download.
    """
    selected_device = select_device(device)
    if is_python_file_reference(name):
        return cast(ImageModel, load_model_from_file(str(name)))
    return read_model(name, precision, progress)(selected_device)


def read_model(
    name: str | os.PathLike[str],
    precision: str = "auto",
    progress: Callable[[int, int], None] | None = None,
) -> ModelFactory:
    """Download and read a model, on the CPU alone. The result puts it on a device."""
    bfloat16 = validate_choice("precision", precision, PRECISIONS) == "auto"
    directory = CHECKPOINTS / name if name in BUNDLED_MODELS else Path(name)
    if Path(name, CONFIG).exists() and not directory.samefile(name):
        logging.getLogger("explorer").warning(format_text("command.bundled_name", name=name))
    elif name in HUB_MODELS and Path(name, CONFIG).exists():
        message = format_text("command.hub_name", name=name, repository=HUB_MODELS[str(name)])
        logging.getLogger("explorer").warning(message)
    if repository := _resolve_hub_id(name):
        from explorer.models.loaders.hub import fetch_pipeline

        may_change = repository not in HUB_MODELS.values()
        config = read_pipeline_config(fetch_pipeline(repository, may_change, progress))
    elif not directory.is_dir():
        raise InputError("no_model", name=name, choices=", ".join([*BUNDLED_MODELS, *HUB_MODELS]))
    elif is_pipeline(directory):
        config = read_pipeline_config(directory)
    else:
        checkpoint = read_checkpoint(directory)
        return partial(create_network_model, checkpoint.denoiser, checkpoint.schedule)

    if config.is_latent:
        if find_spec("transformers") is None:
            raise InputError("no_text_extra")
        from explorer.models.loaders import stable_diffusion

        components = stable_diffusion.read_stable_diffusion(config)
        return partial(stable_diffusion.StableDiffusionModel, config, components, bfloat16=bfloat16)

    from explorer.models.loaders.pipeline import (  # diffusers takes seconds.
        PipelineModel,
        read_pipeline,
    )

    return partial(PipelineModel, config, *read_pipeline(config), bfloat16=bfloat16)


def _resolve_hub_id(name: str | os.PathLike[str]) -> str | None:
    if not isinstance(name, str):
        return None
    # "runs/typo", where the directory "runs" exists, is a mistyped path and not a hub id.
    is_id = HUB_ID.fullmatch(name) and not Path(name).parent.is_dir()
    return name if is_id else HUB_MODELS.get(name)
