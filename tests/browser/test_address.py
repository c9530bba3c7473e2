"""The address is the state: a reload, Back and a bookmark lose nothing."""

import re

import torch
from playwright.sync_api import expect

import explorer as ex
from explorer.texts import format_text
from scripts.browser import expect_new_scene, open_tab, open_view, wait_for_scene
from tests.browser.driving import (
    compute_noised_pixels,
    find_control,
    read_canvas,
    select_option,
    wait_until,
)


def expect_address(page, part):
    expect(page).to_have_url(re.compile(f"#.*{re.escape(part)}"))


def reload_page(page):
    page.reload()
    wait_for_scene(page)


def test_a_reload_keeps_the_upload_the_settings_and_the_position(
    page, open_page, server, image_file
):
    with expect_new_scene(page):
        page.locator("#upload input").set_input_files(image_file)
    page.locator("#t input").fill("321")
    open_tab(page, "Reverse")
    with expect_new_scene(page):
        find_control(page, "Steps").fill("4")
    expect_address(page, "steps=4")
    server[1].images.expire_uploads(before=float("inf"))
    reload_page(page)
    expect(page.locator("#reverse-view .where")).to_contain_text("Step 0 of 4 · t = 321")
    expect(page.get_by_title("Your photo")).to_have_attribute("aria-pressed", "true")
    assert torch.equal(
        read_canvas(page, "reverse-xt"), compute_noised_pixels(ex.load_image(image_file), 321)
    )

    with expect_new_scene(page):
        page.locator("#denoise").click()
    page.locator("#reverse-view .timeline input").fill("2")
    expect_address(page, "position=2")
    before = read_canvas(page, "reverse-xt")
    reload_page(page)
    assert torch.equal(read_canvas(page, "reverse-xt"), before)

    other_page = open_page(page.url.removeprefix(server[0]))
    expect(other_page.locator("#reverse-view .where")).to_contain_text("Step 2 of 4")
    expect(other_page.get_by_title("Your photo")).to_be_hidden()


def test_back_and_forward_retrace_views_and_presets_without_computing_again(page):
    page.locator("#t input").fill("600")
    open_tab(page, "Schedules")
    with expect_new_scene(page):
        page.get_by_role("button", name=format_text("schedules.preset.short.label")).click()
    with expect_new_scene(page):
        page.go_back()
    expect(find_control(page, "Number of steps T")).to_have_value("1000")
    scenes = []
    page.on("request", lambda request: "/scenes/" in request.url and scenes.append(request.url))
    page.go_back()
    expect(page.locator("#t input")).to_be_visible()
    expect(page.locator("#t input")).to_have_value("600")
    page.go_forward()
    expect(page.locator("#schedules-view .where")).to_contain_text("t = 600")
    assert not scenes


def test_a_drawing_and_the_guided_path_stop_survive_a_reload(page):
    open_view(page, "langevin", shape="drawn", drawing="200,200 800,700")
    expect_address(page, "drawing=200,200+800,700")
    select_option(page, "Data", "Moons")
    wait_until(lambda: "drawing" not in page.evaluate("location.hash"))
    page.get_by_role("button", name="Guided path").click()
    page.get_by_role("button", name="Skip to the second path").click()
    page.get_by_role("dialog").get_by_role(
        "button", name=format_text("quiz.intractable.option1")
    ).click()
    expect_address(page, "stop=")
    reload_page(page)
    expect(page.locator("#derivation-view .where")).to_contain_text("Line 5")
    page.get_by_role("button", name="Next stop").click()
    expect(page.get_by_role("dialog")).to_contain_text("stop 2 of")
    page.keyboard.press("Escape")
    open_view(page, "langevin", shape="drawn")
    expect_address(page, "drawing=200,200+800,700")


def test_a_setting_that_does_not_apply_is_hidden_and_keeps_its_value(page):
    open_view(page, "reverse", t=333, run=False)
    t = page.locator("#reverse-view").get_by_text("Noise up to timestep t")
    expect(t).to_be_visible()
    with expect_new_scene(page):
        page.get_by_role("button", name=format_text("reverse.preset.noise.label")).click()
    expect(t).to_be_hidden()
    select_option(page, "Start from", "The noised image")
    expect(page.locator("#reverse-view .head input").first).to_have_value("333")


def test_an_open_page_holds_no_connection(page, server):
    """A browser allows six to a host, so each one held would soon freeze the next tab."""
    unfinished = set()
    page.on("request", lambda request: unfinished.add(request))
    for event_name in ("requestfinished", "requestfailed"):
        page.on(event_name, lambda request: unfinished.discard(request))
    reload_page(page)
    open_tab(page, "Reverse")
    wait_until(lambda: page.wait_for_timeout(50) or not unfinished)
