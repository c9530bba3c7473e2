import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from explorer.texts import load_catalogue
from explorer.views.catalogue import TABS, VIEWS
from scripts.browser import LAPTOP, PHONE, open_view

APP_SELECTORS = (
    ".player, .picker, .toolbar, .navigation, .model-control, .suggestions, .banner, dialog"
)
# What a missing text key, or an unfilled placeholder, renders as.
UNRESOLVED_TEXT = re.compile(r"\bundefined\b|\bNaN\b|\[object |\{[a-z_]{2,}\}|⟦")
TAB_BY_VIEW = {view.name: tab for tab, views in TABS.items() for view in views}
MAIN_PANE_CLEARS_THE_SLIDER = """() => {
    const player = [...document.querySelectorAll('.player')].find((each) => each.offsetWidth);
    const slider = player.querySelector('.timeline').getBoundingClientRect();
    const panes = [...player.querySelectorAll('.frame, .plot-area, .sheet, .chain')]
        .map((pane) => pane.getBoundingClientRect())
        .filter(({ height, top, bottom }) => height && top >= 0 && bottom <= innerHeight);
    return slider.bottom <= innerHeight
        && panes.some(({ top, bottom }) => bottom <= slider.top || top >= slider.bottom);
}"""
QUICK_SETTINGS = {
    "guesses": {"steps": 3},
    "compare": {"left_steps": 3, "right_steps": 2},
    "learning": {"updates": 20},
}
QUICK_SETTINGS |= {"inpaint": {"steps": 2}, "reverse": {"steps": 2}, "multiply": {"steps": 9}}
QUICK_SETTINGS |= {name: {"calls": 3} for name in ("bound", "weights", "rate")}
QUICK_SETTINGS |= {name: {"shape": "gaussians"} for name in ("paths", "trajectories", "langevin")}
QUICK_SETTINGS |= {
    "inversion": {"model": "fashion", "steps": 10},
    "path_error": {"samplers": ["ddim"], "model": "fashion"},
}
QUICK_SETTINGS |= {name: {"model": "fashion"} for name in ("draw", "race")}
QUICK_SETTINGS |= {"learn_faces": {"updates": 20}, "copying": {"updates": 20}}
QUICK_SETTINGS |= {"flow": {"shape": "gaussians", "updates": 20}}
QUICK_SETTINGS |= {"distributions": {"samplers": ["ddim", "sde"]}}
QUICK_SETTINGS |= {"term": {"calls": 3}}


def find_serious_violations(page):
    script = (
        "(selector) => axe.run(selector, { resultTypes: ['violations'] }).then((r) => r.violations)"
    )
    found = page.evaluate(script, APP_SELECTORS)
    return [
        (violation["id"], node["html"][:120], node["failureSummary"])
        for violation in found
        for node in violation["nodes"]
        if violation["impact"] in ("serious", "critical")
    ]


@pytest.mark.parametrize(
    ("viewport", "theme", "locale"), [(LAPTOP, "light", "en-US"), (PHONE, "dark", "ko-KR")]
)
def test_every_view_shows_something_fits_and_is_accessible(open_page, viewport, theme, locale):
    page = open_page(viewport=viewport, color_scheme=theme, locale=locale)
    texts = load_catalogue(locale.partition("-")[0])
    page.evaluate(Axe().axe_script)
    for name in VIEWS:
        open_view(page, name, **QUICK_SETTINGS.get(name, {}))
        player = page.locator(".player:visible")
        expect(player.locator(".alert")).to_be_hidden()
        assert player.locator("canvas:visible").count() >= 2
        assert "…" not in player.inner_text(), name
        assert not UNRESOLVED_TEXT.findall(page.locator("body").inner_text()), name
        expect(page.locator(".term:visible")).not_to_be_empty()
        expect(page.locator(f"#tab-{TAB_BY_VIEW[name]}-button")).to_have_text(
            texts[f"tab.{TAB_BY_VIEW[name]}"]
        )
        for control in page.locator(f"[id^=control-{name}-]:visible").all():
            setting = control.get_attribute("id").removeprefix(f"control-{name}-")
            if not setting.startswith("crop_"):
                expect(control, name).to_contain_text(texts[f"control.{setting}"])
        page.wait_for_function(f"document.documentElement.scrollWidth <= {viewport['width']}")
        if viewport is LAPTOP:
            box = player.locator(".stage").bounding_box()
            assert box["y"] + box["height"] + page.evaluate("scrollY") <= viewport["height"], name
        else:
            assert page.evaluate(MAIN_PANE_CLEARS_THE_SLIDER), name
        if viewport is LAPTOP or name in ("schedules", "paths", "inpaint"):  # The most colours.
            assert find_serious_violations(page) == [], name
    for button in page.locator(".toolbar button").all()[:2] + page.locator(".finders button").all():
        button.click()
        assert find_serious_violations(page) == []
        page.keyboard.press("Escape")
