"""The first screen, what a stop keeps, and the three sizes of screen."""

import torch
from playwright.sync_api import expect

import explorer as ex
from explorer.images import quantize_pixels
from explorer.texts import format_text
from scripts.browser import PHONE, expect_new_scene, open_tab, open_view, wait_for_scene
from tests.browser.driving import (
    compute_noised_pixels,
    find_control,
    get_bounding_box,
    get_link,
    read_canvas,
    select_option,
    wait_until,
)

SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll('.player *')]
    .filter((e) => !e.closest('math') && e.getClientRects().length)
    .filter((e) => [...e.childNodes].some((node) => node.nodeType === 3 && node.data.trim()))
    .map((e) => parseFloat(getComputedStyle(e).fontSize)))"""


def record_scene_requests(page):
    requested_urls = []
    page.on(
        "request", lambda request: "/scenes/" in request.url and requested_urls.append(request.url)
    )
    return requested_urls


def test_the_page_opens_on_faces_and_one_can_be_selected_as_the_image(open_page, server):
    page = open_page("", reduced_motion="reduce")
    expect(page.locator(".player:visible .model")).to_contain_text("faces")
    requested_urls = record_scene_requests(page)
    find_control(page, "Show").click()
    page.get_by_role("option", name="The predicted clean image").click()
    expect(page.locator(".gallery .pane").last).to_be_visible()
    expect(page.locator(".gallery .pane:visible")).to_have_count(8)
    assert not requested_urls
    page.locator(".gallery .pane:visible .send").first.click()
    expect(page.locator("#forward-view .player")).to_be_visible()
    wait_for_scene(page)
    run = ex.sample(server[1].models.get_model("faces"), "dpm++2m", steps=20, n=8)
    page.locator("#t input").fill("0")
    assert torch.equal(read_canvas(page, "forward-xt"), quantize_pixels(run.result[0]))
    open_tab(page, "Reverse")
    expect(page.locator(".player:visible .model")).to_contain_text("faces")


def test_the_opening_animation_gives_way_to_the_guided_path(open_page):
    page = open_page("")
    page.get_by_role("button", name="Guided path").click()
    page.get_by_role("button", name=format_text("quiz.generate.option2")).click()
    expect(page.locator("#draw-view .where")).to_contain_text("Step 0 ")
    expect(page.locator("#draw-view .play")).to_have_attribute("title", "Play (space)")


def test_undo_reverses_clear(page):
    open_view(page, "inpaint", run=False)
    initial_link = get_link(page)
    for button, same in (("Clear", False), ("Undo", True)):
        with expect_new_scene(page):
            page.get_by_role("button", name=button).click()
        assert (get_link(page) == initial_link) is same


def test_a_label_replaces_the_other_of_its_group(page):
    open_view(page, "guidance", wait=False, words=["red hair", "sad"])
    page.locator(".chips:visible").get_by_text("pink hair").click()
    expect(page.locator(".chips:visible label:has(:checked)")).to_have_text(["pink hair", "sad"])


def test_a_stopped_run_keeps_its_frames_and_resumes_to_the_same_result(page, server):
    open_view(page, "reverse", wait=False, source="noise", model="fashion", steps=1000)
    slider = page.locator("#reverse-view .timeline input")
    wait_until(lambda: int(slider.input_value()) > 2)
    page.get_by_role("button", name="Stop").click()
    reached, frame = slider.input_value(), read_canvas(page, "reverse-xt")
    open_tab(page, "Forward")
    open_tab(page, "Reverse")
    with expect_new_scene(page):
        page.get_by_role("button", name="한국어").click()
    expect(page.locator("#reverse-view .where")).to_contain_text("스텝")
    assert (slider.input_value(), read_canvas(page, "reverse-xt").equal(frame)) == (reached, True)
    with expect_new_scene(page):
        page.locator("#reverse-view .play").click()
    run = ex.sample(server[1].models.get_model("fashion"), "ddpm", steps=1000, n=4)
    assert torch.equal(
        read_canvas(page, "reverse-xt")[:, :28, :28],
        quantize_pixels(run.result[0]).expand(3, -1, -1),
    )


def test_a_presets_model_stays_in_its_view_and_a_chosen_one_follows(page):
    open_view(page, "race", model="fashion", calls=2)
    open_view(page, "bound", calls=2)
    expect(page.locator(".player:visible .model")).to_contain_text("photo")
    select_option(page, "Model", "fashion")
    select_option(page, "Variance of a reverse step", "small")
    page.locator(".player:visible .input").click()
    expect(page.locator("#term-view .model")).to_contain_text("fashion")
    assert "reverse_variance=small" in page.url


def test_an_upload_always_shows_itself(page, image_file):
    open_view(page, "reverse", source="noise", run=False)
    with expect_new_scene(page):
        page.locator("#upload input").set_input_files(image_file)
    assert torch.equal(
        read_canvas(page, "reverse-xt"), compute_noised_pixels(ex.load_image(image_file), 150)
    )
    open_view(page, "integrator")
    page.get_by_title("Rocket").click()
    expect(page.locator("#forward-xt")).to_be_visible()


def test_keys_work_straight_after_a_tab_and_a_control_keeps_the_line(page):
    open_tab(page, "Likelihood")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#derivation-view .where")).to_contain_text("Line 2 ")
    select_option(page, "Variance of a reverse step", "small")
    expect(page.locator("#derivation-view .where")).to_contain_text("Line 2 ")


def test_a_phone_shows_the_main_pane_its_slider_and_its_button_at_once(open_page):
    page = open_page(viewport=PHONE)
    for view, name in (("forward", "#forward-xt"), ("reverse", "#reverse-xt")):
        open_view(page, view, run=False)
        pane, timeline = get_bounding_box(page, name), get_bounding_box(page, ".timeline")
        assert 0 < pane["top"] < pane["bottom"] <= timeline["top"]
        assert timeline["bottom"] <= PHONE["height"]
    expect(
        page.locator(".timeline:visible").get_by_role("button", name="Denoise")
    ).to_be_in_viewport()


def test_at_1024_px_plots_keep_their_width_and_the_slider_stays_in_view(open_page):
    page = open_page(viewport={"width": 1024, "height": 768})
    for view, settings in (("schedules", {}), ("rate", {"calls": 2}), ("derivation", {})):
        open_view(page, view, **settings)
        panel = get_bounding_box(page, ".side-panel")
        for plot in page.locator(".plot:visible").all():
            box = plot.bounding_box()
            assert 150 < box["width"] <= panel["left"] - box["x"], view
        expect(page.locator(".timeline:visible")).to_be_in_viewport(ratio=1)


def test_a_projector_gets_large_labels_a_presenters_switch_and_enlarged_panes(open_page):
    page = open_page(viewport={"width": 1920, "height": 1080})
    assert page.evaluate(SMALLEST_TEXT) >= 18
    assert get_bounding_box(page, ".stage")["bottom"] > 950
    page.get_by_title("Present").click()
    expect(page.get_by_role("tab", name="Reverse")).to_be_hidden()
    for _ in range(2):  # The space key plays and pauses.
        page.keyboard.press("Space")
        expect(page.locator(".presenting")).to_have_count(1)
    page.locator("figure:has(#forward-xt) .enlarge").click()
    page.keyboard.press("Space")
    assert get_bounding_box(page, "#forward-xt")["height"] > 800
    for hidden in (".enlarged", ".presenting"):
        page.keyboard.press("Escape")
        expect(page.locator(hidden)).to_have_count(0)
