"""The exported site, under a sub-path of a plain file server."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

import explorer as ex
from explorer.cli import main
from explorer.core.forward import sample_forward_noise
from explorer.images import example_file, normalize_pixels, quantize_pixels
from explorer.static_site import output_directory
from explorer.texts import load_catalogue
from explorer.views.catalogue import VIEWS
from scripts.browser import LAPTOP, PHONE, expect_new_scene, wait_for_scene
from tests.browser.driving import (
    click_preset,
    compute_noised_pixels,
    get_settings,
    read_canvas,
    wait_for_address,
)

VIEW_NAMES = ("forward", "true_step")


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def site_url(tmp_path_factory):
    root = tmp_path_factory.mktemp("www")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(output_directory, "MAX_FILE_BYTES", 1_000_000)  # So that scenes have parts.
        main(["export-site", str(root / "course" / "ddpm"), "--views", ",".join(VIEW_NAMES)])
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/course/ddpm/"
        server.shutdown()


@pytest.fixture
def open_site(browser, site_url):
    """Fails on a script error, a missing file, and any request but a GET below the sub-path."""
    contexts, errors = [], []

    def check_request(request):
        is_local = request.url.startswith((site_url, "data:", "blob:"))
        if not is_local or request.method != "GET" or "?" in request.url:
            errors.append(request.url)

    def open_site(fragment="", **options):
        contexts.append(browser.new_context(**{"viewport": LAPTOP} | options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", check_request)
        page.on("response", lambda response: response.status < 400 or errors.append(response.url))
        page.goto(site_url + fragment)
        wait_for_scene(page)
        return page

    yield open_site
    for context in contexts:
        context.close()
    assert not errors


def test_link_shows_the_pixels_that_python_computes(open_site):
    page = open_site("#v=2&view=forward&picture=cat&schedule=cosine&position=300")
    expected = compute_noised_pixels(ex.load_image(example_file("cat")), 300, "cosine")
    assert torch.equal(read_canvas(page, "forward-xt"), expected)
    expect(page.locator(".banner")).to_have_count(0)

    with expect_new_scene(page):
        page.locator(".chips").get_by_text("Sigmoid").click()
    expected = compute_noised_pixels(ex.load_image(example_file("cat")), 300, "sigmoid")
    assert torch.equal(read_canvas(page, "forward-xt"), expected)


def test_link_without_a_precomputed_run_names_the_differences(open_site):
    page = open_site("#v=2&view=true_step&shape=moons&seed=7")
    expect(page.locator(".banner")).to_contain_text("These differ: Seed.")
    assert get_settings(page).items() >= {"shape": "moons", "seed": 0}.items()
    page.evaluate("location.hash = 'v=2&view=race'")
    expect(page.locator(".banner")).to_contain_text("does not include")


@pytest.mark.parametrize(("view", "language"), [("forward", "en"), ("true_step", "ko")])
def test_every_preset_shows_its_takeaway(open_site, view, language):
    page = open_site(f"#v=2&view={view}", locale=language)
    for name in VIEWS[view].presets:
        with expect_new_scene(page):
            click_preset(page, name)
        text = load_catalogue(language)[f"{view}.preset.{name}.takeaway"]
        expect(page.locator(".takeaway:visible")).to_contain_text(text.partition("$")[0])
    assert not set("\ue000\ue001\ue002") & set(page.content())


def test_photo_is_noised_in_the_browser(open_site, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (90, 120, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    (tmp_path / "notes.png").write_text("not an image")
    page = open_site("#v=2&view=forward&walk=true&position=300", viewport=PHONE)
    with expect_new_scene(page):
        page.locator("#upload input").set_input_files(tmp_path / "photo.png")

    x0 = normalize_pixels(torch.from_numpy(pixels).permute(2, 0, 1))[None]
    noise = sample_forward_noise(torch.zeros(1, 3, 256, 256), 0)[..., :90, :120]
    expected = quantize_pixels(ex.add_noise(x0, 300, ex.schedule("linear"), noise=noise)[0])
    assert torch.equal(read_canvas(page, "forward-xt"), expected)
    assert "…" not in page.locator(".player:visible").inner_text()  # No slot lacks its track.
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    wait_for_address(page)
    page.reload()
    wait_for_scene(page)
    page.locator("#upload input").set_input_files(tmp_path / "notes.png")
    expect(page.locator(".picker-alert")).to_contain_text("cannot read the file")
    assert torch.equal(read_canvas(page, "forward-xt"), expected)


def test_guided_path_search_overview_and_language_switch(open_site):
    page = open_site()
    page.locator(".guide").click()
    page.locator(".option").nth(1).click()
    expect(page.locator(".banner.right")).to_be_visible()
    with expect_new_scene(page):
        page.get_by_role("button", name="한국어").click()
    expect(page.locator(".takeaway")).to_have_text(load_catalogue("ko")["forward.takeaway"])

    page.locator(".open-overview").click()
    expect(page.locator(".views button")).to_have_count(len(VIEW_NAMES))
    page.keyboard.press("Escape")
    page.locator(".open-search").click()
    page.keyboard.type("true step")
    with expect_new_scene(page):
        page.keyboard.press("Enter")
    expect(page.locator("#true_step-view .player")).to_be_visible()
    expect(page.locator("#true_step-view .input")).to_have_count(0)
