"""A run beside another busy program, against its time alone."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

from benchmarks.serving import fetch_scene_over_http
from benchmarks.timing import ROOT, measure_seconds, print_row
from scripts.browser import run_app_process

VIEWS = ("draw", "reverse", "paths")
LOOP = "print(flush=True)\nwhile True: pass"
OTHER_TORCH = """
import torch
conv, x = torch.nn.Conv2d(64, 64, 3), torch.randn(8, 64, 32, 32)
print(flush=True)
while True: conv(x).sum().backward()
"""


@contextlib.contextmanager
def run_background_process(*arguments: str) -> Iterator[None]:
    """The block begins once the program has printed a line."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *arguments], cwd=ROOT, **streams) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()


def main() -> None:
    with run_app_process() as (address, _), tempfile.TemporaryDirectory() as directory:

        def measure_times() -> list[float]:
            return [
                measure_seconds(partial(fetch_scene_over_http, address, view), 3) for view in VIEWS
            ]

        baseline = measure_times()
        print_row("Beside", *VIEWS)
        print_row("Nothing", *(f"{seconds:.2f} s" for seconds in baseline))
        for name, arguments in {
            "A busy loop": ("-c", LOOP),
            "`train`": ("app.py", "train", "assets/examples", "--out", directory),
            "Another torch program, whose threads spin": ("-c", OTHER_TORCH),
        }.items():
            with run_background_process(*arguments):
                print_row(
                    name, *(f"{a / b:.1f}x" for a, b in zip(measure_times(), baseline, strict=True))
                )
