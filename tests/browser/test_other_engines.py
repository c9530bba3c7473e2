"""A short journey in Firefox and WebKit, and the shape of formulas in all three engines."""

import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image

import explorer as ex
from explorer.images import quantize_pixels, read_pixels
from explorer.paths import ASSETS
from explorer.scene.equations import render_formula
from explorer.scene.symbols import SYMBOLS
from scripts.browser import SETTLED, open_tab
from tests.browser.driving import compute_noised_pixels, wait_until
from tests.browser.engines import launch_firefox, launch_webkit

ASTRONAUT = ex.load_image(ASSETS / "examples" / "astronaut.png")
EM, CELL = 57, 120
# Each formula in a cell of its own. Only its accent, in red, and that letter, in blue, show.
SPECIMENS = f"""document.body.insertAdjacentHTML("beforeend", `<div id="specimens"><style>
    #specimens {{ position: fixed; inset: 0; z-index: 9999; display: flex; background: white; }}
    #specimens div {{ flex: 0 0 {CELL}px; padding-top: 20px; }}
    #specimens math {{ font-size: {EM}px; }}
    #specimens * {{ color: white; }}
    #specimens mover mi {{ color: blue; }}
    #specimens mover mo {{ color: red; }}
</style>${{arguments[0].map((math) => `<div>${{math}}</div>`).join("")}}</div>`)"""
# For each title with a formula, by how many pixels its contents stick out above or below.
TITLES = """return [...document.querySelectorAll(".player .title:has(math)")]
    .filter((title) => title.offsetWidth)
    .map((title) => {
        const contents = document.createRange();
        contents.selectNodeContents(title);
        const [inner, outer] = [contents.getBoundingClientRect(), title.getBoundingClientRect()];
        return Math.max(outer.top - inner.top, inner.bottom - outer.bottom);
    })"""


def check_formulas(run, screenshot):
    """On the Reverse tab, whose titles have hats. Accents are measured by their ink."""
    wait_until(lambda: run("return document.fonts.status") == "loaded")
    overflows = run(TITLES)
    assert len(overflows) >= 3
    assert max(overflows) <= 1

    sources = [s.latex for s in SYMBOLS.values() if s.latex and "<mover" in render_formula(s.latex)]
    assert sources
    run(SPECIMENS, [str(render_formula(source)) for source in sources])
    pixels = np.asarray(Image.open(io.BytesIO(screenshot())).convert("RGB")).astype(int)
    run("document.getElementById('specimens').remove()")
    for index, source in enumerate(sources):
        red, _, blue = pixels[:CELL, index * CELL : (index + 1) * CELL].transpose(2, 0, 1)
        accent_y, accent_x = np.nonzero(red - blue > 128)
        letter_y, letter_x = np.nonzero(blue - red > 128)
        assert 0.02 < (letter_y.min() - accent_y.max()) / EM < 0.2, source
        assert abs(accent_x.mean() - letter_x.mean()) / EM < 0.15, source


def test_formulas_in_chromium(page):
    open_tab(page, "Reverse")

    def run_script(script, *arguments):
        return page.evaluate(
            f"(values) => (function () {{ {script} }})(...values)", list(arguments)
        )

    check_formulas(run_script, page.screenshot)


@pytest.mark.parametrize("launch", [launch_firefox, launch_webkit])
def test_journey(launch, server, image_file):
    with launch() as browser:

        def find_element(selector):
            wait_until(lambda: browser.driver.find_elements("css selector", selector))
            return browser.driver.find_element("css selector", selector)

        def wait_for_scene():
            wait_until(lambda: browser.run(f"return ({SETTLED})()"))

        def wait_for_pixels(name, pixels):
            def is_displayed():
                url = browser.run("return document.getElementById(arguments[0])?.toDataURL()", name)
                png = base64.b64decode((url or "").partition(",")[2])
                return png and torch.equal(read_pixels(io.BytesIO(png), None), pixels)

            wait_until(is_displayed)
            wait_for_scene()

        def click_tab(name):
            browser.driver.find_element(
                "xpath", f"//*[@class='tab-row']//*[@role='tab'][.='{name}']"
            ).click()

        browser.open(server[0] + "#v=2&view=forward&picture=astronaut")
        wait_for_pixels("forward-xt", compute_noised_pixels(ASTRONAUT, 150))

        slider = find_element("#t input[type=range]")
        browser.drag(slider, -round(slider.rect["width"] / 4))
        t = int(slider.get_property("value"))
        assert 200 < t < 300
        wait_for_pixels("forward-xt", compute_noised_pixels(ASTRONAUT, t))

        find_element("#upload input[type=file]").send_keys(str(image_file))
        x0 = ex.load_image(image_file)
        wait_for_pixels("forward-xt", compute_noised_pixels(x0, t))

        click_tab("Reverse")
        wait_for_pixels("reverse-xt", compute_noised_pixels(x0, t))
        find_element("#denoise").click()
        model = server[1].models.get_model("photo")
        run = ex.sample(
            model, "ddpm", steps=20, x=ex.add_noise(x0[None], t, model.schedule, seed=0), t=t
        )
        wait_for_pixels("reverse-xt", quantize_pixels(run.result[0]))
        check_formulas(browser.run, browser.screenshot)

        click_tab("Schedules")
        wait_until(lambda: "Ends in noise" in find_element("body").text)
        wait_for_scene()

        browser.driver.refresh()
        wait_until(lambda: "Ends in noise" in find_element("body").text)
        click_tab("Forward")
        wait_for_pixels("forward-xt", compute_noised_pixels(x0, t))
