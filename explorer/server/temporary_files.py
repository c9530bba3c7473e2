"""The private directory for the HTTP API's uploads and results, and its removal."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from explorer.errors import InputError

TEMP_VARIABLE = "GRADIO_TEMP_DIR"
USERS_TEMP_DIR = os.environ.get(TEMP_VARIABLE)  # Read before an App overwrites it.
DIRECTORY_PREFIX, LOCK_NAME, FILES_NAME = "ddpm-explorer-", "server.lock", "gradio-api-files"


@contextlib.contextmanager
def use_private_directory() -> Iterator[Path]:
    """Point GRADIO_TEMP_DIR at a new directory, and remove that directory on exit.

    The directory stays locked while in use. The OS releases the lock of a killed process.
    """
    with contextlib.ExitStack() as stack:
        try:
            parent = Path(USERS_TEMP_DIR or tempfile.gettempdir())
            parent.mkdir(parents=True, exist_ok=True)
            remove_stale_directories(parent)
            temporary = tempfile.TemporaryDirectory(prefix=DIRECTORY_PREFIX, dir=parent)
            directory = Path(stack.enter_context(temporary))
            stack.enter_context(_create_lock(directory))
            # Created only under the lock, so a server that is starting never appears stale.
            (files_directory := directory / FILES_NAME).mkdir()
        except OSError as error:
            raise InputError("temp_full") from error
        previous_value = os.environ.get(TEMP_VARIABLE, "")
        os.environ[TEMP_VARIABLE] = str(files_directory)
        try:
            yield files_directory
        finally:
            if os.environ.get(TEMP_VARIABLE) == str(files_directory):  # Else a later App set it.
                os.environ[TEMP_VARIABLE] = previous_value


def remove_stale_directories(parent: Path) -> None:
    """Remove the directories in `parent` that killed servers left."""
    for files_directory in parent.glob(f"{DIRECTORY_PREFIX}*/{FILES_NAME}"):
        with contextlib.suppress(OSError):  # filelock.Timeout is one: that server is running.
            with _create_lock(files_directory.parent):
                pass  # Windows cannot delete a locked file.
            shutil.rmtree(files_directory.parent)


def _create_lock(directory: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(directory / LOCK_NAME, timeout=0, thread_local=False)
