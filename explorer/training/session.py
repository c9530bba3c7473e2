"""One training run in one output directory: set-up, saving, and resuming."""

import contextlib
import copy
import io
import pickle
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from explorer.core.schedule import schedule
from explorer.errors import InputError, validate_choice, validate_integer, validate_number
from explorer.images import png_bytes
from explorer.models.conditional import create_network_model
from explorer.models.inference.devices import (
    get_memory_format,
    is_out_of_memory,
    select_device,
    select_dtype,
)
from explorer.models.loaders import checkpoint as files
from explorer.models.networks.denoisers import Denoiser
from explorer.models.networks.latent import LatentDenoiser
from explorer.training import avatars, preview
from explorer.training.data import (
    Dataset,
    generate_face_dataset,
    is_synthetic_source,
    load_dataset,
    read_native_size,
)
from explorer.training.objective import LOSSES
from explorer.training.output_directory import (
    PREVIEW_FILE,
    RESUME_FILE,
    RUN_FILES,
    SAVED_FILES,
    check_checkpoint_matches,
    check_files_absent,
)
from explorer.training.recipes import (
    CROP_MARGIN_FRACTION,
    RECIPES,
    create_loss,
    select_network,
    validate_network,
)
from explorer.training.trainer import OPTIMIZERS, Budget, Progress, Trainer

RESUME_VERSION = 2
# The values of the fields that a resume file of version 1 may lack.
VERSION_1_FIELDS = {"labels": False, "optimizer": "soap", "augment": True}
SCHEDULE, T = "linear", 1000
MAX_SIZE = 128


@dataclass(frozen=True)
class TrainingConfig:
    """What a resumed run must share with the run that it continues. None selects the default."""

    data: str
    size: int | None = None
    loss: str | None = None
    seed: int = 0
    labels: bool | Path = False  # True for the class directories, or the path of a CSV file.
    network: str | None = None
    optimizer: str | None = None
    augment: bool = True

    def validate_fields(self) -> None:
        if self.size is not None:
            validate_integer("size", self.size, 8, MAX_SIZE)
        if self.labels and self.size is None:
            raise InputError("labels_need_size")
        validate_integer("seed", self.seed, 0, 2**32 - 1)
        for name, choices in (("loss", LOSSES), ("network", RECIPES), ("optimizer", OPTIMIZERS)):
            if (value := getattr(self, name)) is not None:
                validate_choice(name, value, choices)


class TrainingSession:
    """Trains into `directory`, from its resume file if any. The caller holds `lock_directory`."""

    def __init__(
        self,
        directory: Path,
        config: TrainingConfig,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        device: str | None = None,
        start_from: Path | None = None,
        compile_network: bool = False,
    ) -> None:
        # Everything is validated before the data, which may take minutes to read or to render.
        self.output_directory, self.config = directory, config
        resume_state = self._read_resume_file()
        config.validate_fields()
        self.device = select_device(device)
        if batch_size is not None:
            batch_size = validate_integer("batch size", batch_size, 1, 4096)
        if learning_rate is not None:
            learning_rate = validate_number("learning rate", learning_rate, 1e-8, 1)
        start = files.read_checkpoint(start_from).denoiser if start_from else None
        run_files = [directory / name for name in RUN_FILES]
        is_synthetic = is_synthetic_source(config.data, run_files)
        stored_config = resume_state and VERSION_1_FIELDS | resume_state["recipe"]
        self.network = self._select_network(is_synthetic, start, start_from, stored_config)
        recipe = RECIPES[self.network]
        self.loss_kind = config.loss or recipe.losses[0]
        optimizer = config.optimizer or (stored_config or asdict(recipe.optimization))["optimizer"]

        self.dataset = generate_face_dataset() if is_synthetic else self._load_dataset(run_files)
        if start is not None:
            self.dataset = _align_dataset(self.dataset, start, start_from)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(config.seed)
            denoiser = (start or recipe.create_denoiser(self.dataset)).to(self.device)
        for layer in denoiser.children():
            layer.to(memory_format=get_memory_format(self.device))

        # The palette network states its own noise levels, and keeps the bundled model's schedule.
        self.schedule_name = "flow" if self.loss_kind == "flow" and not is_synthetic else SCHEDULE
        self.schedule = schedule(self.schedule_name, T)
        cuda_batch_size = recipe.cuda_batch_size if self.device.type == "cuda" else None
        self.batch_size = batch_size or cuda_batch_size or recipe.batch_size
        loss_options = (self.loss_kind, self.batch_size, config.seed, select_dtype(self.device))
        self.loss = create_loss(
            self.network, denoiser, self.dataset, self.schedule, *loss_options, config.augment
        )
        optimization = replace(recipe.optimization, optimizer=optimizer)
        self.trainer = Trainer(
            denoiser, self.loss, learning_rate or recipe.learning_rate, optimization
        )
        if resume_state and stored_config:
            if {"network": self.network} | stored_config != self._get_identity():
                raise InputError("other_recipe", folder=directory, recipe=resume_state["recipe"])
            with self._report_damaged_resume_file():
                self.trainer.load_state_dict(resume_state)
            check_checkpoint_matches(directory, self.trainer, self.dataset.checksum)
        if compile_network:
            # The autoencoder's loss calls the encoder and the decoder, not `forward`.
            parts = denoiser.autoencoder.children() if isinstance(denoiser, LatentDenoiser) else ()
            for module in (denoiser, *parts):
                module.compile()

    def run_training(self, budget: Budget, save_every_seconds: float = 60) -> Iterator[Progress]:
        """Train, and save at the start, at intervals and at the end."""
        self.save_state()  # An unwritable directory should fail now, not after the training.
        last_save_time = time.monotonic()
        for progress in self.trainer.run_steps(budget):
            if progress.fraction == 1 or time.monotonic() - last_save_time > save_every_seconds:
                self.save_state()
                last_save_time = time.monotonic()
            yield progress

    def save_state(self) -> None:
        """Write the resume file and the checkpoint, both or neither, and then the preview."""
        identity, directory = self._get_identity(), self.output_directory
        state = {"version": RESUME_VERSION, "recipe": identity, **self.trainer.state_dict()}
        torch.save(state, buffer := io.BytesIO())
        average = copy.deepcopy(self.trainer.average)
        assert isinstance(average, Denoiser)
        record = identity | {
            "images": len(self.dataset.images),
            "batch_size": self.batch_size,
            "learning_rate": self.trainer.learning_rate,
            "steps": self.trainer.step,
            "seconds": round(self.trainer.seconds),
        }
        checkpoint_files = files.serialize_checkpoint(
            files.Checkpoint(average, self.schedule_name, T, record)
        )
        with files.prepare_output_directory(directory):
            files.replace_files(directory, {RESUME_FILE: buffer.getvalue(), **checkpoint_files})
            preview_bytes = png_bytes(self._render_preview(average))
            with contextlib.suppress(PermissionError):  # On Windows, a viewer may hold the old one.
                files.replace_files(directory, {PREVIEW_FILE: preview_bytes})

    def _get_identity(self) -> dict[str, object]:
        """Return the config with its defaults resolved, and a checksum of the data set."""
        return asdict(self.config) | {
            # Only the directory's name: a shared checkpoint should not hold private paths.
            "data": Path(self.config.data).resolve().name,
            "labels": bool(self.config.labels),
            "loss": self.loss_kind,
            "network": self.network,
            "optimizer": self.trainer.optimization.optimizer,
            "checksum": self.dataset.checksum,
        }

    def _select_network(
        self,
        is_synthetic: bool,
        start: Denoiser | None,
        start_from: Path | None,
        stored_config: dict[str, Any] | None,
    ) -> str:
        """Return the key of RECIPES, after validating it against the data and the options."""
        config = self.config
        if is_synthetic and config.size not in (None, avatars.IMAGE_SIZE):
            raise InputError("faces_size", expected=avatars.IMAGE_SIZE, size=config.size)
        size = avatars.IMAGE_SIZE if is_synthetic else config.size or read_native_size(config.data)
        if start is not None and start.architecture.size != size:
            raise InputError("start_mismatch", folder=start_from)
        stored_network = (stored_config or {}).get("network")
        if stored_network and stored_config and stored_config["size"] != config.size:
            raise InputError("other_recipe", folder=self.output_directory, recipe=stored_config)
        network = (
            config.network
            or stored_network
            or select_network(size, is_synthetic, config.loss, start, stored_config is not None)
        )
        validate_network(network, size, is_synthetic, is_synthetic or bool(config.labels))
        recipe = RECIPES[network]
        if config.loss not in (None, *recipe.losses):
            choices = ", ".join(recipe.losses)
            raise InputError("network_loss", network=network, choices=choices, loss=config.loss)
        if start is not None and type(start) is not recipe.denoiser_class:
            raise InputError("start_network", folder=start_from, kind=start.kind, network=network)
        if network == "latent" and start is None:
            raise InputError("latent_needs_autoencoder")
        return network

    def _load_dataset(self, run_files: list[Path]) -> Dataset:
        config = self.config
        is_cropped = self.network == "patch-unet" and config.augment
        margin = round((config.size or 0) * CROP_MARGIN_FRACTION) if is_cropped else 0
        return load_dataset(config.data, config.size, run_files, config.labels, margin)

    def _read_resume_file(self) -> dict[str, Any] | None:
        """Return the stored state. Without one, raise if a new run would overwrite a file."""
        directory = self.output_directory
        if not (directory / RESUME_FILE).exists():
            if (directory / files.CONFIG).exists() and (directory / files.WEIGHTS).exists():
                raise InputError("folder_taken", folder=directory)
            check_files_absent(directory, SAVED_FILES)
            return None
        with self._report_damaged_resume_file():
            state: dict[str, Any] = torch.load(directory / RESUME_FILE, "cpu", weights_only=True)
            if state["version"] > RESUME_VERSION:
                raise InputError("newer_checkpoint", folder=directory, version=state["version"])
            return state | {"recipe": {**state["recipe"]}}

    @contextlib.contextmanager
    def _report_damaged_resume_file(self) -> Iterator[None]:
        try:
            yield
        except (
            OSError, RuntimeError, EOFError, LookupError, TypeError, pickle.UnpicklingError,
        ) as error:  # fmt: skip
            if is_out_of_memory(error):
                raise
            directory = self.output_directory
            raise InputError("damaged_checkpoint", folder=directory, cause=error) from error

    def _render_preview(self, denoiser: Denoiser) -> torch.Tensor:
        if self.network == "autoencoder":
            assert isinstance(denoiser, LatentDenoiser)
            return preview.render_reconstructions(denoiser, self.dataset)
        model = create_network_model(denoiser, self.schedule, self.device)
        if self.dataset.size is None:
            return preview.render_denoised_photo(model, self.dataset)
        is_short = self.network in ("patch-unet", "latent") and self.device.type == "cpu"
        counts = preview.SHORT_PREVIEW if is_short else preview.FULL_PREVIEW
        return preview.render_samples(model, self.dataset, *counts)


def _align_dataset(dataset: Dataset, start: Denoiser, start_from: Path | None) -> Dataset:
    """Return `dataset` with the label order of `start`. Raise unless channels and labels match."""
    table = start.architecture.words
    actual, expected = (
        {group: set(labels) for group, labels in each} for each in (dataset.label_table, table)
    )
    if actual != expected or start.architecture.image_channels != len(dataset.images[0]):
        raise InputError("start_mismatch", folder=start_from)
    return replace(dataset, label_table=table)
