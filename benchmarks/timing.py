"""Timing, memory measurement and table output for the benchmarks."""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

ROOT = Path(__file__).parent.parent
printed_rows: list[str] = []  # Every row of this process, for benchmarks that write a report.


def time_once(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    if torch.accelerator.is_available():  # GPU kernels run asynchronously.
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def measure_medians(*functions: Callable[[], object], repeats: int = 5) -> list[float]:
    """Return each median in seconds. Calls are interleaved, so load affects all equally."""
    rounds = [[time_once(function) for function in functions] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def measure_seconds(function: Callable[[], object], repeats: int = 5) -> float:
    return measure_medians(function, repeats=repeats)[0]


def format_comparison(seconds: float, peer_seconds: float) -> str:
    """Return both times and the speedup, as in '2.0 ms against 9.0 ms: 4.50x'."""
    speedup = peer_seconds / seconds
    return f"{1000 * seconds:.1f} ms against {1000 * peer_seconds:.1f} ms: {speedup:.2f}x"


def print_row(*cells: str) -> None:
    printed_rows.append(f"| {' | '.join(cells)} |")
    print(printed_rows[-1], flush=True)


def run_python(*arguments: str) -> str:
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, text=True, cwd=ROOT, stderr=subprocess.DEVNULL)


def read_memory_megabytes(process: int, field: str = "VmRSS") -> int:
    """Return the resident memory of `process` on Linux or, for "VmHWM", its peak."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) // 1024


def read_cpu_seconds(process: int) -> float:
    """Return the user and system CPU time of `process`, on Linux."""
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
