"""The site's directory: ownership, atomic writes, resumption and size limits."""

import contextlib
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock

from explorer.errors import InputError
from explorer.models.loaders.checkpoint import prepare_output_directory

MARKER_FILE, LOCK_FILE = ".ddpm-explorer-site", ".lock"
GENERATED_DIRECTORY = "explorer"  # The export deletes stale files only below it.
SCENE_DIRECTORY = f"{GENERATED_DIRECTORY}/scenes"
MAX_SITE_BYTES, MAX_FILE_BYTES = 300_000_000, 25_000_000


class SiteDirectory:
    """Writes files, and records those that belong to the current export."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file_sizes: dict[str, int] = {}  # By path relative to `path`.

    def write_file(self, name: str, content: bytes) -> None:
        """Replace the file `name` atomically."""
        target = self.path / name
        with prepare_output_directory(target.parent):
            temporary = target.with_name(f".{target.name}.partial")
            temporary.write_bytes(content)
            temporary.replace(target)
        self.file_sizes[name] = len(content)

    def write_files(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            self.write_file(name, content)

    def write_scene(self, scene_id: str, content: bytes) -> list[str]:
        """Write a scene in parts of at most MAX_FILE_BYTES, then their index. Return the parts."""
        parts = {
            f"{SCENE_DIRECTORY}/{scene_id}.{index}.bin": content[
                index * MAX_FILE_BYTES : (index + 1) * MAX_FILE_BYTES
            ]
            for index in range(math.ceil(len(content) / MAX_FILE_BYTES))
        }
        sizes = {name: len(part) for name, part in parts.items()}
        self.write_files(parts | {_get_index_name(scene_id): json.dumps(sizes).encode()})
        return list(parts)

    def find_scene(self, scene_id: str) -> list[str] | None:
        """Return the parts of a scene that an earlier export wrote completely, or None."""
        index_name = _get_index_name(scene_id)
        try:
            expected = json.loads((self.path / index_name).read_bytes())
            sizes = {name: (self.path / name).stat().st_size for name in (*expected, index_name)}
        except OSError, ValueError:
            return None
        if any(sizes[name] != size for name, size in expected.items()):
            return None
        self.file_sizes |= sizes
        return list(expected)

    def delete_stale_files(self) -> None:
        """Delete the generated files that the current export does not use."""
        for directory, _, names in (self.path / GENERATED_DIRECTORY).walk():
            for path in (directory / name for name in names):
                if path.relative_to(self.path).as_posix() not in self.file_sizes:
                    path.unlink()

    @property
    def total_bytes(self) -> int:
        return sum(self.file_sizes.values())


def _get_index_name(scene_id: str) -> str:
    return f"{SCENE_DIRECTORY}/{scene_id}.json"


def check_ownership(path: Path) -> None:
    """Raise InputError unless `path` is absent, an empty directory, or an earlier export."""
    if not path.exists() or (path / MARKER_FILE).is_file():
        return
    with prepare_output_directory(path):
        if any(path.iterdir()):
            raise InputError("site_directory_taken", directory=path)


@contextlib.contextmanager
def open_site_directory(path: Path) -> Iterator[SiteDirectory]:
    """Mark `path` as an export, and hold its lock inside the block."""
    check_ownership(path)
    with contextlib.ExitStack() as stack:
        with prepare_output_directory(path):
            (path / MARKER_FILE).touch()
            try:
                stack.enter_context(filelock.FileLock(path / LOCK_FILE, timeout=0))
            except filelock.Timeout as error:
                raise InputError("site_directory_in_use", directory=path) from error
        yield SiteDirectory(path)
