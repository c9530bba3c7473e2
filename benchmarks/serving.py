"""The served app: its start, the page in Chromium, and HTTP, beside the same work in Python."""

import itertools
import json
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from urllib.request import urlopen

from gradio_client import Client, handle_file
from PIL import Image
from playwright.sync_api import Browser, Page

import explorer as ex
from benchmarks.network import RUN
from benchmarks.timing import measure_medians, measure_seconds, print_row, time_once
from scripts.browser import (
    LAPTOP,
    SETTLED,
    expect_new_scene,
    launch_chromium,
    open_view,
    run_app_process,
    wait_for_scene,
)

EMPTY_APP = """
import time, torch, gradio as gr
with gr.Blocks(analytics_enabled=False) as page:
    gr.Button("Ready", elem_id="ready")
print(page.launch(prevent_thread_lock=True, quiet=True, ssr_mode=False)[1], flush=True)
time.sleep(600)
"""
FIRST_FRAME = "document.querySelector('.player canvas')"
SEEDS = itertools.count(100)  # A seed that is new to the server keeps its cache out of it.
# The setting that a visitor can raise tenfold, in the views that have one.
TENFOLD = {
    "compare": {"model": "faces", "left_steps": 1000, "right_steps": 200},
    "reverse": {"steps": 200},
    "guesses": {"steps": 500},
    "schedules": {"beta_end": 0.002, "T": 10_000},
    "race": {"calls": 100},
    "derivation": {"chain_length": 100},
    "bound": {"calls": 320},
}


def benchmark_start_up(browser: Browser) -> None:
    def time_until(conditions: list[str], *command: str) -> list[float]:
        page, start, times = browser.new_page(viewport=LAPTOP), time.perf_counter(), []
        with run_app_process(*command) as (address, _):
            page.goto(address, wait_until="commit")
            for condition in conditions:
                page.wait_for_function(condition, polling=20)
                times.append(time.perf_counter() - start)
            page.close()
        return times

    is_visible = "document.getElementById('{}')?.offsetWidth".format
    rounds = [
        time_until([FIRST_FRAME, SETTLED]) + time_until([is_visible("ready")], "-c", EMPTY_APP)
        for _ in range(7)
    ]
    first_frame, complete, empty = map(statistics.median, zip(*rounds, strict=True))
    print_row(
        "From the command to the first frame",
        f"{first_frame:.1f} s, and {complete:.1f} s to the eight faces; "
        f"an empty Gradio app with torch takes {empty:.1f} s",
    )


def fetch_scene_over_http(address: str, view: str, **settings: object) -> None:
    with urlopen(
        f"{address}explorer/scenes/{view}", json.dumps({"seed": next(SEEDS)} | settings).encode()
    ) as response:
        while response.read(2**20):
            pass


def benchmark_one_run(page: Page, address: str, client: Client, directory: Path) -> None:
    photo, file = ex.load_model("photo"), ex.example_file("astronaut")
    x_t = ex.add_noise(ex.load_image(file)[None], 150, photo.schedule, seed=0)
    open_view(page, "reverse", sampler="ddim", t=150, picture="astronaut")
    end_times = []

    def run_in_page() -> None:
        end_times.append(page.evaluate(RUN, ["reverse", {"seed": next(SEEDS)}])[1])

    tasks = {
        "in Python": partial(ex.sample, photo, steps=20, x=x_t, t=150),
        "streamed over HTTP": partial(
            fetch_scene_over_http, address, "reverse", sampler="ddim", picture="astronaut"
        ),
        "streamed to the page, with all frames": run_in_page,
        "by `/denoise`": partial(client.predict, handle_file(file), api_name="/denoise"),
    }
    times = measure_medians(*tasks.values(), repeats=7)
    rows = [*zip(tasks, times, strict=True)]
    for name, seconds in [*rows, ("until its end is in the page", statistics.median(end_times))]:
        print_row(f"20 DDIM steps at 256 px, {name}", f"{seconds:.2f} s, {seconds / times[0]:.2f}x")
    few, many = (
        measure_seconds(partial(client.predict, n=n, api_name="/sample"), 3) for n in (6, 60)
    )
    print_row("`/sample`, 6 and 60 samples", f"{few:.2f} s and {many:.2f} s")

    sample_guided = partial(client.predict, words="glasses", steps=20, api_name="/sample")
    few, many = (measure_seconds(partial(sample_guided, n=n), 3) for n in (6, 60))
    print_row("`/sample`, 6 and 60 guided faces", f"{few:.2f} s and {many:.2f} s")

    open_view(page, "forward")
    for kind, progressive in (("baseline", False), ("progressive", True)):
        large_file = directory / "big.jpg"
        noise = Image.effect_noise((8000, 6000), 30).convert("RGB")
        Image.blend(Image.open(file).resize(noise.size), noise, 0.12).save(
            large_file, quality=90, progressive=progressive
        )
        seconds = measure_seconds(partial(upload_file, page, large_file), 3)
        size = f"{large_file.stat().st_size / 1e6:.0f} MB"
        print_row(f"A 48-megapixel {kind} JPEG of {size}, from chosen to shown", f"{seconds:.2f} s")


def upload_file(page: Page, file: Path) -> None:
    with expect_new_scene(page):
        page.locator("#upload input").set_input_files(file)


def benchmark_tenfold(address: str) -> None:
    print_row("View (what grows tenfold)", "Usual, over HTTP", "Tenfold")
    for name, changes in TENFOLD.items():
        run = partial(fetch_scene_over_http, address, name, first_frame="coffee")
        default_seconds, tenfold_seconds = (
            measure_seconds(run, 2),
            time_once(partial(run, **changes)),
        )
        print_row(
            f"{name} ({list(changes)[-1]})",
            f"{default_seconds:.2f} s",
            f"{tenfold_seconds / default_seconds:.1f}x",
        )


def main() -> None:
    with launch_chromium() as browser, tempfile.TemporaryDirectory() as directory:
        benchmark_start_up(browser)
        with run_app_process() as (address, _):
            page = browser.new_page(viewport=LAPTOP)
            page.goto(address)
            wait_for_scene(page)
            client = Client(
                address, verbose=False, download_files=directory, analytics_enabled=False
            )
            benchmark_one_run(page, address, client, Path(directory))
            client.close()
            benchmark_tenfold(address)
