"""The one worker thread that runs all model work, so that torch's threads are not oversubscribed.

A job is a generator, which the worker creates on admission and advances one item at a time, in the
order that `scheduler.py` chooses. Its outputs are appended to a list that any number of readers
follow. When the last reader leaves, the job leaves the queue; a new reader resumes it.
"""

import asyncio
import contextlib
import contextvars
import math
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cachetools import TTLCache

from explorer.errors import InputError
from explorer.server.resource_errors import map_resource_error
from explorer.server.scheduler import Scheduler, Ticket
from explorer.texts import format_text

# A waiting job holds only its request. A class may share one address, so the limit per address
# only reserves some capacity for others. All unnamed clients at one address count as one client.
MAX_JOBS, MAX_JOBS_PER_ADDRESS = 1024, 900
MAX_ANONYMOUS_JOBS, MAX_API_JOBS_PER_CLIENT, MAX_PAGE_JOBS_PER_CLIENT = 400, 64, 6
MAX_UNREAD_OUTPUTS = 8  # A job pauses when its fastest reader is this far behind.
NOTICE_INTERVAL_SECONDS = 1.0  # After this long without output, a reader gets a Waiting notice.
FORECAST_TTL_SECONDS = 0.25  # One forecast serves all waiting readers.
RETRY_SECONDS = 0.25


@dataclass(frozen=True)
class Waiting:
    """A notice of why no output arrives. `position` and `seconds` are 0 outside the queue."""

    message: str
    position: int = 0
    seconds: int = 0


class RetryLaterError(Exception):
    """Raised by a job that must be restarted shortly. Its readers get the message as a notice."""


@dataclass(eq=False)
class Job[Item](Ticket):
    """`create_items` returns an iterator of outputs, in which None only yields the worker.

    After its last reader leaves, the current item has `grace_seconds` to finish before it is
    interrupted. An interrupted job cannot be resumed.
    """

    create_items: Callable[[], Iterator[Item | None]]
    max_client_jobs: int = MAX_PAGE_JOBS_PER_CLIENT
    grace_seconds: float = 0.0
    outputs: list[Item] = field(default_factory=list, init=False)
    error: Exception | None = field(default=None, init=False)
    is_complete: bool = field(default=False, init=False)
    reader_count: int = field(default=0, init=False)
    read_count: int = field(default=0, init=False)  # Of the fastest reader.
    retry_message: str = field(default="", init=False)
    interrupt_time: float = field(default=math.inf, init=False)
    items: Iterator[Item | None] | None = field(default=None, init=False)
    changed: asyncio.Event = field(default_factory=asyncio.Event, init=False)
    loop: asyncio.AbstractEventLoop | None = field(default=None, init=False)
    # It carries the request's language to the worker.
    context: contextvars.Context = field(default_factory=contextvars.copy_context, init=False)

    @property
    def is_lagging(self) -> bool:
        return len(self.outputs) - self.read_count >= MAX_UNREAD_OUTPUTS

    @property
    def is_runnable(self) -> bool:
        return not self.is_lagging and not self.retry_message

    def compute_next_item(self) -> Item | None:
        if self.items is None:
            self.items = self.create_items()
        return next(self.items)

    def notify_readers(self) -> None:
        if self.reader_count and self.loop:
            self.loop.call_soon_threadsafe(self.changed.set)


_worker_state = threading.local()


def raise_if_cancelled(*_: object) -> None:
    """Interrupt the current job if no reader wants it. It is a pre-hook of each network call."""
    job = getattr(_worker_state, "job", None)
    if job and time.monotonic() >= job.interrupt_time:
        raise InterruptedError


class JobRunner:
    def __init__(self) -> None:
        self._scheduler = Scheduler[Job[Any]]()
        self._forecast = TTLCache[None, dict[int, tuple[int, float]]](1, FORECAST_TTL_SECONDS)
        self._condition = threading.Condition()
        self._is_open = True
        self._worker = threading.Thread(target=self._run_worker, name="jobs", daemon=True)
        self._worker.start()

    def __len__(self) -> int:
        """Return the number of jobs that are running or waiting."""
        return len(self._scheduler.tickets)

    async def stream_job[Item](self, job: Job[Item]) -> AsyncGenerator[Item | Waiting]:
        """Yield the outputs of `job` from the first, with notices, and raise its error if any."""
        self._add_reader(job)
        try:
            index = 0
            while True:
                # The worker appends the last output before it sets either of these.
                error, is_complete = job.error, job.is_complete
                if index < len(job.outputs):
                    yield job.outputs[index]
                    index += 1
                    with self._condition:
                        if job.is_lagging:
                            self._condition.notify()
                        job.read_count = max(job.read_count, index)
                elif error:
                    raise error
                elif is_complete:
                    return
                elif notice := await self._wait_for_change(job):
                    yield notice
        finally:
            self._remove_reader(job)

    async def run_job[Item](self, job: Job[Item]) -> list[Item]:
        """Wait for `job` to complete, and return its outputs."""
        async with contextlib.aclosing(self.stream_job(job)) as stream:
            return [item async for item in stream if not isinstance(item, Waiting)]

    def close(self) -> None:
        """Fail all jobs, and wait for the current item: Python aborts on exit inside torch."""
        with self._condition:
            self._is_open = False
            for job in list(self._scheduler.tickets):
                self._fail_job(job, InputError("stopping"))
            self._condition.notify()
        self._worker.join()

    def _add_reader(self, job: Job[Any]) -> None:
        with self._condition:
            if not job.reader_count and not job.is_complete and not job.error:
                if not self._is_open:
                    raise InputError("stopping")
                self._reserve_capacity(job)
                job.loop, job.interrupt_time = asyncio.get_running_loop(), math.inf
                self._scheduler.add_ticket(job)
                self._forecast.clear()
                self._condition.notify()
            job.reader_count += 1

    def _remove_reader(self, job: Job[Any]) -> None:
        with self._condition:
            job.reader_count -= 1
            if not job.reader_count:
                job.interrupt_time = min(job.interrupt_time, time.monotonic() + job.grace_seconds)
                self._scheduler.remove_ticket(job)
                self._condition.notify()

    async def _wait_for_change(self, job: Job[Any]) -> Waiting | None:
        """Wait until `job` has news, or return a notice after the notice interval."""
        if message := job.retry_message:
            await asyncio.sleep(RETRY_SECONDS)
            with self._condition:
                job.retry_message = ""
                self._condition.notify()
            return Waiting(message)
        job.changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(NOTICE_INTERVAL_SECONDS):
                await job.changed.wait()
            return None
        with self._condition:
            if (forecast := self._forecast.get(None)) is None:
                waits = self._scheduler.forecast_waits()  # By id, to keep no job alive.
                forecast = self._forecast[None] = {id(k): wait for k, wait in waits.items()}
        if id(job) not in forecast:
            return None
        position, seconds = forecast[id(job)]
        message = format_text("queue.position", position=position)
        return Waiting(message, position, math.ceil(seconds))

    def _reserve_capacity(self, job: Job[Any]) -> None:
        """At a limit, evict a job whose reader lags. Raise InputError if there is none."""
        jobs, client_id = self._scheduler.tickets, job.client_id
        address_jobs = [other for other in jobs if other.client_id.address == client_id.address]
        client_jobs = [other for other in address_jobs if other.client_id == client_id]
        client_limit = job.max_client_jobs if client_id.name else MAX_ANONYMOUS_JOBS
        for counted_jobs, limit, create_error in (
            (client_jobs, client_limit, partial(InputError, "too_many_jobs", limit=client_limit)),
            (address_jobs, MAX_JOBS_PER_ADDRESS, partial(InputError, "busy")),
            (jobs, MAX_JOBS, partial(InputError, "busy")),
        ):
            if len(counted_jobs) >= limit:
                if not (lagging := [other for other in counted_jobs if other.is_lagging]):
                    raise create_error()
                self._fail_job(lagging[0], InputError("busy"))
                return

    def _fail_job(self, job: Job[Any], error: Exception) -> None:
        job.error, job.interrupt_time = job.error or error, -math.inf
        self._scheduler.remove_ticket(job)
        job.notify_readers()

    def _wait_for_next_job(self) -> Job[Any] | None:
        with self._condition:
            while self._is_open:
                if job := self._scheduler.select_ticket():
                    return job
                self._condition.wait()
        return None

    def _run_worker(self) -> None:
        while job := self._wait_for_next_job():
            _worker_state.job = job
            self._advance_job(job)
            _worker_state.job = job = None  # An idle worker must not keep tensors alive.

    def _advance_job(self, job: Job[Any]) -> None:
        start_time, item, exception = time.perf_counter(), None, None
        try:
            item = job.context.run(job.compute_next_item)
        except Exception as error:  # The job's readers raise it, and the other jobs continue.
            # A resource error is replaced, because its traceback holds the tensors.
            exception, job.items = map_resource_error(error) or error, None
        with self._condition:
            self._scheduler.record_time(job, time.perf_counter() - start_time)
            if isinstance(exception, StopIteration):
                self._scheduler.remove_ticket(job, completed=True)
                job.is_complete = True
            elif isinstance(exception, RetryLaterError):
                job.retry_message, job.is_admitted, job.elapsed_seconds = str(exception), False, 0
            elif exception:
                self._fail_job(job, exception)
            elif item is None:
                return
            else:
                job.outputs.append(item)
            job.notify_readers()
        del exception  # Its traceback refers to this frame.
