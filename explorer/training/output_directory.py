"""The files of a training run, and the checks that prevent overwriting any other file."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import safetensors.torch
import torch

from explorer.errors import InputError
from explorer.models.loaders.checkpoint import CONFIG, FORMAT, PARTIAL_SUFFIX, WEIGHTS
from explorer.training.lock import LOCK_FILE
from explorer.training.trainer import Trainer

RESUME_FILE, PREVIEW_FILE = "resume.pt", "preview.png"
SAVED_FILES = (RESUME_FILE, WEIGHTS, CONFIG, PREVIEW_FILE)
# A killed process leaves the temporary files of an unfinished save.
RUN_FILES = (LOCK_FILE, *SAVED_FILES, *(name + PARTIAL_SUFFIX for name in SAVED_FILES))


def is_run_file(path: Path) -> bool:
    """Whether `path` was written by a training run, judged by its name and its siblings."""
    return path.name in RUN_FILES and any(
        os.path.exists(path.with_name(name)) for name in (RESUME_FILE, WEIGHTS)
    )


def check_files_absent(directory: Path, names: Iterable[str]) -> None:
    """Raises if `directory` has a file with one of these names."""
    for name in names:
        if os.path.lexists(directory / name):
            raise InputError("output_file_exists", path=directory / name)


def check_checkpoint_matches(directory: Path, trainer: Trainer, checksum: int) -> None:
    """Raises unless the checkpoint in `directory`, if any, belongs to the resumed `trainer`.

    After a kill during a save, the checkpoint may be absent or older than the resume file.
    """
    is_current = False
    try:
        if (path := directory / CONFIG).exists():
            config = json.loads(path.read_bytes())
            if (config["format"], config["training"]["checksum"]) != (FORMAT, checksum):
                raise ValueError("the config describes another run")
            is_current = config["training"]["steps"] == trainer.step
        if (path := directory / WEIGHTS).exists():
            stored, expected = safetensors.torch.load_file(path), trainer.average.state_dict()
            if stored.keys() != expected.keys() or any(
                value.shape != expected[name].shape
                or (is_current and not torch.equal(value, expected[name].cpu().to(value.dtype)))
                for name, value in stored.items()
            ):
                raise ValueError("the weights differ from the resume file's")
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        raise InputError("output_file_exists", path=path) from error
