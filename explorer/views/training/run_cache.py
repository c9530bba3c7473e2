"""A cache of recent training runs, so that a stopped run resumes.

A run is a generator that depends only on its key. A reader with the same key receives the items
yielded so far, and then advances the run. The items equal those of an uninterrupted run.
"""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cachetools import TTLCache

MAX_RUNS = 12
TTL_SECONDS = 600.0  # From the last item that was read. A run may hold a client's drawing.
SWEEPS_PER_TTL = 60


@dataclass
class _Run:
    source: Iterator[Any]
    items: list[Any] = field(default_factory=list)  # All that `source` has yielded, except None.
    exception: BaseException | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def advance_run(self) -> None:
        with self.lock:  # A notebook may show a view while its server runs the same one.
            try:
                if self.exception is None and (item := next(self.source)) is not None:
                    self.items.append(item)
            except BaseException as exception:
                self.exception = exception


class RunCache:
    """An LRU cache of runs with a TTL. An active reader keeps its run after eviction."""

    def __init__(
        self,
        max_count: int = MAX_RUNS,
        ttl_seconds: float = TTL_SECONDS,
        timer: Callable[[], float] = time.monotonic,
    ) -> None:
        self._runs: TTLCache[Hashable, _Run] = TTLCache(max_count, ttl_seconds, timer)
        self._lock = threading.Lock()
        self._sweep_timer: threading.Timer | None = None

    def __len__(self) -> int:
        with self._lock:
            return len(self._runs)

    def stream_run[Item](
        self, key: Hashable, start: Callable[[], Iterator[Item | None]]
    ) -> Iterator[Item | None]:
        """Yield the items of `start()`, and None after each unit of work that produced no item."""
        run, sent_count = self._get_or_start_run(key, start), 0
        while True:
            self._reset_ttl(key, run)
            exception = run.exception  # Read first: another reader may append the last item.
            if sent_count < len(run.items):
                yield run.items[sent_count]
                sent_count += 1
            elif isinstance(exception, StopIteration):
                return
            elif exception:
                raise exception
            else:
                run.advance_run()
                if run.exception is None and sent_count == len(run.items):
                    yield None

    def _get_or_start_run(self, key: Hashable, start: Callable[[], Iterator[Any]]) -> _Run:
        with self._lock:
            run = self._runs.get(key)
            if run is None or not isinstance(run.exception, StopIteration | None):
                run = self._runs[key] = _Run(start())
            if self._sweep_timer is None:
                self._schedule_sweep()
            return run

    def _reset_ttl(self, key: Hashable, run: _Run) -> None:
        with self._lock:
            if self._runs.get(key) is run:
                self._runs[key] = run

    def _schedule_sweep(self) -> None:
        self._sweep_timer = threading.Timer(self._runs.ttl / SWEEPS_PER_TTL, self._sweep_runs)
        self._sweep_timer.daemon = True
        self._sweep_timer.start()

    def _sweep_runs(self) -> None:
        """Free expired runs. TTLCache alone would hold them until the next request."""
        with self._lock:
            self._runs.expire()
            self._sweep_timer = None
            if self._runs:
                self._schedule_sweep()


RUNS = RunCache()
