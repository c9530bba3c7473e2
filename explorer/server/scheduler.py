"""The order in which the worker runs jobs. This module has no thread and reads no clock.

Jobs are sorted into priority levels by their expected duration. Within a level they run one at a
time, to completion, in order of arrival, so that n equal jobs finish after 1, 2, ..., n durations.
The levels share the worker by weight, so a short job overtakes a long one, and none starves.
"""

import bisect
import itertools
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass

from cachetools import LRUCache

LEVEL_BOUNDS_SECONDS = (0.25, 1.5, 6.0, 24.0)
LEVEL_WEIGHT_RATIO = 3  # A level gets this many times the worker time of the next one.
MAX_ADMITTED_JOBS, MAX_ADMITTED_JOBS_PER_CLIENT = 8, 6  # Only admitted jobs hold tensors.
MAX_WORKLOADS, DURATION_SAMPLE_COUNT = 1000, 5
DEFAULT_DURATION_SECONDS = 1.0  # For the wait estimate, until a workload has been measured.


@dataclass(frozen=True)
class ClientId:
    """An IP address, and the name that a browser or an API session reports, if any."""

    address: str = ""
    name: str = ""


@dataclass(eq=False, kw_only=True)
class Ticket:
    """The scheduling state of one job. Jobs with equal `workload` take about equally long."""

    client_id: ClientId = ClientId()
    workload: Hashable = None
    is_admitted: bool = False
    elapsed_seconds: float = 0.0
    rank: int = 0

    @property
    def is_runnable(self) -> bool:
        return True


class Scheduler[T: Ticket]:
    def __init__(self) -> None:
        self.tickets: list[T] = []  # In order of arrival.
        self._ranks = itertools.count()
        self._durations = LRUCache[Hashable, deque[float]](MAX_WORKLOADS)
        self._level_times = defaultdict[int, float](float)  # Worker seconds divided by weight.
        self._virtual_time, self._selected_level = 0.0, 0

    def add_ticket(self, ticket: T) -> None:
        ticket.rank = next(self._ranks)
        self.tickets.append(ticket)

    def remove_ticket(self, ticket: T, completed: bool = False) -> None:
        """Remove `ticket`. If it ran, its client's other jobs of that level go to the back."""
        if ticket not in self.tickets:
            return
        if ticket.is_admitted:
            [peers] = (tickets for tickets in self._group_by_level().values() if ticket in tickets)
            for peer in peers:
                if peer.client_id == ticket.client_id and not peer.is_admitted:
                    peer.rank = next(self._ranks)
        if completed:
            samples = self._durations.setdefault(
                ticket.workload, deque(maxlen=DURATION_SAMPLE_COUNT)
            )
            samples.append(ticket.elapsed_seconds)
        self.tickets.remove(ticket)

    def select_ticket(self) -> T | None:
        """Admit and return the job to advance by one item, or None if no job can run."""
        admitted_counts = Counter(ticket.client_id for ticket in self.tickets if ticket.is_admitted)
        heads = {}
        for level, tickets in self._group_by_level().items():
            for ticket in tickets:
                has_capacity = (
                    admitted_counts.total() < MAX_ADMITTED_JOBS
                    and admitted_counts[ticket.client_id] < MAX_ADMITTED_JOBS_PER_CLIENT
                )
                # A measured workload stays in its level, so this admits one more job per level.
                fills_idle_level = not tickets[0].is_admitted and ticket.workload in self._durations
                if ticket.is_runnable and (ticket.is_admitted or has_capacity or fills_idle_level):
                    heads[level] = ticket
                    self._level_times[level] = max(self._level_times[level], self._virtual_time)
                    break
        if not heads:
            return None
        self._virtual_time, self._selected_level = min((self._level_times[k], k) for k in heads)
        heads[self._selected_level].is_admitted = True
        return heads[self._selected_level]

    def record_time(self, ticket: T, seconds: float) -> None:
        """Charge `seconds` of worker time to the ticket that `select_ticket` last returned."""
        ticket.elapsed_seconds += seconds
        self._level_times[self._selected_level] += seconds / _get_weight(self._selected_level)

    def forecast_waits(self) -> dict[T, tuple[int, float]]:
        """Return (position, estimated seconds until it runs) for each job that is waiting.

        The position is 1 plus the number of unfinished jobs that arrived earlier, so it never
        increases. The estimate assumes that no more jobs arrive.
        """
        levels, remaining = self._group_by_level(), self._estimate_remaining_seconds()
        totals = {level: sum(remaining[t] for t in tickets) for level, tickets in levels.items()}
        positions = {ticket: position for position, ticket in enumerate(self.tickets, 1)}
        forecast = {}
        for level, tickets in levels.items():
            seconds_ahead = 0.0
            for ticket in tickets:
                if seconds_ahead or (not ticket.is_admitted and len(self.tickets) > 1):
                    share = seconds_ahead / _get_weight(level)
                    seconds = sum(min(total, share * _get_weight(k)) for k, total in totals.items())
                    forecast[ticket] = (positions[ticket], seconds)
                seconds_ahead += remaining[ticket]
        return forecast

    def _estimate_durations(self) -> dict[Hashable, float]:
        """Return each workload's median duration, or the elapsed time of its jobs if longer."""
        durations = {
            workload: statistics.median_low(self._durations.get(workload, [0.0]))
            for workload in {ticket.workload for ticket in self.tickets}
        }
        for ticket in self.tickets:
            durations[ticket.workload] = max(durations[ticket.workload], ticket.elapsed_seconds)
        return durations

    def _estimate_remaining_seconds(self) -> dict[T, float]:
        """A workload that no job has completed is assumed to be half done."""
        durations = self._estimate_durations()
        for workload, seconds in durations.items():
            if workload not in self._durations:
                durations[workload] = max(2 * seconds, DEFAULT_DURATION_SECONDS)
        return {t: max(durations[t.workload] - t.elapsed_seconds, 1e-3) for t in self.tickets}

    def _group_by_level(self) -> dict[int, list[T]]:
        """Return each level's jobs in running order: the admitted ones, then one per client in
        rounds."""
        durations, levels = self._estimate_durations(), defaultdict[int, list[T]](list)
        job_counts, rounds = Counter[tuple[int, ClientId]](), {}
        for ticket in sorted(self.tickets, key=lambda t: (not t.is_admitted, t.rank)):
            level = bisect.bisect(LEVEL_BOUNDS_SECONDS, durations[ticket.workload])
            job_counts[level, ticket.client_id] += 1
            rounds[ticket] = 0 if ticket.is_admitted else job_counts[level, ticket.client_id]
            levels[level].append(ticket)
        return {level: sorted(tickets, key=rounds.__getitem__) for level, tickets in levels.items()}


def _get_weight(level: int) -> float:
    return LEVEL_WEIGHT_RATIO**-level
