import os

import pytest

from scripts.browser import INSTALL_HINT, LAPTOP, expect_new_scene, find_chromium, launch_chromium


@pytest.fixture(scope="package")
def browser():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(INSTALL_HINT)
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_page(browser, server):
    """Opens the app. Any script error, or any request to another host, fails the test."""
    address, contexts, errors = server[0], [], []

    def open_page(path="#v=2&view=forward&picture=astronaut", **options):
        contexts.append(browser.new_context(**{"viewport": LAPTOP} | options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "request",
            lambda r: r.url.startswith((address, "data:", "blob:")) or errors.append(r.url),
        )
        with expect_new_scene(page):
            page.goto(address + path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def page(open_page):
    return open_page()
