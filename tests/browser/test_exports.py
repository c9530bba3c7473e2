import base64
import csv
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from math_core import LatexToMathML
from PIL import Image, ImageSequence
from playwright.sync_api import expect

import explorer as ex
from explorer.images import quantize_pixels, read_pixels
from explorer.paths import ASSETS
from explorer.scene.equations import render_formula
from explorer.texts import format_text
from scripts.browser import PHONE, expect_new_scene, open_tab, open_view, wait_for_scene
from tests.browser.driving import compute_noised_pixels, find_control, read_canvas


@pytest.fixture
def uploaded_page(page, image_file):
    with expect_new_scene(page):
        page.locator("#upload input").set_input_files(image_file)
    page.locator("#t input").fill("420")
    page.get_by_role("button", name="Export", exact=True).click()
    return ex.load_image(image_file)


def download_file(page, button, directory):
    with page.expect_download() as event:
        page.get_by_role("button", name=button, exact=True).click()
    event.value.save_as(path := directory / event.value.suggested_filename)
    return path


def get_pixels(image):
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)


def contains_image(screenshot, image):
    """Return whether `screenshot` contains `image`, with each pixel enlarged to a block."""
    first, last = ((screenshot == image[:, i, i, None, None]).all(0).nonzero() for i in (0, -1))
    if not len(first) or not len(last):
        return False
    (top, left), (bottom, right) = first[0], last[-1]
    blocks = screenshot[:, top : bottom + 1, left : right + 1]
    return torch.equal(blocks.unique_consecutive(dim=1).unique_consecutive(dim=2), image)


def test_a_frame_is_the_stage_with_true_pixels_even_from_a_phone(page, uploaded_page, tmp_path):
    x_t = compute_noised_pixels(uploaded_page, 420)
    laptop = read_pixels(download_file(page, "Frame", tmp_path), None)
    assert laptop.shape[2] >= 1600
    assert contains_image(laptop, x_t)
    # The lower part has the plots, in whose curves the signal's colour comes.
    curves = laptop[:, -laptop.shape[1] // 5 :]
    assert (curves == torch.tensor([0x1D, 0x63, 0xD8])[:, None, None]).all(0).sum() > 500
    page.set_viewport_size(PHONE)
    assert torch.equal(read_pixels(download_file(page, "Frame", tmp_path), None), laptop)

    page.get_by_role("combobox", name=format_text("home.pictures")).select_option(
        label="Noisy image x_t"
    )
    pane = read_pixels(download_file(page, "Frame", tmp_path), None)
    assert pane.shape[2] >= 1600
    assert contains_image(pane, x_t)
    assert torch.equal(
        read_pixels(download_file(page, format_text("home.pixels"), tmp_path), None), x_t
    )
    *_, middle, _, _, end = read_pixels(download_file(page, "Filmstrip", tmp_path), None).chunk(
        6, dim=2
    )
    assert contains_image(middle, compute_noised_pixels(uploaded_page, 400))
    assert contains_image(end, compute_noised_pixels(uploaded_page, 1000))
    expect(page.locator("#t input")).to_have_value("420")


def test_the_page_still_responds_after_an_export(page, uploaded_page, tmp_path):
    download_file(page, "Frame", tmp_path)
    page.keyboard.press("Escape")
    page.get_by_title("Rocket").click()
    expect(page.get_by_title("Rocket")).to_have_attribute("aria-pressed", "true")
    open_tab(page, "Reverse")
    expect(page.locator("#reverse-view .where")).to_contain_text("t = 420")


def test_an_animation_has_each_position_of_the_timeline(page, uploaded_page, tmp_path):
    page.keyboard.press("Escape")
    open_view(page, "reverse", steps=1)
    page.get_by_role("button", name="Export", exact=True).click()
    with Image.open(download_file(page, "Animated PNG", tmp_path)) as animation:
        start, end = map(get_pixels, ImageSequence.Iterator(animation))
    assert start.shape[2] >= 1600
    assert contains_image(
        start[:, : 3 * start.shape[1] // 5], compute_noised_pixels(uploaded_page, 420)
    )
    assert not torch.equal(start, end)


def test_plots_equations_and_code_are_those_of_this_position(
    page, uploaded_page, image_file, monkeypatch
):
    directory = image_file.parent
    with download_file(page, "CSV", directory).open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["series", *map(format_text, ("quantity.pixel_value", "quantity.density"))]
    x_t = ex.add_noise(uploaded_page[None], 420, ex.schedule(), seed=0)
    densities = [float(y) for name, _, y in rows if name == format_text("forward.legend.mix")]
    expected = x_t.histc(51, -3.2, 3.2) / x_t.numel() / (6.4 / 51)
    assert densities == pytest.approx(expected.tolist(), abs=2e-3)

    svg = ElementTree.parse(download_file(page, "SVG", directory)).getroot()
    assert not svg.findall(".//{*}foreignObject") + svg.findall(".//{*}image")
    assert "pixel value" in "".join(svg.itertext())
    marks = svg.find(".//{*}clipPath[@id]/../{*}g[@clip-path]/{*}path[@stroke-linejoin]")
    floor, *tops = (float(y) for y in re.findall(r",([-\d.]+)", marks.get("d")))
    heights = floor - torch.tensor(tops[:-1:2])
    torch.testing.assert_close(
        heights / heights.sum(), expected / expected.sum(), atol=1e-3, rtol=0
    )
    assert Image.open(download_file(page, "PNG", directory)).size == (1920, 1080)

    latex, now = find_control(page, "Equations as LaTeX").input_value(), ex.schedule().at(420)
    assert rf"{now.a:.3f} \, x_0 + {now.sigma:.3f} \, \varepsilon" in latex
    assert latex.isascii()
    assert LatexToMathML().convert_with_local_state(latex[2:-2], displaystyle=True)

    monkeypatch.chdir(directory)
    image_file.rename("your-photo.jpg")
    exec(find_control(page, "Show the code").input_value(), names := {})
    assert torch.equal(quantize_pixels(names["result"][0]), read_canvas(page, "forward-xt"))


def test_numbers_and_formulas_convert_to_plain_text_and_latex(browser, server):
    script = """async ([equation, title, numbers]) => {
        const { extractLatex, toPlainText } = await import("./assets/page/plain-text.js");
        const parsed = (innerHTML) => Object.assign(document.createElement("div"), { innerHTML });
        return [
            toPlainText(parsed(title)),
            ...numbers.map((n) => extractLatex(parsed(equation), () => n)),
        ];
    }"""
    title = render_formula(r"\sqrt{1 - \bar\alpha_{t-1}} \hat x_0 / \frac{a^2}{\sigma_t^2}")
    numbers = {
        "−4.0e−05": r"{-4.0 \times 10^{-5}}",
        "1.2e+10": r"{1.2 \times 10^{10}}",
        "1,000": "1{,}000",
        "52%": r"52\%",
        "−inf": r"-{\infty}",
    }
    arguments = [str(render_formula(r"\live{n}{plain}", large=True)), str(title), list(numbers)]
    with browser.new_page() as page:
        page.goto(server[0] + "explorer/page-data")  # Any small file of the app's will do.
        plain_text, *displays = page.evaluate(script, arguments)
    assert plain_text.replace(" ", "") == "√(1−ᾱ_(t−1))x̂_0/(a^2)/(σ_t^2)"
    assert displays == [rf"\[ {latex} \]" for latex in numbers.values()]


def test_the_korean_font_is_loaded_and_exported_only_with_korean(page, tmp_path):
    loaded = """[...document.fonts].filter((font) => font.status === "loaded")
        .filter((font) => font.family.includes("Explorer Korean")).length"""
    assert page.evaluate(loaded) == 0
    with expect_new_scene(page):
        page.get_by_role("button", name="한국어").click()
    page.wait_for_function(f"{loaded} === 2")
    page.get_by_role("button", name="내보내기").click()
    font = base64.b64encode((ASSETS / "fonts" / "korean-bold.woff2").read_bytes())
    for button in ("SVG", "HTML 파일"):
        assert font in download_file(page, button, tmp_path).read_bytes()


def test_the_html_file_scrubs_offline(page, uploaded_page, browser, tmp_path):
    file, errors = download_file(page, "HTML file", tmp_path), []
    with browser.new_context(offline=True) as context:
        offline = context.new_page()
        offline.set_default_timeout(60_000)
        offline.on("pageerror", lambda error: errors.append(error))
        offline.on(
            "request", lambda r: r.url.startswith(("file:", "data:")) or errors.append(r.url)
        )
        offline.goto(file.as_uri())
        wait_for_scene(offline)
        assert torch.equal(
            read_canvas(offline, "forward-xt"), compute_noised_pixels(uploaded_page, 420)
        )
        offline.keyboard.press("ArrowRight")
        assert torch.equal(
            read_canvas(offline, "forward-xt"), compute_noised_pixels(uploaded_page, 421)
        )
    assert not errors


def test_a_link_restores_the_view_but_never_the_upload(open_page, page, uploaded_page, server):
    page.keyboard.press("Escape")
    open_view(page, "reverse", sampler="heun", steps=3, t=77, schedule="cosine", seed=4, clip="on")
    page.locator("#reverse-view .timeline input").fill("2")
    page.get_by_role("button", name="Export", exact=True).click()
    link = find_control(page, "Link").input_value().removeprefix(server[0])
    assert "picture=" not in link

    other = open_page(link + "&eta=<i>")
    expect(other.locator("#reverse-view .where")).to_contain_text("Step 2 of 3")
    expect(other.locator(".banner")).to_contain_text(
        "“η, for DDIM” must be a number in [0, 1], got '<i>'"
    )
    for label, value in (("Sampler", "Heun"), ("Schedule", "Cosine"), ("Seed", "4")):
        expect(find_control(other, label)).to_have_value(value)
    open_tab(other, "Forward")
    other.goto(server[0] + link)
    expect(other.locator("#reverse-view .where")).to_be_visible()
    expect(other.locator(".banner")).to_be_hidden()
    other.locator("#reverse-view .timeline input").fill("0")
    cat = ex.load_image(ex.example_file("cat"))
    assert torch.equal(
        read_canvas(other, "reverse-xt"), compute_noised_pixels(cat, 77, "cosine", 4)
    )
