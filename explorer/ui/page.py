"""The Gradio page: a header with the shared settings, the navigation, and every view."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import gradio as gr
from markupsafe import Markup

from explorer.texts import format_text
from explorer.ui.controls import Controls, build_js_call, create_scripted_html
from explorer.ui.markup import render_in_every_language, render_stage, render_suggestions
from explorer.views.catalogue import VIEWS
from explorer.views.view import View

QUEUE_POLL_SECONDS = 0.05

THEME = gr.themes.Base(
    primary_hue="indigo",
    neutral_hue="slate",
    font=[
        gr.themes.LocalFont("IBM Plex Sans", (400, 700)),
        "Explorer Korean",
        "system-ui",
        "sans-serif",
    ],
    font_mono=["ui-monospace", "monospace"],
).set(
    button_primary_background_fill="*primary_600",
    button_primary_background_fill_hover="*primary_700",
    button_primary_text_color="white",
    input_border_width="1px",
)


def build_page(
    device_label: str,
    models: Sequence[str],
    point_models: Collection[str],
    add_api: Callable[[], None],
) -> tuple[gr.Blocks, Controls]:
    """Build the page. All its events run in the browser, so a client opens no Gradio session."""
    controls = Controls()
    with gr.Blocks(
        title=format_text("page.title"), fill_width=True, analytics_enabled=False
    ) as blocks:
        blocks.queue(api_open=False, max_size=256)  # Now, while it has no components to describe.
        with gr.Row(elem_id="masthead"):
            device = render_in_every_language(
                lambda: format_text("page.device", device=device_label)
            )
            brand = Markup('<h1>{}</h1><p id="device">{}</p>').format(
                format_text("page.title"), device
            )
            _create_static_html(brand, elem_id="brand")
            create_scripted_html("picker", elem_id="upload")
            controls.add_header()
            toolbar = create_scripted_html("toolbar", elem_id="toolbar")
        create_scripted_html("navigation", elem_id="navigation")
        # Its own tab bar is hidden. It mounts each view lazily, and shows the selected one.
        with controls.add_component("tabs", gr.Tabs, elem_id="tabs"):
            for view in VIEWS.values():
                with gr.Tab(view.name, id=view.name):
                    _add_view(view, controls, models, point_models)
        # controls.js increments the toolbar's value when the controls differ from the state.
        updates = f"() => {build_js_call('controls', 'collectUpdates()')}"
        toolbar.change(None, None, list(controls.components.values()), js=updates)
        add_api()
    # Gradio polls its queue every millisecond, which slows the network by a sixth on two cores.
    # It has no option for that.
    blocks._queue.sleep_when_free = QUEUE_POLL_SECONDS
    blocks._queue.progress_update_sleep_when_free = 4 * QUEUE_POLL_SECONDS
    return blocks, controls


def _add_view(
    view: View[Any], controls: Controls, models: Sequence[str], point_models: Collection[str]
) -> None:
    """Add the view's question, term and player, and its side panel of controls and presets."""
    with gr.Row(elem_classes="view", elem_id=f"{view.name}-view"):
        with gr.Column(elem_classes="stage-column"):
            create_scripted_html("stage", render_stage(view))
        with gr.Column(elem_classes="side-panel"):
            controls.add_panel(view, models, point_models)
            _create_static_html(render_suggestions(view), elem_classes="suggestions")


def _create_static_html(markup: Markup, **options: Any) -> gr.HTML:
    return gr.HTML(str(markup), js_on_load=None, apply_default_css=False, **options)
