"""Only SIGINT and SIGTERM count as stop requests."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import runpy, signal, time

interrupts = runpy.run_path("explorer/interrupts.py")  # The package would import torch.
signal.signal(signal.SIGCHLD, lambda *_: None)
with interrupts["handle_stop_signals"]("stopping") as stop:
    for number in (signal.SIGCHLD, signal.SIGCHLD, signal.SIGINT, signal.SIGCHLD):
        signal.raise_signal(number)
        time.sleep(3 * interrupts["DEBOUNCE_SECONDS"])
        print(stop.is_set())
"""


def test_another_handled_signal_neither_announces_a_stop_nor_exits():
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
        timeout=60,
    )
    assert result.stdout.split() == ["False", "False", "True", "True"]
    assert (result.returncode, result.stderr) == (0, "\nstopping\n")
