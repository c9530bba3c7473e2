"""A seeded random sequence of user actions. After each one, the screen must match the address,
other views must be unchanged by a preset or a link, and the user's photo and mask must remain."""

import json
import random
from urllib.parse import parse_qsl

import pytest
import torch
from playwright.sync_api import expect

import explorer as ex
from explorer.texts import format_text
from explorer.views.catalogue import TABS, VIEWS
from scripts.browser import wait_for_scene
from tests.browser.driving import (
    click_preset,
    compute_noised_pixels,
    draw_stroke,
    find_control,
    get_settings,
    go_back,
    read_canvas,
    upload_image,
    wait_for_address,
    wait_until,
)

REPEAT_COUNT = 2  # Of each action in one walk.
WALKED_VIEWS = ("forward", "schedules", "reverse", "inpaint")
TAB_BY_VIEW = {view.name: tab for tab, views in TABS.items() for view in views}
LINKS = (
    "view=reverse&model=fashion&t=600&steps=2",
    "view=reverse&source=noise&model=faces&schedule=cosine&run=false",
    "view=forward&picture=coffee&schedule=ve&position=800",
)


class Walk:
    """Performs actions, and records what the user has made and selected."""

    def __init__(self, page, address, image_file, seed):
        self.page, self.address, self.image_file = page, address, image_file
        self.generator = random.Random(seed)
        self.image, self.photo_id = "astronaut", None
        self.mask = get_settings(page, "inpaint")["mask"]

    def get_parameters(self):
        return dict(parse_qsl(self.page.evaluate("location.hash")[1:], keep_blank_values=True))

    def get_unvisited_settings(self):
        """Return the settings of views that the walk never opens."""
        return [get_settings(self.page, view) for view in ("guesses", "draw", "compare")]

    def show_view(self, view):
        self.page.locator(f"#tab-{TAB_BY_VIEW[view]}-button").click()
        if len(TABS[TAB_BY_VIEW[view]]) > 1:
            self.page.locator(f"#view-{view}-button").click()
        wait_for_scene(self.page)

    def switch_tab(self):
        self.show_view(self.generator.choice(WALKED_VIEWS))

    def apply_preset(self):
        self.show_view(view := self.generator.choice(WALKED_VIEWS[:2]))
        expected = self.get_unvisited_settings()
        click_preset(self.page, self.generator.choice(list(VIEWS[view].presets)))
        assert self.get_unvisited_settings() == expected

    def follow_link(self):
        expected, link = self.get_unvisited_settings(), self.generator.choice(LINKS)
        with self.page.expect_response("**/explorer/links*"):
            self.page.goto(f"{self.address}#v=2&{link}")
        wait_until(lambda: "seed" in self.get_parameters())
        assert dict(parse_qsl(link)).items() <= self.get_parameters().items()
        assert self.get_unvisited_settings() == expected

    def upload_photo(self):
        upload_image(self.page, self.image_file)
        self.image = self.photo_id = get_settings(self.page)["picture"]
        assert get_settings(self.page).get("model", "auto") == "auto"

    def select_example(self):
        self.image = self.generator.choice(["cat", "rocket"])
        self.page.get_by_title(format_text(f"picker.example.{self.image}")).click()

    def paint_mask(self):
        self.show_view("inpaint")
        draw_stroke(self.page, (0.2, self.generator.uniform(0.1, 0.9)), (0.8, 0.5))
        previous, self.mask = self.mask, get_settings(self.page)["mask"]
        assert self.mask.startswith(f"{previous};")

    def drag_timeline(self):
        self.show_view("forward")
        self.page.locator("#t input").fill(str(self.generator.randrange(1, 40) * 20))

    def start_and_stop(self):
        self.show_view("reverse")
        steps = find_control(self.page, "Steps")
        steps.fill("900")
        self.page.locator("#denoise").click()
        self.page.get_by_role("button", name="Stop").click()
        wait_for_scene(self.page)
        steps.fill("2")

    def press_back(self):
        if self.page.evaluate("navigation.canGoBack"):
            go_back(self.page)

    def reload_page(self):
        expected = self.get_parameters()
        self.page.reload()
        wait_for_scene(self.page)
        wait_for_address(self.page)
        assert self.get_parameters() == expected

    def export_frame(self):
        self.page.get_by_role("button", name="Export", exact=True).click()
        with self.page.expect_download():
            self.page.get_by_role("button", name="Frame", exact=True).click()
        self.page.keyboard.press("Escape")

    def check_screen_matches_address(self):
        page = self.page
        wait_for_address(page)
        wait_for_scene(page)
        wait_for_address(page)
        parameters = self.get_parameters()
        view, schedule = parameters["view"], parameters["schedule"]
        expect(page.locator(f"#tab-{TAB_BY_VIEW[view]}-button[aria-selected=true]")).to_be_visible()
        expect(find_control(page, "Schedule")).to_have_value(format_text(f"schedule.{schedule}"))
        for box in page.locator(f"[id^=control-{view}-] input[type=number]:visible").all():
            name = box.evaluate("(box) => box.closest('[id^=control-]').id").split("-")[2]
            assert float(box.input_value()) == json.loads(parameters[name]), name
        if view == "forward" and parameters["walk"] == "false":
            image = parameters.get("picture")
            x0 = ex.load_image(ex.example_file(image) if image else self.image_file)
            expected = compute_noised_pixels(x0, int(parameters["position"]), schedule)
            assert torch.equal(read_canvas(page, "forward-xt"), expected)

    def check_nothing_is_lost(self):
        assert get_settings(self.page, "inpaint")["mask"] == self.mask
        assert get_settings(self.page, "guesses")["picture"] == self.image
        expect(self.page.get_by_title("Your photo")).to_be_visible(visible=bool(self.photo_id))


ACTIONS = (
    Walk.switch_tab,
    Walk.apply_preset,
    Walk.follow_link,
    Walk.upload_photo,
    Walk.select_example,
    Walk.paint_mask,
    Walk.drag_timeline,
    Walk.start_and_stop,
    Walk.press_back,
    Walk.press_back,
    Walk.reload_page,
    Walk.export_frame,
)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_screen_matches_the_address_and_nothing_is_lost(page, server, image_file, seed):
    walk = Walk(page, server[0], image_file, seed)
    for action in walk.generator.sample(ACTIONS * REPEAT_COUNT, len(ACTIONS) * REPEAT_COUNT):
        print(action.__name__, page.url)  # pytest shows the sequence after a failure.
        action(walk)
        walk.check_screen_matches_address()
        walk.check_nothing_is_lost()
