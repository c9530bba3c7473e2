"""Firefox and WebKit, as Debian ships them, behind one small interface.

Playwright drives only its own builds of these two. Selenium drives WebKit, and Mozilla's
Marionette client drives Firefox, for which Debian has no geckodriver.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytest
from marionette_driver.marionette import Marionette
from selenium.webdriver import ActionChains, WebKitGTK, WebKitGTKOptions, WebKitGTKService

from scripts.browser import LAPTOP


@dataclass
class Engine:
    """`driver` has what both clients share: find_element, refresh and set_window_rect."""

    driver: Any
    open: Callable[[str], None]
    run: Callable[..., Any]
    drag: Callable[[Any, int], None]  # From an element's centre, this many pixels to the right.
    screenshot: Callable[[], bytes]


def _find_program(*names, package):
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{names[0]} is missing: run `apt-get install {package}`.")
    return path


@contextmanager
def launch_firefox():
    path = _find_program("firefox-esr", "firefox", package="firefox-esr")
    logs = tempfile.TemporaryDirectory()  # Marionette deletes whatever stands at its log's path.
    driver = Marionette(bin=path, port=0, headless=True, gecko_log=logs.name)

    def run_script(script, *arguments):
        return driver.execute_script(script, arguments, sandbox=None)

    def drag_element(element, distance):
        mouse = driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(0, 0, origin=element).pointer_down()
        mouse.pointer_move(distance, 0, origin=element).pointer_up().perform()

    try:
        driver.start_session({"strictFileInteractability": False})  # The input is hidden.
        driver.set_window_rect(**LAPTOP)
        yield Engine(
            driver,
            driver.navigate,
            run_script,
            drag_element,
            lambda: driver.screenshot(format="binary", full=False),
        )
    finally:
        driver.cleanup()


@contextmanager
def _start_virtual_screen():
    command = [
        _find_program("Xvfb", package="xvfb"),
        "-displayfd",
        "1",
        "-screen",
        "0",
        "1920x1200x24",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as screen:
        try:
            yield f":{screen.stdout.readline().strip()}"
        finally:
            screen.terminate()


@contextmanager
def launch_webkit():
    path = _find_program("WebKitWebDriver", package="webkit2gtk-driver")
    with _start_virtual_screen() as display:
        service = WebKitGTKService(path, env=os.environ | {"DISPLAY": display})
        with WebKitGTK(WebKitGTKOptions(), service) as driver:

            def drag_element(element, distance):
                mouse = ActionChains(driver).click_and_hold(element)
                mouse.move_to_element_with_offset(element, distance, 0).release().perform()

            driver.set_window_rect(**LAPTOP)
            yield Engine(
                driver,
                driver.get,
                driver.execute_script,
                drag_element,
                driver.get_screenshot_as_png,
            )
