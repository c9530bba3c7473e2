"""An exclusive lock on an output directory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from explorer.errors import InputError
from explorer.models.loaders.checkpoint import prepare_output_directory

LOCK_FILE = ".lock"


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold the lock inside the block. The operating system releases it if the process is killed."""
    with contextlib.ExitStack() as stack:
        with prepare_output_directory(directory):
            try:
                stack.enter_context(filelock.FileLock(directory / LOCK_FILE, timeout=0))
            except filelock.Timeout as error:
                raise InputError("folder_in_use", folder=directory) from error
        yield
