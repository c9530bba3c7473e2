"""Drives the app in the system's Chromium, for the tests, benchmarks and recording."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

INSTALL_HINT = "Chromium is missing: run `apt-get install chromium`, or set CHROMIUM to its path."
LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 375, "height": 667}
SETTLED = """() => [...document.querySelectorAll('.player')].some((player) =>
    player.offsetWidth && player.ariaBusy === 'false' && !player.matches('.receiving')
    && player.dataset.view == new URLSearchParams(location.hash).get('view')
    && [...player.querySelectorAll('.overlay')].every((overlay) => overlay.style.width))"""


def find_chromium() -> str | None:
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def launch_chromium() -> Iterator[Browser]:
    flags = [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        "--disable-gpu",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_chromium() or sys.exit(INSTALL_HINT), args=flags
        )


@contextlib.contextmanager
def run_app_process(*arguments: str) -> Iterator[tuple[str, int]]:
    """Run `python app.py`, or `arguments`, in a subprocess, and yield its URL and process id."""
    command = [sys.executable, *(arguments or [str(Path(__file__).parent.parent / "app.py")])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as app:
        try:
            assert app.stdout
            tokens = app.stdout.readline().split()
            yield next(token for token in tokens if token.startswith("http")), app.pid
        finally:
            app.terminate()


def wait_for_scene(page: Page) -> None:
    """Wait until the visible view has its complete scene, plots included."""
    page.wait_for_function(SETTLED, timeout=120_000, polling=50)


@contextlib.contextmanager
def expect_new_scene(page: Page) -> Iterator[None]:
    """Expect the block to request a scene, and wait for that scene on exit."""
    with page.expect_request("**/explorer/scenes/*"):
        yield
    wait_for_scene(page)


def open_tab(page: Page, name: str) -> None:
    """Click a tab or a view of the selected tab, opening "More views" if that hides it."""
    tab = page.get_by_role("tab", name=name, exact=True)
    if not tab.is_visible():
        page.locator(".more-views").click()
    tab.click()
    wait_for_scene(page)


def open_view(page: Page, name: str, wait: bool = True, **changes: object) -> None:
    """Open a view with `changes` as overrides, as a preset does, and start it."""
    script = (
        "async (values) => (await import('./explorer/assets/page/state.js')).openView(...values)"
    )
    page.evaluate(script, [name, changes])
    if wait:
        wait_for_scene(page)
