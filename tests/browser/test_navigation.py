"""The overview, the search dialog, "More views", and the controls that depend on the model."""

import json

from playwright.sync_api import expect

from explorer.texts import format_text
from explorer.views.catalogue import TABS, VIEWS
from scripts.browser import expect_new_scene, open_tab, open_view
from tests.browser.driving import get_bounding_box, get_settings, read_canvas


def set_control_options(page, view, name, options):
    """Deliver a control's options as a scene does."""
    script = """async (values) =>
        (await import('./explorer/assets/page/model-controls.js')).setSceneConstants(...values)"""
    page.evaluate(script, [view, {f"control {name}": json.dumps(options)}])


def test_the_overview_has_every_view_once_and_opens_it(page):
    page.get_by_role("button", name="Overview").click()
    buttons = page.locator(".overview .views button")
    assert len(set(buttons.all_inner_texts())) == buttons.count() == len(VIEWS)
    assert page.locator(".overview").evaluate("(e) => e.scrollHeight <= e.clientHeight")
    page.locator(".part.forward").get_by_role("button", name="Schedules").click()
    expect(page.locator("#schedules-view")).to_be_visible()


def test_search_finds_standard_terms_and_symbols_in_both_languages(page):
    script = """async (query) => (await import('./explorer/assets/page/search.js'))
        .findEntries(query).map(({ kind, view }) => kind === 'view' ? view : kind)"""
    expected = {
        "classifier-free": "guidance",
        "elbo derivation": "derivation",
        "IMG2IMG": "redraw",
        "SDEdit": "redraw",
        "랑주뱅": "langevin",
        "β": "symbol",
        "beta": "symbol",
    }
    assert {query: page.evaluate(script, query)[0] for query in expected} == expected
    page.keyboard.press("/")
    page.get_by_role("searchbox").fill("<b>zzz</b>")
    expect(page.get_by_role("dialog")).to_contain_text("Nothing matches")
    page.get_by_role("searchbox").fill(format_text("forward.preset.walk.label"))
    page.keyboard.press("Enter")
    assert get_settings(page)["walk"] is True


def test_specialist_views_are_listed_on_request_or_while_open(page):
    open_tab(page, "Likelihood")
    listed = page.locator(".view-row [role=tab]:visible")
    specialists = [view.name for view in TABS["likelihood"] if view.specialist]
    main_count = len(TABS["likelihood"]) - len(specialists)
    expect(listed).to_have_count(main_count)
    page.get_by_role("button", name="More views").click()
    expect(listed).to_have_count(len(TABS["likelihood"]))
    page.get_by_role("button", name="Fewer views").click()
    open_view(page, specialists[0], wait=False)
    expect(listed).to_have_count(main_count + 1)


def test_a_prompt_follows_the_model_and_its_text_stays_text(page):
    page.route("**/scenes/*", lambda route: None)  # A scene would send its own options.
    open_view(page, "draw", wait=False)
    control = page.locator("#control-draw-words")
    set_control_options(page, "draw", "words", {"groups": [[["fox", "<i>fox"], ["cat", "cat"]]]})
    for label in ("cat", "<i>fox"):
        control.locator(".chips").get_by_text(label).click()
    assert get_settings(page)["words"] == ["fox"]
    set_control_options(page, "draw", "words", {"groups": [], "text": True})
    control.get_by_role("textbox").fill("a <b>red</b> fox, 여우 & more")
    page.keyboard.press("Enter")
    assert get_settings(page)["words"] == ["a <b>red</b> fox, 여우 & more"]


def test_a_dragged_square_selects_what_a_fixed_size_model_receives(page):
    page.get_by_title("Cat (").click()  # It is wider than it is high.
    open_view(page, "reverse", model="faces", t=1, run=False)
    before, square = read_canvas(page, "reverse-xt"), get_bounding_box(page, ".square")
    page.mouse.move(square["x"] + 40, square["y"] + 40)
    page.mouse.down()
    page.mouse.move(square["x"] - 60, square["y"] + 40, steps=2)
    with expect_new_scene(page):
        page.mouse.up()
    assert [get_settings(page)[f"crop_{name}"] for name in ("x", "y", "size")] == [0, 50, 100]
    assert not read_canvas(page, "reverse-xt").equal(before)
    page.get_by_title("Rocket").click()
    assert get_settings(page)["crop_x"] == 50
    open_view(page, "reverse", model="photo", run=False)
    expect(page.locator(".square")).to_be_hidden()


def test_a_diagram_can_be_enlarged(page):
    open_view(page, "inside", wait=False)
    width = get_bounding_box(page, ".diagram .sheet")["width"]
    page.locator(".diagram .enlarge").click()
    enlarged = get_bounding_box(page, ".diagram .sheet")
    assert enlarged["width"] > width
    assert enlarged["bottom"] <= get_bounding_box(page, ".timeline")["top"]
