"""The scheduler under a simulated clock: each item of a job takes ITEM_SECONDS."""

import itertools
import statistics
from collections import defaultdict
from dataclasses import dataclass

import pytest

from explorer.server import scheduler
from explorer.server.scheduler import ClientId, Scheduler, Ticket

ITEM_SECONDS = 0.125
CLIENT_NAMES = map(str, itertools.count())


@dataclass(eq=False, kw_only=True)
class SimulatedJob(Ticket):
    duration: float
    arrival_time: float
    is_paused: bool = False
    start_time: float | None = None
    end_time: float | None = None

    @property
    def is_runnable(self):
        return not self.is_paused

    @property
    def latency(self):
        return self.end_time - self.arrival_time


def create_job(duration, arrival_time=0.0, client=None, workload=None):
    return SimulatedJob(
        duration=duration,
        arrival_time=arrival_time,
        client_id=ClientId("hall", next(CLIENT_NAMES) if client is None else client),
        workload=workload or duration,
    )


def simulate_jobs(jobs, observe=lambda queue, now: None):
    """Run `jobs` to completion, and return the largest number that were admitted at once."""
    queue, pending = Scheduler(), sorted(jobs, key=lambda job: job.arrival_time)
    now, max_admitted = 0.0, 0
    while pending or queue.tickets:
        while pending and pending[0].arrival_time <= now:
            queue.add_ticket(pending.pop(0))
        observe(queue, now)
        job = queue.select_ticket()
        max_admitted = max(max_admitted, sum(ticket.is_admitted for ticket in queue.tickets))
        if job and job.start_time is None:
            job.start_time = now
        now += ITEM_SECONDS
        if job:
            queue.record_time(job, ITEM_SECONDS)
            if job.elapsed_seconds >= job.duration:
                job.end_time = now
                queue.remove_ticket(job, completed=True)
    return max_admitted


@pytest.mark.parametrize(
    ("count", "duration", "client"), [(300, 0.75, None), (40, 3, None), (40, 0.75, "")]
)
def test_equal_jobs_complete_one_at_a_time_in_order_of_arrival(count, duration, client):
    jobs = [create_job(duration, index / count, client) for index in range(count)]
    assert simulate_jobs(jobs) == 1
    assert [job.end_time for job in jobs] == [duration * (index + 1) for index in range(count)]


@pytest.mark.parametrize("duration", [0.75, 2])
def test_jobs_of_unknown_duration_are_admitted_a_few_at_a_time(duration):
    jobs = [create_job(duration, index / 10, workload=f"{index}") for index in range(100)]
    assert simulate_jobs(jobs) <= scheduler.MAX_ADMITTED_JOBS
    assert jobs == sorted(jobs, key=lambda job: job.end_time)
    latencies = [job.latency for job in jobs]
    assert statistics.median(latencies) <= 0.6 * max(latencies)


@pytest.mark.parametrize(
    "create_long_job",
    [
        lambda index: create_job(30),
        lambda index: create_job(30, client="script"),
        lambda index: create_job(30, client="script", workload=f"{index}"),
    ],
)
def test_a_short_job_overtakes_sixteen_long_ones(create_long_job):
    short_job = create_job(0.75, arrival_time=40)
    simulate_jobs([*map(create_long_job, range(16)), short_job])
    assert short_job.latency <= 0.75 + 2 * ITEM_SECONDS


def test_a_measured_short_job_starts_although_all_capacity_is_taken():
    long_jobs = [create_job(30, 1, workload=f"{index}") for index in range(16)]
    first, second = create_job(0.75), create_job(0.75, arrival_time=20)
    assert simulate_jobs([first, *long_jobs, second]) == scheduler.MAX_ADMITTED_JOBS + 1
    assert second.latency <= 0.75 + 3 * ITEM_SECONDS


def test_short_jobs_do_not_starve_a_long_one():
    long_job = create_job(2)
    simulate_jobs([long_job, *(create_job(0.75, index / 2) for index in range(60))])
    assert long_job.latency <= 2 * (1 + scheduler.LEVEL_WEIGHT_RATIO) + 1


def test_clients_take_turns_within_a_level():
    script_jobs = [create_job(8, client="script") for _ in range(16)]
    other_job = create_job(8, arrival_time=12)
    simulate_jobs([*script_jobs, other_job])
    assert other_job.start_time == script_jobs[1].end_time


def test_a_paused_job_yields_to_the_next():
    queue, jobs = Scheduler(), [create_job(1), create_job(1)]
    for job in jobs:
        queue.add_ticket(job)
    for is_paused, expected in ((False, jobs[0]), (True, jobs[1]), (False, jobs[0])):
        jobs[0].is_paused = is_paused
        assert queue.select_ticket() is expected


def record_forecasts(jobs):
    forecasts = defaultdict(list)

    def observe(queue, now):
        for job, (position, seconds) in queue.forecast_waits().items():
            forecasts[job].append((position, now + seconds))

    simulate_jobs(jobs, observe)
    return forecasts


def test_a_position_never_increases():
    durations = itertools.cycle([0.75, 8, 0.125, 2, 0.75])
    jobs = [create_job(next(durations), index / 4, str(index % 7)) for index in range(40)]
    forecasts = record_forecasts(jobs)
    assert len(forecasts) > 30
    for history in forecasts.values():
        positions = [position for position, _ in history]
        assert positions == sorted(positions, reverse=True)


def test_the_estimate_is_the_start_time_once_durations_are_measured():
    jobs = [create_job(duration, 10) for duration in [0.75, 2] * 10]
    forecasts = record_forecasts([create_job(0.75), create_job(2, 1), *jobs])
    for job in jobs:
        for _, estimated_start_time in forecasts[job]:
            assert estimated_start_time == pytest.approx(job.start_time, abs=5 * ITEM_SECONDS)
