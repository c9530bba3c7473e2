"""Our checkpoint format: a directory with config.json and model.safetensors."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from explorer.core.schedule import Schedule, schedule
from explorer.errors import InputError
from explorer.models.inference.devices import is_out_of_memory
from explorer.models.networks.denoisers import Denoiser, PhotoDenoiser, WholeImageDenoiser
from explorer.models.networks.latent import LatentDenoiser
from explorer.models.networks.palette import PaletteDenoiser
from explorer.models.networks.patch_unet import PatchDenoiser

FORMAT = "ddpm-explorer"
VERSION = 2
CONFIG, WEIGHTS = "config.json", "model.safetensors"
PARTIAL_SUFFIX = ".partial"
DENOISERS: dict[str, Any] = {
    denoiser.kind: denoiser
    for denoiser in (
        WholeImageDenoiser,
        PhotoDenoiser,
        PaletteDenoiser,
        PatchDenoiser,
        LatentDenoiser,
    )
}

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    """A trained denoiser, and the schedule that it was trained under."""

    denoiser: Denoiser
    schedule_name: str
    T: int
    training: dict[str, Any]  # A record for readers; loading does not depend on it.

    @property
    def schedule(self) -> Schedule:
        return schedule(self.schedule_name, self.T)


@contextmanager
def prepare_output_directory(directory: Path) -> Iterator[None]:
    """Creates `directory`, and converts an OSError in the block into an InputError."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError("disk_full", folder=directory) from error
        raise InputError("cannot_write", folder=directory, cause=error.strerror or error) from error


def replace_files(directory: Path, files: dict[str, bytes]) -> None:
    """Writes all files under temporary names, then renames them in order, each atomically."""
    partials = {name: directory / (name + PARTIAL_SUFFIX) for name in files}
    try:
        for name, content in files.items():
            with partials[name].open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for name, partial in partials.items():
            partial.replace(directory / name)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def _serialize_files(config: dict[str, Any], module: nn.Module) -> dict[str, bytes]:
    """The weights, in float16, and the config. The config is last, to mark completion."""
    state = {name: value.cpu().contiguous() for name, value in module.state_dict().items()}
    weights = {name: v.half() if v.is_floating_point() else v for name, v in state.items()}
    return {
        WEIGHTS: safetensors.torch.save(weights),
        CONFIG: json.dumps(config, indent=2).encode() + b"\n",
    }


def write_directory(directory: Path, config: dict[str, Any], module: nn.Module) -> None:
    """Saves a config and a module's weights."""
    with prepare_output_directory(directory):
        replace_files(directory, _serialize_files(config, module))


@contextmanager
def read_directory(directory: Path, kind: str, version: int) -> Iterator[tuple[Any, Weights]]:
    """Reads the config and the weights. An error in the block becomes an InputError."""
    try:
        config = json.loads((directory / CONFIG).read_bytes())
        if config.get("format") != kind:
            raise InputError("foreign_checkpoint", folder=directory, kind=kind)
        if config["version"] > version:
            raise InputError("newer_checkpoint", folder=directory, version=config["version"])
        yield config, safetensors.torch.load((directory / WEIGHTS).read_bytes())
    except InputError:
        raise
    except (
        OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError,
        safetensors.SafetensorError,
    ) as error:  # fmt: skip
        if is_out_of_memory(error):
            raise
        raise InputError("damaged_checkpoint", folder=directory, cause=error) from error


def serialize_checkpoint(checkpoint: Checkpoint) -> dict[str, bytes]:
    """The content of each file of a checkpoint's directory, by name."""
    config = {
        "format": FORMAT,
        "version": VERSION,
        "denoiser": checkpoint.denoiser.kind,
        "architecture": asdict(checkpoint.denoiser.architecture),
        "schedule": {"name": checkpoint.schedule_name, "T": checkpoint.T},
        "training": checkpoint.training,
    }
    return _serialize_files(config, checkpoint.denoiser)


def save_checkpoint(directory: Path, checkpoint: Checkpoint) -> None:
    with prepare_output_directory(directory):
        replace_files(directory, serialize_checkpoint(checkpoint))


def read_checkpoint(directory: Path) -> Checkpoint:
    """Reads a checkpoint of any released version, onto the CPU."""
    with read_directory(directory, FORMAT, VERSION) as (config, weights):
        if config["version"] == 1:
            config = _migrate_from_version_1(config)
        if config["denoiser"] not in DENOISERS:
            raise InputError("unknown_denoiser", folder=directory, kind=config["denoiser"])
        denoiser_class = DENOISERS[config["denoiser"]]
        fields = {name: _convert_to_tuples(value) for name, value in config["architecture"].items()}
        with torch.random.fork_rng([]):  # Loading does not advance the caller's generator.
            denoiser = denoiser_class(denoiser_class.architecture_class(**fields))
        denoiser.load_state_dict(weights)
        stored = config["schedule"]
        return Checkpoint(denoiser, stored["name"], stored["T"], config["training"])


def _migrate_from_version_1(config: dict[str, Any]) -> dict[str, Any]:
    """Adds the kind of denoiser. Version 1 has two, and only one of them has a fixed size."""
    kind = "unet-v" if config["architecture"].get("size") else "unet-wiener-residual"
    return config | {"version": 2, "denoiser": kind}


def _convert_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_to_tuples, value)) if isinstance(value, list) else value
