"""Computes a scene once for all who request it, and retains complete and stopped runs."""

import contextlib
import secrets
import threading
from collections.abc import AsyncGenerator, Callable, Hashable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from cachetools import LRUCache, TTLCache

from explorer.server.jobs import Job, JobRunner, Waiting

MAX_COMPLETE_BYTES = 300_000_000
MAX_SUSPENDED_BYTES, MAX_SUSPENDED_RUNS, SUSPENDED_TTL_SECONDS = 128_000_000, 8, 180


@dataclass(eq=False)
class SceneRun:
    """One computation of a scene. A personal run is not retained once it is complete."""

    key: Hashable
    job: Job[bytes]
    is_personal: bool
    etag: str = field(default_factory=lambda: f'"{secrets.token_hex(8)}"')

    def count_bytes(self) -> int:
        return sum(map(len, self.job.outputs))


class SceneCache:
    def __init__(self, runner: JobRunner, max_bytes: int = MAX_COMPLETE_BYTES) -> None:
        self._runner = runner
        self._runs = WeakValueDictionary[Hashable, SceneRun]()  # A reader or a cache holds each.
        self._complete = LRUCache[Hashable, SceneRun](max_bytes, SceneRun.count_bytes)
        self._suspended = TTLCache[Hashable, SceneRun](
            MAX_SUSPENDED_BYTES,
            SUSPENDED_TTL_SECONDS,
            getsizeof=lambda run: max(run.count_bytes(), MAX_SUSPENDED_BYTES // MAX_SUSPENDED_RUNS),
        )
        self._lock = threading.Lock()  # The cleanup thread expires `_suspended`.

    def get_run(
        self, key: Hashable, create_job: Callable[[], Job[bytes]], is_personal: bool = False
    ) -> SceneRun:
        """Return the run for `key`, or a new one. Its job starts when `stream_run` reads it."""
        run = self._runs.get(key)
        with self._lock:
            self._suspended.pop(key, None)
        self._complete.get(key)  # Marks it as recently used.
        if run is None or run.job.error or (run.job.is_complete and is_personal):
            run = self._runs[key] = SceneRun(key, create_job(), is_personal)
        return run

    async def stream_run(self, run: SceneRun) -> AsyncGenerator[bytes | Waiting]:
        """Yield the messages of `run` from the first. A failure is raised to every reader."""
        try:
            async with contextlib.aclosing(self._runner.stream_job(run.job)) as messages:
                async for message in messages:
                    yield message
        finally:
            if not run.job.reader_count and not run.job.error and run.job.outputs:
                self._retain_run(run)

    def expire_suspended_runs(self) -> None:
        with self._lock:
            self._suspended.expire()

    def _retain_run(self, run: SceneRun) -> None:
        with self._lock, contextlib.suppress(ValueError):  # It is larger than the whole cache.
            if not run.job.is_complete:
                self._suspended[run.key] = run
            elif not run.is_personal:
                run.job.outputs = [b"".join(run.job.outputs)]  # Fewer writes for later readers.
                self._complete[run.key] = run
