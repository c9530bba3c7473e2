import math
import re

import torch
from playwright.sync_api import expect

import explorer as ex
from explorer.images import quantize_pixels
from explorer.paths import ASSETS
from explorer.texts import format_text
from scripts.browser import expect_new_scene, open_tab, wait_for_scene
from tests.browser.driving import (
    compute_noised_pixels,
    find_control,
    read_canvas,
    select_option,
    wait_until,
)

ASTRONAUT = ex.load_image(ASSETS / "examples" / "astronaut.png")
FULLY_LOADED = """document.fonts.status === 'loaded'
    && ['.toolbar button', '.picker button'].every((part) => document.querySelector(part))"""


def test_upload_drag_and_denoise(page, server, image_file):
    expect(page.locator("#device")).to_contain_text("CPU")
    with expect_new_scene(page):
        page.locator("#upload input[type=file]").set_input_files(image_file)
    x0, slider = ex.load_image(image_file), page.locator("#t input[type=range]")
    for t in (0, 1000, 237):
        slider.fill(str(t))
        assert torch.equal(read_canvas(page, "forward-xt"), compute_noised_pixels(x0, t))
    expect(page.locator("#forward-view .equation")).to_contain_text(
        f"{ex.schedule().at(237).a:.3f}"
    )

    open_tab(page, "Reverse")
    assert torch.equal(read_canvas(page, "reverse-xt"), compute_noised_pixels(x0, 237))
    with expect_new_scene(page):
        page.locator("#denoise").click()
    expect(page.locator("#reverse-view .where")).to_contain_text("Step 20 of 20")
    model = server[1].models.get_model("photo")
    run = ex.sample(
        model, "ddpm", steps=20, x=ex.add_noise(x0[None], 237, model.schedule, seed=0), t=237
    )
    assert torch.equal(read_canvas(page, "reverse-xt"), quantize_pixels(run.result[0]))
    assert ex.psnr(run.result, x0[None]) > 21

    page.locator("#reverse-view .timeline input").fill("0")
    assert torch.equal(read_canvas(page, "reverse-xt"), compute_noised_pixels(x0, 237))
    page.keyboard.press("ArrowRight")
    expect(page.locator("#reverse-view .where")).to_contain_text("Step 1 of 20")
    page.keyboard.press("Space")
    expect(page.locator("#reverse-view .where")).to_contain_text("Step 20 of 20")


def test_dragging_sends_no_request_and_moves_the_plots(page):
    page.wait_for_function(FULLY_LOADED)
    requests, box = [], page.locator("#t input").bounding_box()
    plots = "() => [...document.querySelectorAll('.overlay')].map((c) => c.toDataURL())"
    before = page.evaluate(plots)
    page.on("request", lambda request: requests.append(request.url))
    page.mouse.move(box["x"] + 20, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 10, steps=25)
    page.mouse.up()
    page.wait_for_timeout(400)
    t = int(page.locator("#t input").input_value())
    assert 650 < t < 750
    assert torch.equal(read_canvas(page, "forward-xt"), compute_noised_pixels(ASTRONAUT, t))
    assert all(old != new for old, new in zip(before, page.evaluate(plots), strict=True))
    assert not [url for url in requests if not re.search("/(assets|static)/", url)]


def test_schedule_seed_and_t_carry_between_tabs(page):
    select_option(page, "Schedule", "Exploding (VE)")
    with expect_new_scene(page):
        find_control(page, "Seed").fill("7")
    open_tab(page, "Schedules")
    page.locator("#schedules-view .timeline input").fill("420")
    open_tab(page, "Reverse")
    assert torch.equal(
        read_canvas(page, "reverse-xt"), compute_noised_pixels(ASTRONAUT, 420, "ve", 7)
    )
    with expect_new_scene(page):
        page.locator("#reverse-view .head input").first.fill("510")
    select_option(page, "Schedule", "Cosine")
    open_tab(page, "Forward")
    assert page.locator("#t input").input_value() == "510"
    assert torch.equal(
        read_canvas(page, "forward-xt"), compute_noised_pixels(ASTRONAUT, 510, "cosine", 7)
    )


def test_bad_input_is_explained_and_the_image_survives(page):
    bad = {"name": "<img src=x>.png", "mimeType": "image/png", "buffer": b"words"}
    page.locator("#upload input[type=file]").set_input_files(bad)
    expect(page.locator("#upload [role=alert]")).to_contain_text(
        "<img src=x>.png: This file is not an image in a known format"
    )
    with expect_new_scene(page):
        find_control(page, "Seed").fill("")
    expect(page.locator("#control--seed .complaint")).to_contain_text("“Seed” must be an integer")
    assert torch.equal(read_canvas(page, "forward-xt"), compute_noised_pixels(ASTRONAUT, 150))
    with expect_new_scene(page):
        find_control(page, "Seed").fill("1")
    expect(page.locator(".complaint")).to_be_hidden()


def test_paste_drop_webcam_and_examples(page, server, image_file):
    send = """([type, bytes]) => {
        const files = new DataTransfer();
        files.items.add(new File([new Uint8Array(bytes)], 'photo'));
        const Kind = type === 'paste' ? ClipboardEvent : DragEvent;
        const details = { clipboardData: files, dataTransfer: files, bubbles: true };
        document.body.dispatchEvent(new Kind(type, details));
    }"""
    for event_type in ("paste", "drop"):
        with expect_new_scene(page):
            page.evaluate(send, [event_type, list(image_file.read_bytes())])
        assert torch.equal(
            read_canvas(page, "forward-xt"), compute_noised_pixels(ex.load_image(image_file), 150)
        )
        with expect_new_scene(page):
            page.get_by_title("Cat").click()
        assert read_canvas(page, "forward-xt").shape == (3, 170, 256)
    page.get_by_role("button", name="Webcam").click()
    with expect_new_scene(page):
        page.get_by_role("button", name="Take the photo").click()
    assert read_canvas(page, "forward-xt").shape == (3, 192, 256)


def test_a_photo_that_the_server_lost_is_sent_again(page, server, image_file):
    with expect_new_scene(page):
        page.locator("#upload input").set_input_files(image_file)
    server[1].images.expire_uploads(before=math.inf)
    open_tab(page, "Reverse")
    assert torch.equal(
        read_canvas(page, "reverse-xt"), compute_noised_pixels(ex.load_image(image_file), 150)
    )
    server[1].images.expire_uploads(before=math.inf)
    page.locator("#denoise").click()
    expect(page.locator("#reverse-view .where")).to_contain_text("Step 20 of 20")


def test_stepping_starts_a_run_that_has_not_begun(page, image_file):
    with expect_new_scene(page):
        page.locator("#upload input").set_input_files(image_file)
    open_tab(page, "Reverse")
    with expect_new_scene(page):
        page.get_by_role("button", name="Step forward").locator("visible=true").click()
    expect(page.locator("#reverse-view .where")).to_contain_text("Step 1 of 20")


def test_stop_and_leaving_free_the_worker(page, server):
    open_tab(page, "Reverse")
    with expect_new_scene(page):
        find_control(page, "Steps").fill("1000")

    def switch_tab():
        page.get_by_role("tab", name="Forward").click()
        wait_until(lambda: len(server[1].jobs) == 0)
        open_tab(page, "Reverse")

    for end in (page.get_by_role("button", name="Stop").click, switch_tab, page.close):
        page.locator("#denoise").click()
        wait_until(lambda: len(server[1].jobs) == 1)
        end()
        wait_until(lambda: len(server[1].jobs) == 0)


def test_a_preset_sets_the_controls_and_shows_its_lesson(page):
    with expect_new_scene(page):
        page.get_by_role("button", name=format_text("forward.preset.walk.label")).click()
    expect(find_control(page, format_text("control.walk"))).to_be_checked()
    expect(page.locator("#t .where")).to_contain_text("key frames")
    expect(page.locator("#forward-view .takeaway")).to_contain_text("same distribution")
    page.locator("#forward-view .equation [data-explain]").first.hover()
    expect(page.get_by_role("tooltip")).to_have_text(format_text("symbol.x_t"))
    open_tab(page, "Reverse")
    with expect_new_scene(page):
        page.get_by_role("button", name=format_text("reverse.preset.noise.label")).click()
    page.wait_for_timeout(500)
    wait_for_scene(page)
    expect(page.locator("#reverse-view .where")).to_contain_text("Step 50 of 50")
    expect(find_control(page, "Start from")).to_have_value("Pure noise")
