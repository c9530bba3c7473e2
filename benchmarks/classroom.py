"""A class in which each student requests a different result, and the page's default runs.

The students are HTTP clients at one address, on loopback. Memory is read from /proc on Linux.
"""

import asyncio
import contextlib
import io
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import httpx
from PIL import Image

import explorer as ex
from benchmarks.timing import ROOT, print_row, read_memory_megabytes
from scripts.scenes import take_messages

ARRIVAL_SECONDS = 10
DEFAULT_RUN_VIEWS = ("draw", "guidance", "redraw", "reverse", "guesses", "inpaint", "compare")
COLUMNS = ("Students", "Refused", "First result", "Median", "Longest", "Median / longest", "Memory")


@dataclass(frozen=True)
class Outcome:
    """`status` is "complete", "incomplete", or the cause of a failure."""

    status: str
    seconds: float
    positions: list[int]


@contextlib.contextmanager
def start_server(device: str) -> Iterator[tuple[str, int]]:
    """Run the app in a subprocess, and yield its URL and process id. This needs no browser."""
    command = [sys.executable, str(ROOT / "app.py"), "--device", device, "--no-share"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as server:
        try:
            words = server.stdout.readline().split()
            yield next(word for word in words if word.startswith("http")), server.pid
        finally:
            server.terminate()


def create_photo(index: int) -> bytes:
    """Return a 1200 x 800 JPEG that differs for each `index`."""
    with Image.open(ex.example_file("coffee")) as coffee:
        coffee.rotate(index).resize((1200, 800)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


async def request_scene(
    url: str, view: str, seed: int, photo: bytes | None = None, delay: float = 0
) -> Outcome:
    """After `delay` seconds, upload `photo` if there is one, and time `view` until its end."""
    await asyncio.sleep(delay)
    options = {"timeout": None, "trust_env": False, "verify": False}  # Plain HTTP needs no CAs.
    async with httpx.AsyncClient(base_url=url, headers={"X-Visitor": str(seed)}, **options) as http:
        start_time, settings = time.perf_counter(), {"seed": seed}
        if photo:
            upload = await http.post("explorer/pictures", content=photo)
            if upload.is_error:
                return Outcome(f"status {upload.status_code}", 0.0, [])
            settings["picture"] = upload.json()["name"]
        buffer, status, seconds, positions = bytearray(), "incomplete", 0.0, []
        path, body = f"explorer/scenes/{view}", json.dumps(settings)
        async with http.stream("POST", path, content=body) as response:
            async for chunk in response.aiter_raw():
                buffer += chunk
                for message in take_messages(buffer):
                    if message["kind"] == "Waiting":
                        positions.append(message["position"])
                    elif message["kind"] in ("End", "Failure"):
                        status = message.get("cause", "complete")
                        seconds = time.perf_counter() - start_time
    return Outcome(status, seconds, positions)


def measure_class(student_count: int, with_photos: bool = False, device: str = "cpu") -> list[str]:
    """Return one row of COLUMNS. Students run Draw with their seed, or Reverse on their photo."""
    view = "reverse" if with_photos else "draw"
    photos = [create_photo(index) if with_photos else None for index in range(student_count)]

    async def simulate_students(url: str) -> tuple[Outcome, list[Outcome]]:
        await request_scene(url, view, 10**6, photos[0])  # Loads the model.
        alone = await request_scene(url, view, 10**6 + 1, photos[0])
        requests = (
            request_scene(url, view, index, photo, ARRIVAL_SECONDS * index / student_count)
            for index, photo in enumerate(photos)
        )
        return alone, await asyncio.gather(*requests)

    with start_server(device) as (url, process_id):
        alone, outcomes = asyncio.run(simulate_students(url))
        is_linux = sys.platform == "linux"
        memory = f"{read_memory_megabytes(process_id, 'VmHWM')} MB" if is_linux else "not read"
    if any(a < b for outcome in outcomes for a, b in pairwise(outcome.positions)):
        raise RuntimeError("A queue position increased.")
    waits = [outcome.seconds for outcome in outcomes if outcome.status == "complete"]
    median, task = statistics.median(waits), "photos" if with_photos else "seeds"
    return [
        f"{student_count}, own {task} ({alone.seconds:.2f} s alone)",
        str(student_count - len(waits)),
        *(f"{seconds:.1f} s" for seconds in (waits[0], median, max(waits))),
        f"{median / max(waits):.2f}",
        memory,
    ]


def print_class_table(student_counts: list[int], device: str = "cpu") -> None:
    print_row(*COLUMNS)
    for with_photos in (False, True):
        for student_count in student_counts:
            print_row(*measure_class(student_count, with_photos, device))


def measure_serving(device: str, student_count: int = 100) -> list[tuple[str, str]]:
    """Return (label, result) for each default run over HTTP, and for a class, on `device`."""
    rows = []
    with start_server(device) as (url, _):
        for view in DEFAULT_RUN_VIEWS:
            _, *outcomes = (asyncio.run(request_scene(url, view, seed)) for seed in range(1, 5))
            failures = [outcome.status for outcome in outcomes if outcome.status != "complete"]
            median = statistics.median(outcome.seconds for outcome in outcomes)
            result = f"failed: {failures[0]}" if failures else f"{median:.2f} s"
            rows.append((f"The default run of `{view}`, over HTTP", result))
    students, *cells = measure_class(student_count, device=device)
    summary = ", ".join(f"{k.lower()} {v}" for k, v in zip(COLUMNS[1:], cells, strict=True))
    return [*rows, (f"A class of {students}", summary)]
