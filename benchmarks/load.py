"""Load tests of one server over loopback, on Linux.

`python -m benchmarks.load --students N` prints only the table of a class of N students.
"""

import argparse
import asyncio
import contextlib
import io
import json
import random
import re
import statistics
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlencode, urlsplit

import aiohttp
from PIL import Image
from playwright.async_api import Browser, async_playwright

from benchmarks.classroom import create_photo, print_class_table
from benchmarks.network import RUN
from benchmarks.timing import print_row, read_memory_megabytes
from scripts.browser import (
    PHONE,
    SETTLED,
    find_chromium,
    launch_chromium,
    run_app_process,
    wait_for_scene,
)
from scripts.scenes import take_messages

LINKS = ("draw", "forward", "reverse", "guesses", "guidance", "compare", "race", "bound")
LINKS += ("particles", "paths")
STUDENT_COUNT, WINDOW_SECONDS = 300, 10
CONCURRENT_UPLOADS, VISIT_COUNT = 30, 2000
SHORT_RUNS = {"forward": {}, "reverse": {"steps": 3}, "term": {"calls": 4}, "rate": {"calls": 3}}


def create_client(address: str, name: object) -> aiohttp.ClientSession:
    """Return a client with a browser's six connections and name. It does not decompress."""
    connections = aiohttp.TCPConnector(limit=6)
    headers = {"X-Visitor": str(name), "Accept-Encoding": "gzip"}
    return aiohttp.ClientSession(
        address, connector=connections, headers=headers, auto_decompress=False
    )


async def fetch_bytes(client: aiohttp.ClientSession, path: str, body: object = None) -> bytes:
    method = "GET" if body is None else "POST"
    data = body if isinstance(body, bytes | None) else json.dumps(body)
    async with client.request(method, path, data=data, raise_for_status=True) as response:
        return await response.read()


async def read_scene(
    client: aiohttp.ClientSession, view: str, settings: object
) -> tuple[str, float]:
    """Read a scene to its last frame, and return its status and the time of its end."""
    buffer, status = bytearray(), ("incomplete", 0.0)
    async with client.post(f"explorer/scenes/{view}", json=settings) as response:
        async for chunk in response.content.iter_any():
            buffer += chunk
            for message in take_messages(buffer):
                if message["kind"] in ("End", "Failure"):
                    status = (message.get("cause", "finished"), time.perf_counter())
    return status


def summarize_outcomes(outcomes: list[tuple[str, float]]) -> list[str]:
    statuses, waits = zip(*outcomes, strict=True)
    percentile_95 = statistics.quantiles(waits, n=20)[-1]
    return [
        ", ".join(f"{count} {status}" for status, count in Counter(statuses).most_common()),
        f"half in {statistics.median(waits):.2f} s, 95% in {percentile_95:.2f} s",
    ]


async def list_page_files(address: str) -> list[str]:
    """Return the paths that Chromium requests when it opens the page."""

    def visit_page() -> list[str]:
        with launch_chromium() as browser:
            page, requests = browser.new_page(), []
            page.on("requestfinished", lambda request: requests.append(request))
            page.goto(f"{address}#v=2&view=integrator")
            wait_for_scene(page)
            paths = (r.url.removeprefix(address) for r in requests if r.method == "GET")
            return [
                path for path in dict.fromkeys(paths) if not re.match("data:|explorer/scenes", path)
            ]

    return await asyncio.to_thread(visit_page)


async def simulate_lecture(address: str, process: int) -> None:
    """Each link reloads the page: first with a cold cache, and then with conditional requests."""
    files, rng = await list_page_files(address), random.Random(0)
    revalidated_paths = [""] + [path for path in files if path.startswith("explorer/")]

    async def follow_link(
        client: aiohttp.ClientSession, view: str, etags: dict[str, str]
    ) -> tuple[str, float]:
        async def send_requests(path: str) -> None:
            async with client.get(path, headers={"If-None-Match": etags.get(path, "")}) as response:
                await response.read()
                etags[path] = response.headers.get("ETag", "")

        await asyncio.sleep(rng.uniform(0, WINDOW_SECONDS))
        start = time.perf_counter()
        await asyncio.gather(*map(send_requests, revalidated_paths if etags else files))
        link = await fetch_bytes(
            client, "explorer/links", urlencode({"v": 2, "view": view, "seed": 7})
        )
        status, end = await read_scene(client, view, json.loads(link)["settings"])
        return status, end - start

    async with contextlib.AsyncExitStack() as stack:
        clients = [
            (await stack.enter_async_context(create_client(address, n)), {})
            for n in range(STUDENT_COUNT)
        ]
        rounds = [
            await asyncio.gather(*(follow_link(c, view, t) for c, t in clients)) for view in LINKS
        ]
    peak = f"peak {read_memory_megabytes(process, 'VmHWM')} MB"
    print_row(
        f"{STUDENT_COUNT} visitors, {len(LINKS)} links",
        *summarize_outcomes([o for r in rounds for o in r]),
        peak,
    )
    print_row("Of these, the first link, from a cold cache", *summarize_outcomes(rounds[0]), "")


async def simulate_uploads(address: str, process: int) -> None:
    """Each visit opens the page, uploads a photo that is new to the server, and runs a view."""
    outcomes, memory, indices = [], [], iter(range(VISIT_COUNT))

    async def run_visits() -> None:
        for index in indices:
            view, start = list(SHORT_RUNS)[index % len(SHORT_RUNS)], time.perf_counter()
            async with create_client(address, index) as client:
                await fetch_bytes(client, "")
                name = json.loads(
                    await fetch_bytes(client, "explorer/pictures", create_photo(index))
                )["name"]
                status, end = await read_scene(client, view, SHORT_RUNS[view] | {"picture": name})
            outcomes.append((status, end - start))
            if len(outcomes) % (VISIT_COUNT // 5) == 0:
                memory.append(str(read_memory_megabytes(process)))

    await asyncio.gather(*(run_visits() for _ in range(CONCURRENT_UPLOADS)))
    memory_summary = f"{', '.join(memory)} MB, by fifths"
    print_row(
        f"{CONCURRENT_UPLOADS} at a time with own photos, {VISIT_COUNT} visits",
        *summarize_outcomes(outcomes),
        memory_summary,
    )


async def simulate_browsers(address: str, process: int) -> None:
    """Each student has a browser context of their own, on the same cores."""

    async def visit_page(browser: Browser, index: int) -> tuple[str, float]:
        page = await browser.new_page(viewport=PHONE)
        page.set_default_timeout(600_000)
        await page.goto(f"{address}#v=2&view=reverse&run=false")
        await page.wait_for_function(SETTLED, polling=500)
        file = {"name": "photo.jpg", "mimeType": "image/jpeg", "buffer": create_photo(index)}
        async with page.expect_request("**/explorer/scenes/*"):
            await page.locator("#upload input").set_input_files(file)
        await page.wait_for_function(SETTLED, polling=500)
        _, seconds, *_ = await page.evaluate(RUN, ["reverse", {}])
        has_ended = await page.get_by_text("Step 20 of 20").count()
        return "finished" if has_ended else "failed", seconds

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=find_chromium())
        outcomes = await asyncio.gather(
            *(visit_page(browser, n) for n in range(CONCURRENT_UPLOADS))
        )
    peak = f"peak {read_memory_megabytes(process, 'VmHWM')} MB"
    print_row(
        f"{CONCURRENT_UPLOADS} real pages denoise own photos at once",
        *summarize_outcomes(outcomes),
        peak,
    )


async def simulate_unread_streams(address: str, process: int) -> None:
    url, writers = urlsplit(address), []
    for seed in range(64):
        _, writer = await asyncio.open_connection(url.hostname, url.port)
        query = urlencode({"settings": json.dumps({"steps": 1000, "seed": seed})})
        writer.write(f"GET /explorer/scenes/reverse?{query} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        writer.transport.pause_reading()
        writers.append(writer)
    await asyncio.sleep(10)
    async with create_client(address, "another") as client:
        start = time.perf_counter()
        status, end = await read_scene(client, "reverse", {})
    peak = f"peak {read_memory_megabytes(process, 'VmHWM')} MB"
    print_row(
        "A denoise beside one client's 64 unread streams", status, f"{end - start:.2f} s", peak
    )


def create_concurrent_load(title: str, count: int, path: str, body: Callable[[], object]) -> Any:
    async def send_requests(address: str, process: int) -> None:
        async def send_request(index: int) -> None:
            async with create_client(address, index) as client:
                await fetch_bytes(client, path, content)

        content, before, start = body(), read_memory_megabytes(process), time.perf_counter()
        await asyncio.gather(*map(send_request, range(count)))
        seconds, peak = time.perf_counter() - start, read_memory_megabytes(process, "VmHWM")
        memory = f"{before} MB, peak {peak}, then {read_memory_megabytes(process)}"
        print_row(title, f"{count} finished", f"all in {seconds:.2f} s", memory)

    return send_requests


def create_huge_png() -> bytes:
    Image.new("RGB", (11_900, 10_000), "teal").save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


LOADS: list[Callable[[str, int], Awaitable[None]]] = [
    simulate_lecture,
    simulate_uploads,
    simulate_browsers,
    simulate_unread_streams,
    create_concurrent_load(
        "30 HTML exports", 30, "explorer/offline", lambda: {"plots": True, "position": 0}
    ),
    create_concurrent_load("Four 119-megapixel PNGs", 4, "explorer/pictures", create_huge_png),
]


def main() -> None:
    print_row("Load", "Runs", "Until the result", "The server's memory")
    for load in LOADS:
        with run_app_process() as (address, process):
            asyncio.run(load(address, process))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time a class whose requests all differ.")
    parser.add_argument("--students", type=int, nargs="+", default=[30, 100, 300], metavar="N")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print_class_table(arguments.students, arguments.device)
