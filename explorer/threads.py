"""Keeps torch's threads from spinning while another program needs their cores, on Linux.

A thread at an OpenMP barrier spins for milliseconds, which is fastest on an idle machine. If
another thread has been preempted, that repeats at every layer, and a run takes many times as long.
GNU OpenMP hardly spins while it has more threads than there are cores. So idle threads are kept
for as long as the machine is busy. The work is divided as before, and results do not change.

For the same reason, a server should run parallel operators on its one worker thread only.
"""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import torch

POLL_SECONDS = 0.25
BUSY_THRESHOLD, IDLE_THRESHOLD = 0.55, 0.3  # Cores that other programs take from ours.


@cache
def start_load_monitor() -> None:
    """Start the thread that polls the machine's load. Only the server and the trainer call this."""
    if sys.platform == "linux" and Path("/proc/stat").exists() and torch.get_num_threads() > 1:
        cores, thread_count = os.sched_getaffinity(0), torch.get_num_threads()
        contended_cores = (load + thread_count - len(cores) for load in _poll_external_load(cores))
        team_count = -(-len(cores) // (thread_count - 1))
        threading.Thread(
            target=_adjust_idle_threads,
            args=(contended_cores, team_count),
            name="cores",
            daemon=True,
        ).start()


def _adjust_idle_threads(contended_cores: Iterable[float], team_count: int) -> None:
    idle_teams: list[ThreadPoolExecutor] = []
    for cores in contended_cores:
        if cores > BUSY_THRESHOLD and not idle_teams:
            idle_teams = [ThreadPoolExecutor(1, "idle-team") for _ in range(team_count)]
            try:
                for (
                    team
                ) in idle_teams:  # A thread that has run one parallel operator keeps its team.
                    team.submit(torch.ones, 2**17)
            except RuntimeError:  # Python is exiting.
                return
        while cores < IDLE_THRESHOLD and idle_teams:
            idle_teams.pop().shutdown()


def _poll_external_load(cores: set[int]) -> Iterator[float]:
    """Yield the number of `cores` that other processes used in each polling interval."""
    previous_seconds, previous_time = _read_external_cpu_seconds(cores), time.monotonic()
    while True:
        time.sleep(POLL_SECONDS)
        cpu_seconds, now = _read_external_cpu_seconds(cores), time.monotonic()
        yield (cpu_seconds - previous_seconds) / (now - previous_time)
        previous_seconds, previous_time = cpu_seconds, now


def _read_external_cpu_seconds(cores: set[int]) -> float:
    names = {f"cpu{core}" for core in cores}
    rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    ticks = sum(int(tick) for name, *counters in rows if name in names for tick in counters[:3])
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()
