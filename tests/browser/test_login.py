"""Logging in, also inside an iframe, and signing out."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from explorer.server.app import run_server
from explorer.server.services import Services
from explorer.texts import format_text
from scripts.browser import expect_new_scene, wait_for_scene

PASSWORD_INPUT = "input[type=password]"


@pytest.fixture(scope="module")
def app_url():
    with run_server(Services("cpu"), auth="class:secret") as url:
        yield url


@pytest.fixture
def embedding_url(app_url, tmp_path):
    """A page on localhost with the app on 127.0.0.1 in an iframe: cross-site, as in Jupyter."""
    (tmp_path / "index.html").write_text(f'<iframe src="{app_url}" width=1200 height=700></iframe>')
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://localhost:{server.server_port}/"
        server.shutdown()


def submit_login(frame):
    frame.locator("input[type=text]").fill("class")
    frame.locator(PASSWORD_INPUT).fill("secret")
    frame.locator(PASSWORD_INPUT).press("Enter")


def has_stored_image(page):
    return "data:image" in page.evaluate("JSON.stringify(sessionStorage)")


def test_the_login_works_in_an_iframe_without_third_party_cookies(browser, embedding_url):
    with browser.new_context() as context:  # An incognito profile, which blocks them.
        page = context.new_page()
        page.goto(embedding_url)
        frame = page.frame_locator("iframe")
        with page.expect_popup() as popup:
            frame.get_by_role("link", name=format_text("page.login_in_new_tab")).click()
        popup.value.locator(PASSWORD_INPUT).wait_for()
        expect(popup.value.locator(".new-tab-link:visible")).to_have_count(0)
        popup.value.close()
        can_set_cookie = """() => {
            document.cookie = 'probe=1; SameSite=None; Secure';
            return document.cookie.includes('probe');
        }"""
        assert not page.frames[1].evaluate(can_set_cookie)
        submit_login(frame)
        frame.get_by_role("button", name="Sign out").click()
        frame.locator(PASSWORD_INPUT).wait_for()


def test_signing_out_clears_every_tab_and_ends_one_session(browser, app_url, image_file):
    with browser.new_context() as context, browser.new_context() as other_context:
        for each in (context, other_context):
            each.request.post(f"{app_url}login", form={"username": "class", "password": "secret"})
        pages = active_page, background_page, unloaded_page = [context.new_page() for _ in range(3)]
        for page in (active_page, background_page):
            page.goto(f"{app_url}#v=2&view=forward")
            wait_for_scene(page)
            with expect_new_scene(page):
                page.locator("#upload input").set_input_files(image_file)
            assert has_stored_image(page)
        unloaded_page.goto(f"{app_url}robots.txt")  # Same origin, but none of the app's scripts.
        stored_items = active_page.evaluate("({ ...sessionStorage })")
        unloaded_page.evaluate("(items) => void Object.assign(sessionStorage, items)", stored_items)
        assert has_stored_image(unloaded_page)
        active_page.get_by_role("button", name="Sign out").click()
        background_page.locator(PASSWORD_INPUT).wait_for()
        unloaded_page.goto(app_url)
        for page in pages:
            page.locator(PASSWORD_INPUT).wait_for()
            assert not has_stored_image(page)
        scene_url = f"{app_url}explorer/scenes/forward"
        statuses = [each.request.get(scene_url).status for each in (context, other_context)]
        assert statuses == [401, 200]

        submit_login(active_page)
        wait_for_scene(active_page)
        with expect_new_scene(active_page):
            active_page.locator("#upload input").set_input_files(image_file)
        active_page.reload()
        wait_for_scene(active_page)
        assert has_stored_image(active_page)  # The next user's upload survives a reload.
