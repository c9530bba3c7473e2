"""Training images: a directory, Fashion-MNIST, or generated faces."""

import gzip
import os
import zlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from explorer.errors import InputError
from explorer.images import fit_pixels, normalize_pixels, quantize_pixels, read_pixels
from explorer.models.prompts import LabelTable, encode_prompt
from explorer.texts import format_text
from explorer.training import avatars
from explorer.training.labels import (
    LABEL_GROUP,
    build_label_table,
    infer_labels,
    normalize_path,
    read_labels_file,
)
from explorer.training.output_directory import is_run_file

FASHION, FACES = "fashion-mnist", "faces"
FASHION_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist.
IDX_TRAINING_FILE = "train-images-idx3-ubyte.gz"
MAX_IMAGE_SIZE = 512
SMALL_PATCH, LARGE_PATCH = 48, 96
MAX_DOWNSCALE = 4
PROGRESS_DELAY_SECONDS = 1
SYSTEM_DIRECTORIES = {  # Thumbnails, deleted files and snapshots. The names are case-folded.
    *("@eadir", "#recycle", "#snapshot"),  # Synology.
    *("@__thumb", "@recycle", "@recently-snapshot"),  # QNAP.
    *("$recycle.bin", "recycler", "system volume information"),  # Windows.
    *("__macosx", "network trash folder", "lost+found"),
}


@dataclass(frozen=True)
class Dataset:
    """Training images in memory, and the files that were left out, each with its reason."""

    images: Sequence[Tensor]  # Each (C, H, W) uint8. Square ones may have a margin for cropping.
    size: int | None  # The model's image size, or None for photos to cut patches from.
    skipped: dict[Path, InputError]
    label_table: LabelTable = ()
    prompts: Sequence[tuple[str, ...]] = ()  # Each image's labels, if there is a table.
    splits: Sequence[Path] = ()  # Directories such as train/ and test/, all of which are included.

    @property
    def is_synthetic(self) -> bool:
        """Whether this is the generated data set of cartoon faces."""
        return self.label_table == avatars.LABELS

    @cached_property
    def checksum(self) -> int:
        """A checksum of all pixels and labels, which distinguishes data sets of one name."""
        pixels = sum(zlib.crc32(image.numpy().tobytes()) for image in self.images)
        return (pixels + (zlib.crc32(ascii(self.prompts).encode()) if self.prompts else 0)) % 2**32


def read_idx(path: Path) -> Tensor:
    """Reads a gzipped IDX file of bytes: Fashion-MNIST's images or labels."""
    try:
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return torch.tensor(
            np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
        )
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise InputError("no_fashion", path=path) from error


def _find_idx_archive(source: str) -> Path | None:
    archive = (FASHION_DIRECTORY if source == FASHION else Path(source)) / IDX_TRAINING_FILE
    return archive if source == FASHION or archive.exists() else None


def read_native_size(source: str) -> int | None:
    """Return the size of the images in the IDX file of `source`, or None if it has no such file."""
    archive = _find_idx_archive(source)
    return read_idx(archive).shape[-1] if archive else None


def is_synthetic_source(source: str, excluded: Sequence[Path]) -> bool:
    """Whether `source` is "faces", and no directory of that name holds files of the user's."""
    return source == FACES and not _find_files(Path(source), excluded)[0]


def generate_face_dataset() -> Dataset:
    """Renders the training faces, with a progress bar."""
    faces = avatars.generate_faces(avatars.TRAINING_COUNT, 0, avatars.TRAINING)
    progress_bar = tqdm(
        faces, format_text("command.drawing"), avatars.TRAINING_COUNT, delay=PROGRESS_DELAY_SECONDS
    )
    images, prompts = zip(*progress_bar, strict=True)
    return Dataset(images, avatars.IMAGE_SIZE, {}, avatars.LABELS, prompts)


def load_dataset(
    source: str,
    size: int | None,
    excluded: Sequence[Path],
    labels: bool | Path = False,
    margin: int = 0,
) -> Dataset:
    """Read "fashion-mnist", a directory with its training file, or a directory of images.

    `labels` is True for the class directories (`infer_labels`), or the path of a CSV file
    (`read_labels_file`). With a `size`, images are resized to `size` + `margin` pixels.
    """
    directory, archive = Path(source), _find_idx_archive(source)
    stored_size = None if size is None else size + margin
    if archive:
        if labels:
            raise InputError("no_labels", path=archive.parent)
        images = list(read_idx(archive)[:, None])
        if stored_size is not None:
            images = [fit_pixels(image, (1, stored_size, stored_size)) for image in images]
        return Dataset(images, size or images[0].shape[-1], {})
    if not directory.is_dir():
        raise InputError("no_folder", path=directory)
    if isinstance(labels, Path):  # Validated before the images, which may take minutes to read.
        rows, excluded = read_labels_file(labels), [*excluded, labels]
    loaded, (paths, skipped) = {}, _find_files(directory, excluded)
    for path in tqdm(paths, format_text("command.reading_images"), delay=PROGRESS_DELAY_SECONDS):
        try:
            loaded[path] = _load_training_image(path, stored_size)
        except InputError as error:
            skipped[path] = error
    if not (images := list(loaded.values())):
        causes = " ".join(f"{path.name}: {error}" for path, error in list(skipped.items())[:3])
        raise InputError("no_images", path=directory, causes=causes)
    if not labels:
        return Dataset(images, size, skipped)
    splits: list[Path] = []
    if isinstance(labels, Path):
        annotations = [rows.get(normalize_path(path), {}) for path in loaded]
        if not any(any(annotation.values()) for annotation in annotations):
            raise InputError("labels_file_unmatched", path=labels, directory=directory)
    else:
        label_by_path, splits = infer_labels(directory, list(loaded))
        annotations = [{LABEL_GROUP: label_by_path.get(path, "")} for path in loaded]
    if not (table := build_label_table(annotations)):
        raise InputError("no_labels", path=directory)
    prompts = [tuple(filter(None, annotation.values())) for annotation in annotations]
    return Dataset(images, size, skipped, table, prompts, splits)


def _find_files(root: Path, excluded: Sequence[Path]) -> tuple[list[Path], dict[Path, InputError]]:
    """The files under `root`, sorted, and what was skipped. Each directory is read once."""
    files, skipped = [], {}
    queue, visited, excluded_paths = deque([root]), set(), set(map(_resolve_path, excluded))
    while queue:
        directory = queue.popleft()
        if _resolve_path(directory) in visited:
            skipped[directory] = InputError("read_already")
            continue
        visited.add(_resolve_path(directory))
        try:
            paths = sorted(
                path for path in directory.iterdir() if _resolve_path(path) not in excluded_paths
            )
        except OSError as error:
            skipped[directory] = InputError("cannot_read", path=directory, cause=error.strerror)
            continue
        for path in paths:
            if path.name.startswith("."):
                skipped[path] = InputError("hidden")
            elif path.name.casefold() in SYSTEM_DIRECTORIES:
                skipped[path] = InputError("system_directory")
            elif is_run_file(path):
                skipped[path] = InputError("training_output")
            elif os.path.isfile(path):
                files.append(path)
            elif not os.path.isdir(path):
                skipped[path] = InputError("no_file", path=_resolve_path(path))
            elif any(
                _resolve_path(descendant).is_relative_to(_resolve_path(path))
                for descendant in (root, directory)
            ):
                skipped[path] = InputError("link_loop")
            elif path.is_symlink():
                queue.append(path)  # Links go last, so that real paths take precedence.
            else:
                queue.appendleft(path)
    return sorted(files), skipped


def _resolve_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises on a link to itself.


def _load_training_image(path: Path, size: int | None) -> Tensor:
    pixels = read_pixels(path, MAX_IMAGE_SIZE)
    if size is not None:
        return fit_pixels(pixels, (3, size, size))
    if min(pixels.shape[1:]) < SMALL_PATCH:
        raise InputError("too_small", side=SMALL_PATCH)
    return pixels


def sample_full_images(dataset: Dataset, count: int, rng: np.random.Generator) -> list[Tensor]:
    """A random batch in [-1, 1] and, if the images have labels, their vectors."""
    selected = rng.integers(len(dataset.images), size=count).tolist()
    batch = [normalize_pixels(torch.stack([dataset.images[i] for i in selected]))]
    if table := dataset.label_table:
        batch.append(torch.stack([encode_prompt(table, dataset.prompts[i]) for i in selected]))
    return batch


def sample_patches(
    images: Sequence[Tensor], count: int, size: int, rng: np.random.Generator
) -> Tensor:
    """Random squares, each rotated and mirrored at random. Small images shrink the whole batch."""
    selected = [images[i] for i in rng.integers(len(images), size=count).tolist()]
    size = min(size, *(min(image.shape[1:]) for image in selected))
    patches = []
    for image in selected:
        top, left = (rng.integers(extent - size + 1) for extent in image.shape[1:])
        patch = image[:, top : top + size, left : left + size].rot90(int(rng.integers(4)), (1, 2))
        patches.append(patch.flip(2) if rng.integers(2) else patch)
    return normalize_pixels(torch.stack(patches))


def sample_downscaled_patches(
    images: Sequence[Tensor], count: int, size: int, rng: np.random.Generator
) -> Tensor:
    """Patches scaled down as uploads are, which leaves finer detail than a JPEG's own pixels."""
    large = quantize_pixels(
        sample_patches(images, count, int(size * rng.uniform(1, MAX_DOWNSCALE)), rng)
    )
    return normalize_pixels(torch.stack([fit_pixels(patch, (3, size, size)) for patch in large]))
