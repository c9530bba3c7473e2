"""Tests and times this computer's GPU, and writes the results to one Markdown file.

A part whose packages are missing is skipped, and the report says so.
"""

import argparse
import platform
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

import explorer as ex
from benchmarks.timing import ROOT, measure_seconds, print_row, printed_rows, time_once
from explorer.models.inference.devices import CPU, describe_device, select_device
from explorer.models.loaders.loading import BUNDLED_MODELS

# Without the project's own options and tests/conftest.py, pytest needs no plugin.
PYTEST_OPTIONS = ["-q", "--tb=short", "-o", "addopts=", "--confcutdir=tests/devices"]
TEST_FILES = ["tests/devices/test_python.py", "tests/devices/test_cuda.py"]


class DeviceTestError(Exception):
    """A device test failed. The message is pytest's output."""


def run_tests() -> None:
    command = [sys.executable, "-X", "utf8", "-m", "pytest", *PYTEST_OPTIONS, *TEST_FILES]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")
    if result.returncode:
        raise DeviceTestError(result.stdout + result.stderr)
    print_row("Device tests", result.stdout.splitlines()[-1])


def benchmark_bundled_models() -> None:
    photo = ex.load_model("photo")
    print_row("Backend of the bundled models", str(photo.network.backend))
    image = ex.load_image(ex.example_file("astronaut"))[None].to(photo.device)
    x_t = ex.add_noise(image, 200, photo.schedule, seed=0)
    seconds = measure_seconds(partial(photo.predict_x0, x_t, 200), repeats=31)
    print_row("`photo`, one call at 256 px", f"{1000 * seconds:.2f} ms")
    seconds = measure_seconds(partial(ex.sample, ex.load_model("fashion"), "ddpm", n=8), repeats=3)
    print_row("`fashion`, DDPM-1000 on 8 samples", f"{1000 * seconds:.0f} ms")
    for name in BUNDLED_MODELS:
        if (model := ex.load_model(name)).words:
            first_label = next(iter(model.words.values()))[0]
            run = partial(ex.sample, model.given(first_label), n=8, steps=20)
            first_seconds, seconds = time_once(run), measure_seconds(run)
            result = f"{1000 * seconds:.0f} ms; the first run takes {1000 * first_seconds:.0f} ms"
            print_row(f"`{name}`, 8 guided samples in 20 steps", result)


def benchmark_cifar10(use_random_weights: bool) -> None:
    from benchmarks import against_diffusers, peer, precision  # These import diffusers.

    with tempfile.TemporaryDirectory() as directory:
        if use_random_weights:
            peer.save_untrained_cifar10(Path(directory))
        name = directory if use_random_weights else "cifar10"
        print_row("Weights of `cifar10`", "random" if use_random_weights else "trained")
        precision.main(name)
        against_diffusers.main(name, is_trained=not use_random_weights)


def benchmark_serving(device: torch.device) -> None:
    from benchmarks.classroom import measure_serving  # Imports the web packages.

    for label, result in measure_serving(str(device)):
        print_row(label, result)


def run_parts(parts: list[tuple[str, str, Callable[[], None]]], report_path: Path) -> bool:
    """Run each (title, required package, function), and return whether none of them raised.

    The report is rewritten after each part, so that an interrupted run keeps its results.
    """
    failures = []
    for title, package, run_part in parts:
        try:
            if find_spec(package):
                run_part()
            else:
                print_row(title, f"not run, because `{package}` is not installed")
        except Exception:
            print_row(title, "failed")
            details = traceback.format_exc().replace(str(ROOT), ".").replace(str(Path.home()), "~")
            print(details, file=sys.stderr)
            failures.append(f"\n## {title}\n\n```text\n{details}```")
        lines = ["# GPU report\n", "| What | Result |", "|---|---|", *printed_rows, *failures]
        report_path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return not failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="gpu-report.md", help="default: %(default)s")
    parser.add_argument(
        "--random-weights", action="store_true", help="time cifar10 without downloading it"
    )
    arguments = parser.parse_args()
    if (device := select_device()) == CPU:
        sys.exit("torch finds no GPU on this computer. The README explains how to install CUDA.")
    print_row("Device", describe_device(device))
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    print_row("Software", f"{platform.system()}, {versions}")
    parts = [
        ("Device tests", "pytest", run_tests),
        ("Bundled models", "torch", benchmark_bundled_models),
        ("`cifar10`", "diffusers", partial(benchmark_cifar10, arguments.random_weights)),
        ("The page's default runs and a class", "gradio", partial(benchmark_serving, device)),
    ]
    has_passed = run_parts(parts, arguments.output)
    print(f"Wrote {arguments.output}. To share the results, attach that file to an issue.")
    sys.exit(not has_passed)


if __name__ == "__main__":
    main()
