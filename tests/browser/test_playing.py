"""Clicking and drawing on the stage, the quizzes, and the languages."""

import re

from playwright.sync_api import expect

from explorer.texts import format_text, load_catalogue
from scripts.browser import PHONE, expect_new_scene, open_tab, open_view, wait_for_scene
from tests.browser.driving import find_control, get_bounding_box, get_link, read_canvas, wait_until

KOREAN = load_catalogue("ko")


def get_stage_point(page, index, across, down):
    box = get_bounding_box(page, ".input", index)
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def count_strokes(page):
    return len(get_link(page).partition("drawing=")[2].partition("&")[0].split(";"))


def test_quick_strokes_are_all_kept_and_carry_to_the_next_view(page):
    open_view(page, "particles", shape="drawn")
    for down in (0.2, 0.5, 0.8):
        page.mouse.move(*get_stage_point(page, 0, 0.2, down))
        page.mouse.down()
        page.wait_for_timeout(300)  # The scene of the stroke before arrives during this one.
        page.mouse.move(*get_stage_point(page, 0, 0.6, down), steps=2)
        page.mouse.up()
    for across in (0.7, 0.75, 0.8, 0.85):
        page.mouse.click(*get_stage_point(page, 0, across, 0.5))
    wait_until(lambda: count_strokes(page) == 7)
    wait_for_scene(page)
    open_tab(page, "True step")
    expect(find_control(page, "Data")).to_have_value("Your drawing")
    assert count_strokes(page) == 7
    page.get_by_role("tab", name="Particles").click()  # It is complete, so it asks for nothing.
    expect(page.locator("#particles-view .player")).to_be_visible()
    with expect_new_scene(page):
        page.get_by_role("button", name="Clear").click()
    expect(page.locator("#particles-view")).to_contain_text("Draw a shape here")
    page.get_by_role("button", name="Undo").click()
    wait_until(lambda: count_strokes(page) == 7)


def test_a_click_counts_though_a_scene_arrives_between_press_and_release(page, server):
    open_view(page, "term", calls=3)
    page.mouse.move(*get_stage_point(page, 0, 0.25, 0.75))
    page.mouse.down()
    with page.expect_response("**/scenes/term?*"):
        open_view(page, "term", wait=False, seed=1)
    wait_until(lambda: len(server[1].jobs) == 0)
    page.wait_for_timeout(300)
    expect(page.locator("#term-view .player")).to_have_class(re.compile(r"\bstale\b"))
    page.mouse.up()
    expect(page.locator("#term-view")).to_contain_text(re.compile(r"column 6[2-6], row 19[0-4]"))


def test_a_pixel_is_chosen_by_finger_and_by_keyboard(open_page):
    page = open_page(viewport=PHONE, has_touch=True)
    open_view(page, "term", calls=3)
    with expect_new_scene(page):
        page.touchscreen.tap(*get_stage_point(page, 0, 0.25, 0.75))
    assert abs(int(find_control(page, "Pixel column").input_value()) - 64) <= 2
    page.locator(".input:visible").first.focus()
    for column in (153, 179):  # The crosshair and the focus outlive the scene.
        page.keyboard.press("Shift+ArrowRight")
        with expect_new_scene(page):
            page.keyboard.press("Enter")
        expect(page.locator("#term-view")).to_contain_text(f"column {column}, row 128")


def test_a_quiz_asks_first_and_then_shows(page):
    page.get_by_role("button", name="Guided path").click()
    expect(page.get_by_role("dialog")).to_contain_text("stop 1 of")
    page.get_by_role("button", name=format_text("quiz.generate.option2")).click()
    page.get_by_role("button", name="Next stop").click()
    for answer, verdict, t in (
        (format_text("quiz.noise.option1"), format_text("guide.right"), 200),
        (format_text("quiz.jump.option0"), "is not correct", 300),
    ):
        page.get_by_role("dialog").get_by_role("button", name=answer).click()
        expect(page.locator(".banner")).to_contain_text(verdict)
        expect(page.locator("#t input")).to_have_value(str(t))
        page.get_by_role("button", name="Next stop").click()
    page.keyboard.press("Escape")
    page.get_by_role("button", name=format_text("quiz.variance.claim")).click()
    with expect_new_scene(page):
        page.get_by_role("button", name="False", exact=True).click()
    expect(page.get_by_title("Rocket")).to_have_attribute("aria-pressed", "true")
    expect(find_control(page, format_text("control.walk"))).not_to_be_checked()


def test_the_language_switch_needs_no_korean_font(page):
    expect(page.get_by_role("button", name="한국어")).to_have_css("font-family", '"Korean Name"')
    page.wait_for_function(
        "[...document.fonts].some((f) => f.family.includes('Korean') && f.status === 'loaded')"
    )


def test_the_language_follows_the_browser_and_a_switch_loses_nothing(open_page, image_file):
    page = open_page(locale="ko-KR")
    with expect_new_scene(page):
        page.locator("#upload input").set_input_files(image_file)
    page.locator("#t input").fill("333")
    before = read_canvas(page, "forward-xt")
    keys = (
        "tab.playground",
        "control.walk",
        "forward.question",
        "forward.takeaway",
        "picker.webcam",
    )
    for language, switch in (("ko", "English"), ("en", "한국어")):
        for key in keys:
            expect(page.locator("body")).to_contain_text(
                load_catalogue(language)[key], use_inner_text=True
            )
        schedule = find_control(page, load_catalogue(language)["control.schedule"])
        expect(schedule).to_have_value(load_catalogue(language)["schedule.linear"])
        assert read_canvas(page, "forward-xt").equal(before)
        if language == "en":  # A tab that is first opened after the switch.
            open_tab(page, "Likelihood")
            page.locator(".more-views").click()
            expect(page.get_by_role("tab", name="Weights")).to_be_visible()
            expect(find_control(page, "Variance of a reverse step")).to_have_value("large")
        with expect_new_scene(page):
            page.get_by_role("button", name=switch).click()
    page.locator("#upload input").set_input_files({"name": "빈", "mimeType": "", "buffer": b""})
    expect(page.locator(".picker-alert")).to_contain_text(KOREAN["error.empty_file"])
    wait_for_scene(page)
