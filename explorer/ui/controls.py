"""Gradio's controls, made from the settings' declarations. assets/page/controls.js drives them."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby
from typing import Any

import gradio as gr
from gradio.blocks import Block

from explorer.texts import LANGUAGES, format_text, use_language
from explorer.ui.declarations import resolve_declarations
from explorer.views import settings
from explorer.views.settings import SelectField, Setting, StartButton
from explorer.views.view import SharedSettings, View

# Returns a component's text properties in the current language.
LabelGetter = Callable[[], dict[str, Any]]
CROP_SETTINGS = ("crop_x", "crop_y", "crop_size")  # One draggable square edits all three.


def build_js_call(module: str, expression: str) -> str:
    """Return JS that imports assets/page/`module`.js and evaluates `module.<expression>`."""
    address = f"new URL('explorer/assets/page/{module}.js', document.baseURI)"
    return f"import({address}).then((module) => module.{expression})"


def create_scripted_html(module: str, template: str = "", **options: Any) -> gr.HTML:
    """Create an element that the `mount` function of assets/page/`module`.js fills."""
    return gr.HTML(
        html_template=template or f'<div class="{module}"></div>',
        js_on_load=build_js_call(module, "mount(element, props)"),
        apply_default_css=False,
        **options,
    )


class Controls:
    """The components that controls.js updates, by id, and their labels in every language."""

    def __init__(self) -> None:
        self.components: dict[str, Block] = {}
        self.labels: dict[str, dict[str, dict[str, Any]]] = {}

    def add_component[B: Block](
        self, id: str, make: Callable[..., B], get_labels: LabelGetter = dict, /, **options: Any
    ) -> B:
        self.labels[id] = {}
        for language in LANGUAGES:
            with use_language(language):
                self.labels[id][language] = get_labels()
        self.components[id] = component = make(**self.labels[id][LANGUAGES[0]], **options)
        return component

    def add_header(self) -> None:
        for name, declaration in settings.get_declarations(SharedSettings).items():
            self._add_control("", name, declaration, getattr(SharedSettings, name))

    def add_panel(
        self, view: View[Any], models: Sequence[str], point_models: Collection[str]
    ) -> None:
        """Add the view's start button, its main controls, and those under "More"."""
        declarations = resolve_declarations(view, models, point_models)
        specific = {k: v for k, v in declarations.items() if not hasattr(SharedSettings, k)}
        if CROP_SETTINGS[0] in specific:  # The square comes last among the main controls.
            specific |= {k: replace(specific.pop(k), more=False) for k in CROP_SETTINGS}
        for declaration in specific.values():
            if isinstance(declaration.kind, StartButton):
                self._add_start_button(view.name, declaration.kind)
        if view.again:
            again = self.add_component(
                f"{view.name}/again",
                gr.Button,
                create_label_getter("page.again", "value"),
                elem_classes="again",
            )
            again.click(None, js=f"() => {build_js_call('controls', 'incrementSeed()')}")
        self._add_rows(view, {k: v for k, v in specific.items() if not v.more})
        if more := {k: v for k, v in specific.items() if v.more}:
            options = {"open": False, "elem_classes": "more"}
            with self.add_component(
                f"{view.name}/more", gr.Accordion, create_label_getter("page.more"), **options
            ):
                self._add_rows(view, more)

    def _add_start_button(self, view: str, kind: StartButton) -> None:
        options = {"variant": "primary", "elem_id": kind.element_id}
        button = self.add_component(
            f"{view}/start", gr.Button, create_label_getter(f"{view}.start", "value"), **options
        )
        button.click(None, js=f"() => {build_js_call('stage', 'startVisible()')}")

    def _add_rows(self, view: View[Any], declarations: dict[str, Setting]) -> None:
        for row, names in groupby(declarations, lambda name: declarations[name].row):
            with gr.Row(elem_classes=["pair", f"row-{row}"]) if row else nullcontext():
                for name in names:
                    default = getattr(view.settings, name)
                    self._add_control(view.name, name, declarations[name], default)

    def _add_control(self, view: str, name: str, declaration: Setting, default: Any) -> None:
        if isinstance(declaration.kind, settings.PromptField) or name == CROP_SETTINGS[0]:
            control_name = "crop" if name in CROP_SETTINGS else name
            attributes = f'data-view="{view}" data-name="{control_name}" hidden'
            template = f'<div class="model-control" {attributes}></div>'
            create_scripted_html("model-controls", template, elem_id=f"control-{view}-{name}")
        elif name not in CROP_SETTINGS:
            self._add_gradio_control(view, name, declaration, default)

    def _add_gradio_control(self, view: str, name: str, declaration: Setting, default: Any) -> None:
        make: Callable[..., Any]
        options: dict[str, Any]
        menu: SelectField | None = None
        match declaration.kind:
            case settings.IntegerField(low, high, step, slider) | settings.FloatField(
                low, high, step, slider
            ):
                make, options = gr.Slider, {"minimum": low, "maximum": high, "buttons": []}
                if not slider:  # A box's arrows count their steps from its minimum.
                    low = step * math.floor(low / step)
                    make, options = gr.Number, {"minimum": low, "maximum": high, "min_width": 60}
                options["step"] = step
            case SelectField(is_radio=True) as kind:
                menu, make, options = kind, gr.Radio, {}
            case SelectField() as kind:
                menu = kind
                make, options = gr.Dropdown, {"filterable": False, "min_width": 90}
            case settings.MultiSelectField() as field:
                make, options = gr.CheckboxGroup, {}
                menu, default = field.menu, list(default)
            case settings.BooleanField() if not isinstance(declaration.kind, StartButton):
                make, options = gr.Checkbox, {"elem_classes": "switch"}
            case _:
                return

        def get_labels() -> dict[str, Any]:
            choices = {"choices": [(menu.label(k), k) for k in menu.choices]} if menu else {}
            return {"label": format_text(f"control.{name}")} | choices

        options["elem_id"] = f"control-{view}-{name}"
        control: Any = self.add_component(
            f"{view}/{name}", make, get_labels, value=default, interactive=True, **options
        )
        handler = build_js_call("controls", f"handleInput('{view}', '{name}', value)")
        control.input(None, control, js=f"(value) => {handler}")


def create_label_getter(key: str, property: str = "label") -> LabelGetter:
    return lambda: {property: format_text(key)}
