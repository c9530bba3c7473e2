"""Presets and links stay in their view, and nothing that the user made is lost."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from explorer.texts import format_text
from scripts.browser import PHONE, open_tab, open_view, wait_for_scene
from tests.browser.driving import (
    click_preset,
    draw_stroke,
    find_control,
    get_bounding_box,
    get_settings,
    go_back,
    select_option,
    upload_image,
    wait_for_address,
    wait_until,
)


def test_the_model_and_t_of_a_link_stay_in_its_view(open_page, image_file):
    page = open_page("#v=2&view=reverse&model=fashion&t=700&schedule=cosine&run=false")
    other = get_settings(page, "guesses")
    assert (other["model"], other["schedule"]) == ("auto", "linear")
    open_tab(page, "Forward")
    expect(page.locator("#t input")).to_have_value("150")
    open_tab(page, "Reverse")
    expect(page.locator(".player:visible .model")).to_contain_text("fashion")
    upload_image(page, image_file)
    expect(page.locator(".player:visible .model")).to_contain_text("photo")
    assert get_settings(page)["t"] == 700


def test_a_selected_model_carries_only_to_starts_of_the_same_kind(page):
    open_view(page, "reverse", source="noise", run=False)
    page.locator(".more:visible > button").click()
    select_option(page, "Model", "fashion")
    assert [get_settings(page, view)["model"] for view in ("draw", "bound")] == ["fashion", "auto"]


def test_back_and_reload_keep_the_latest_image_and_drawing(page, image_file):
    upload_image(page, image_file)
    open_view(page, "inpaint", run=False)
    open_tab(page, "Schedules")
    open_tab(page, "Reverse")
    draw_stroke(page, (0.1, 0.1), (0.3, 0.2))
    page.get_by_title("Rocket").click()
    expected = get_settings(page)
    go_back(page)
    page.reload()
    wait_for_scene(page)
    go_back(page)
    assert "view=inpaint" in page.url
    assert get_settings(page) == expected
    expect(page.get_by_title("Your photo")).to_be_visible()


def test_back_restores_a_drawing_that_a_link_covered(page, server):
    open_view(page, "inpaint", run=False)
    draw_stroke(page, (0.1, 0.1), (0.3, 0.2))
    expected = get_settings(page)["mask"]
    wait_for_address(page)
    page.goto(server[0] + "#v=2&view=inpaint&mask=w2+500,500&run=false")
    wait_until(lambda: get_settings(page)["mask"] == "w2 500,500")
    go_back(page)
    assert get_settings(page)["mask"] == expected


def test_a_stopped_run_stays_stopped_after_a_reload(page):
    open_view(page, "reverse", wait=False, source="noise", model="fashion", steps=1000, seed=31)
    slider = page.locator("#reverse-view .timeline input")
    wait_until(lambda: int(slider.input_value()) > 1)
    page.get_by_role("button", name="Stop").click()
    stopped_at = int(slider.input_value())
    page.reload()
    wait_for_scene(page)
    assert stopped_at <= int(slider.input_value()) < int(slider.get_attribute("max"))


def test_strokes_keep_their_colour_until_the_scene_has_them(page):
    open_view(page, "redraw", wait=False, colour="#25557c")
    get_bounding_box(page, ".input.brush")
    page.route("**/scenes/*", lambda route: None)  # The next scene never arrives.
    for y in (0.2, 0.4):
        draw_stroke(page, (0.1, y), (0.5, y))
    expect(page.locator(".stroke polyline")).to_have_count(2)
    expect(page.locator(".stroke polyline").first).to_have_css("stroke", "rgb(37, 85, 124)")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".stroke polyline")).to_have_count(1)


def test_a_sample_needs_a_finished_run_and_never_replaces_the_upload(open_page, image_file):
    page = open_page(viewport=PHONE, has_touch=True, reduced_motion="reduce")
    upload_image(page, image_file)
    open_view(page, "draw", wait=False, seed=32)
    page.locator("#draw-view .gallery").wait_for()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".send:visible")).to_have_count(0)
    page.locator("#draw-view .play").click()
    button = page.locator(".send:visible").first
    expect(button).not_to_have_css("opacity", "0", timeout=120_000)
    button.tap()
    expect(page.get_by_title("Your generated image")).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_title("Your photo")).to_be_visible()


def test_a_verdict_is_withdrawn_while_the_settings_differ(page):
    page.locator("[data-quiz=variance]:visible").click()
    page.get_by_role("button", name=format_text("guide.false"), exact=True).click()
    banner = page.locator(".banner")
    expect(banner).to_contain_text(format_text("quiz.variance.why"))
    select_option(page, "Schedule", "Cosine")
    expect(banner).not_to_contain_text(format_text("quiz.variance.why"))
    banner.get_by_role("button", name="Restore the settings").click()
    expect(banner).to_contain_text(format_text("quiz.variance.why"))
    expect(find_control(page, "Schedule")).to_have_value("Linear")


def test_a_number_box_sets_the_value_that_it_shows(page):
    open_view(page, "reverse", run=False, steps=1000)
    box = page.locator("#control-reverse-t input[type=number]")
    box.fill("5000")
    box.blur()
    wait_until(lambda: get_settings(page)["t"] == 1000)
    expect(box).to_have_value("1000")
    expect(page.locator(".complaint")).to_have_count(0)
    assert find_control(page, "Steps").evaluate("(box) => box.scrollWidth <= box.clientWidth")


def test_a_phone_shows_errors_and_offers_the_result(open_page):
    page = open_page(viewport=PHONE)
    find_control(page, "Seed").fill("-1")
    expect(page.locator(".complaint")).to_be_in_viewport()
    find_control(page, "Seed").fill("1")
    page.get_by_role("button", name="Show the result").click()
    expect(page.locator("#forward-xt")).to_be_in_viewport(ratio=1)
    click_preset(page, "walk")
    expect(page.locator("#forward-xt")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("size", [(1000, 100), (100, 1000)])
def test_a_panorama_stays_inside_its_panes(page, tmp_path, size):
    Image.new("RGB", size, "teal").save(tmp_path / "panorama.png")
    upload_image(page, tmp_path / "panorama.png")
    overflow = """() => Math.max(...[...document.querySelectorAll('.frame')]
        .filter((frame) => frame.offsetWidth).flatMap((frame) => ['figure', '.stage'].map((outer) =>
            frame.getBoundingClientRect().right
            - frame.closest(outer).getBoundingClientRect().right)))"""
    for view, settings in (("reverse", {"steps": 1}), ("inpaint", {"run": False})):
        open_view(page, view, **settings)
        assert page.evaluate(overflow) <= 1, view
