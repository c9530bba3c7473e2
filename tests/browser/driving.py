import base64
import io
import time

from playwright.sync_api import expect

import explorer as ex
from explorer.images import quantize_pixels, read_pixels
from scripts.browser import expect_new_scene

expect.set_options(timeout=30_000)


# These two find and read an element in one go. A locator takes two, and a scene may come between.
def get_bounding_box(page, selector, index=0):
    script = """([selector, index]) => [...document.querySelectorAll(selector)]
        .filter((element) => element.offsetWidth)[index]?.getBoundingClientRect().toJSON()"""
    return page.wait_for_function(script, arg=[selector, index]).json_value()


def read_canvas(page, name):
    script = "(name) => document.getElementById(name)?.toDataURL()"
    url = page.wait_for_function(script, arg=name).json_value()
    return read_pixels(io.BytesIO(base64.b64decode(url.partition(",")[2])), None)


def compute_noised_pixels(x0, t, schedule="linear", seed=0):
    return quantize_pixels(ex.add_noise(x0[None], t, ex.schedule(schedule), seed)[0])


def find_control(page, label):
    return page.get_by_label(label, exact=True).locator("visible=true")


def select_option(page, label, option):
    with expect_new_scene(page):
        find_control(page, label).click()
        page.get_by_role("option", name=option, exact=True).click()


def get_link(page):
    return page.evaluate(
        "async () => (await import('./explorer/assets/page/address.js')).buildLink()"
    )


def get_settings(page, view=None):
    """Return the effective settings of `view`, or of the visible view."""
    script = """async (view) => {
        const { getSettings, state } = await import('./explorer/assets/page/state.js');
        return getSettings(view ?? state.view);
    }"""
    return page.evaluate(script, view)


def wait_for_address(page):
    """Wait until the throttled write of the address has happened."""
    wait_until(lambda: page.evaluate("location.href") == get_link(page))


def go_back(page):
    """Press Back, and wait until the page has applied the earlier address."""
    with page.expect_response("**/explorer/links*"):
        page.go_back()
    page.wait_for_timeout(100)
    wait_for_address(page)


def draw_stroke(page, start, end):
    """Drag between two points, each in fractions of the drawing surface."""
    box = get_bounding_box(page, ".input.brush")
    for (x, y), press in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        press()


def upload_image(page, path):
    with page.expect_response("**/explorer/pictures*"):
        page.locator("#upload input").set_input_files(path)
    expect(page.get_by_title("Your photo")).to_have_attribute("aria-pressed", "true")


def click_preset(page, name):
    page.locator(f'[data-preset="{name}"]:visible').click()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
