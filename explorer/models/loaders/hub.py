"""Fetching a pipeline's files from the Hugging Face hub: configs and weights, never code."""

import json
import logging
import os
import ssl
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any

from huggingface_hub import constants, errors, hf_hub_download, model_info
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]
from tqdm import tqdm

from explorer.errors import InputError
from explorer.models.loaders.pipeline_config import (
    COMPONENT_FILE,
    CONFIG_FILES,
    read_pipeline_config,
    read_shard_names,
    select_weights_file,
)
from explorer.texts import format_text

TIMEOUT_SECONDS = 10
MAIN_REF = "refs/main"  # In a repository's cache directory. It holds a commit hash.
CONNECTION_FAILURES = ("offline", "hub_silent")

Progress = Callable[[int, int], None]  # The downloaded and the total byte count.


def fetch_pipeline(repository: str, may_change: bool, progress: Progress | None = None) -> Path:
    """Return the cache directory that holds the repository's configs and weights.

    With a complete copy in the cache, the hub is queried only if `may_change`, and may fail.
    """
    cached = _find_cached_pipeline(repository)
    if cached and not may_change:
        return cached
    try:
        return _download_pipeline(repository, progress)
    except Exception as error:  # The hub lets its HTTP client's own errors through.
        failure = (
            error
            if isinstance(error, InputError)
            else InputError(_classify_download_error(error), name=repository, cause=error)
        )
        if cached:
            if failure.key not in CONNECTION_FAILURES:
                message = format_text("hub.update_failed", name=repository, cause=failure)
                logging.getLogger("explorer").warning(message)
            return cached
        if failure is error:
            raise
        raise failure from error


def _get_cache_directory(repository: str) -> Path:
    return Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")


def _find_cached_pipeline(repository: str) -> Path | None:
    """The snapshot of the main branch if it is complete, or else the newest complete one."""
    directory = _get_cache_directory(repository)
    snapshots = sorted(directory.glob("snapshots/*"), key=os.path.getmtime, reverse=True)
    with suppress(OSError):
        snapshots.insert(0, directory / "snapshots" / (directory / MAIN_REF).read_text())
    return next(filter(_is_complete, snapshots), None)


def _is_complete(snapshot: Path) -> bool:
    try:
        directories = read_pipeline_config(snapshot).list_weight_directories()
        return all(_has_weights(*directory) for directory in directories)
    except OSError, ValueError:
        return False


def _has_weights(directory: Path, is_diffusers: bool) -> bool:
    if (weights := select_weights_file(os.listdir(directory), is_diffusers)) is None:
        return False
    names = read_shard_names(directory / weights.name) if weights.is_index else [weights.name]
    return all((directory / name).is_file() for name in names)


def _download_pipeline(repository: str, progress: Progress | None) -> Path:
    """Fetch file by file: snapshot_download has no timeout for an unresponsive hub.

    All files come from one commit, and the cache's main branch moves to it only at the end.
    """
    info = model_info(repository, timeout=TIMEOUT_SECONDS, files_metadata=True)
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or []}

    def download_file(name: str, bar: Any = None) -> Path:
        bar = bar or _create_progress_bar_class(None, hidden=True)
        return Path(hf_hub_download(repository, name, revision=info.sha, tqdm_class=bar))

    root = None
    for name in filter(sizes.__contains__, CONFIG_FILES):
        root = download_file(name).parents[name.count("/")]
    if root is None:
        raise InputError("not_a_pipeline", name=repository)
    # Reading the configs refuses a pipeline before the long download, not after it.
    config, names = read_pipeline_config(root), []
    for name in filter(COMPONENT_FILE.fullmatch, sizes):
        download_file(name)
    for local_directory, is_diffusers in config.list_weight_directories():
        directory = PurePosixPath(local_directory.relative_to(root).as_posix())
        files = [path.name for path in map(PurePosixPath, sizes) if path.parent == directory]
        if (weights := select_weights_file(files, is_diffusers)) is None:
            raise InputError("not_a_pipeline", name=repository)
        shards = [weights.name]
        if weights.is_index:
            shards = read_shard_names(download_file(str(directory / weights.name)))
        names += [str(directory / shard) for shard in shards]
    byte_counts = [sizes.get(name, 0) for name in names]
    for index, name in enumerate(names):
        before, after = sum(byte_counts[:index]), sum(byte_counts[index + 1 :])
        download_file(
            name, _create_progress_bar_class(progress and _offset_progress(progress, before, after))
        )
    with suppress(OSError):  # The cache may be read-only, and already complete.
        reference = _get_cache_directory(repository) / MAIN_REF
        reference.parent.mkdir(exist_ok=True)
        reference.write_text(root.name)
    return root


def _offset_progress(progress: Progress, bytes_before: int, bytes_after: int) -> Progress:
    """Report one shard's progress as a part of all the shards'."""
    return lambda done, total: progress(bytes_before + done, bytes_before + total + bytes_after)


def _classify_download_error(error: BaseException | None) -> str:
    """The key of the text that explains a failed download, from the chain of its errors."""
    chain = []
    while error is not None:
        chain.append(error)
        error = error.__cause__ or error.__context__
    for link in chain:
        if isinstance(link, errors.GatedRepoError):  # A subclass of the next.
            return "gated_repository"
        if isinstance(link, errors.RepositoryNotFoundError):
            return "no_repository"
        if isinstance(link, errors.HfHubHTTPError):
            login = link.response.status_code == HTTPStatus.NETWORK_AUTHENTICATION_REQUIRED
            return "hub_intercepted" if login else "hub_refused"
        if isinstance(link, httpx.TimeoutException):
            return "hub_silent"
        if isinstance(link, json.JSONDecodeError | ssl.SSLError | errors.FileMetadataError):
            return "hub_intercepted"
    if any(isinstance(link, httpx.HTTPError | errors.OfflineModeIsEnabled) for link in chain):
        return "offline"
    return "download_failed"


def _create_progress_bar_class(progress: Progress | None, hidden: bool = False) -> Any:
    """A class of progress bar that also calls `progress`."""

    class Bar(tqdm):  # type: ignore[type-arg]
        """Xet counts bytes written and, separately, bytes received. This shows the larger.

        Given the two methods for the second count, Xet makes no second bar.
        """

        written = received = 0

        def __init__(self, *args: Any, name: str = "", **options: Any) -> None:
            options.update(disable=hidden, position=0)
            super().__init__(*args, **options)

        def update(self, n: Any = 1) -> None:
            self.written += n
            self._show_progress()

        def update_transfer(self, n: int) -> None:
            self.received += n
            self._show_progress()

        def set_transfer_postfix_str(self, *_: object, **__: object) -> None:
            pass

        def _show_progress(self) -> None:
            if self.total:
                done = min(max(self.written, self.received), int(self.total))
                super().update(done - self.n)
                if progress:
                    progress(done, int(self.total))

    return Bar
