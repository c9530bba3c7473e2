"""The site's files other than scenes: index.html, the page data, scripts, styles and fonts."""

import json
import os
import re
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from markupsafe import Markup

from explorer.export.html_file import PLOTLY
from explorer.paths import ASSETS, CHECKPOINTS
from explorer.scene.equations import render_html
from explorer.texts import format_text
from explorer.ui.markup import render_in_every_language, render_stage, render_suggestions
from explorer.ui.page_data import format_module
from explorer.views.catalogue import VIEWS

ASSET_DIRECTORIES = ("player", "page", "site", "fonts", "examples")
STYLE_DIRECTORIES = ("player", "page", "site")
TEXT_FONT = "gradio/templates/frontend/static/fonts/IBMPlexSans/IBMPlexSans-{}.woff2"
IMPORT = re.compile(r'^(?:import|export .* from|}).*"(\.[^"]+\.js)";$', re.MULTILINE)
# File servers infer a media type from the extension, which the app's routes lack.
IMPORT_MAP = {
    "./explorer/page-data": "./explorer/page-data.js",
    "./explorer/plotly": "./explorer/plotly.js",
    "./explorer/assets/page/backend.js": "./explorer/assets/site/backend.js",
}
PAGE = Markup("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'self' data: blob: 'unsafe-inline'">
<title>{title}</title>
<link rel="icon" href="explorer/assets/page/icon.svg">
<script type="importmap">{import_map}</script>
{links}
<script type="module" src="explorer/assets/site/main.js"></script>
<body class="site">
<header id="masthead">
<div id="brand"><h1>{title}</h1><p id="device">{subtitle}</p></div>
<div id="upload"><div class="picker"></div></div>
<div id="toolbar"><div class="toolbar"></div></div>
</header>
<nav id="navigation"><div class="navigation"></div></nav>
<noscript>{no_script}</noscript>
<main id="tabs">{views}</main>
<footer>{credit}</footer>
""")
VIEW = Markup("""
<section class="view" id="{name}-view" data-view="{name}" hidden>
<div class="stage-column">{stage}</div>
<div class="side-panel">
<div class="site-controls model-control"></div>
<p class="site-note">{note}</p>
<div class="suggestions">{suggestions}</div>
</div>
</section>""")


def build_page_files(data: dict[str, Any]) -> dict[str, bytes]:
    """Return the contents by relative path. index.html is last, since it refers to the others."""
    files = {
        f"explorer/assets/{directory}/{path.name}": path.read_bytes()
        for directory in ASSET_DIRECTORIES
        for path in sorted((ASSETS / directory).iterdir())
        if path.suffix != ".ts"
    }
    for weight in ("Regular", "Bold"):
        font = distribution("gradio").locate_file(TEXT_FONT.format(weight))
        with open(str(font), "rb") as file:
            files[f"explorer/assets/fonts/plex-{weight.lower()}.woff2"] = file.read()
    return files | {
        "explorer/credits.txt": _collect_credits(),
        "explorer/plotly.js": PLOTLY.read_bytes(),
        "explorer/page-data.js": format_module(data).encode(),
        "index.html": _render_index(data["views"]).encode(),
    }


def _collect_credits() -> bytes:
    """Return the assets' credits and the model cards. The BOM tells browsers the encoding."""
    paths = [ASSETS / "README.md", *sorted(CHECKPOINTS.glob("*/README.md"))]
    return "\n\n".join(path.read_text("utf-8") for path in paths).encode("utf-8-sig")


def _render_index(view_data: dict[str, Any]) -> str:
    note = render_in_every_language(lambda: render_html("site.note"))
    views = (
        VIEW.format(
            name=name,
            stage=render_stage(VIEWS[name]),
            note=note,
            suggestions=render_suggestions(
                replace(VIEWS[name], presets=view_data[name]["presets"])
            ),
        )
        for name in view_data
    )
    credit = Markup('{} <a href="explorer/credits.txt">{}</a>')
    return PAGE.format(
        title=format_text("page.title"),
        subtitle=render_in_every_language(lambda: format_text("site.subtitle")),
        import_map=Markup(json.dumps({"imports": IMPORT_MAP})),
        links=_render_links(),
        no_script=format_text("site.no_script"),
        views=Markup().join(views),
        credit=render_in_every_language(
            lambda: credit.format(format_text("home.credit"), format_text("site.credits"))
        ),
    )


def _list_modules() -> list[Path]:
    """Return the scripts that main.js imports, directly or indirectly."""
    modules = [ASSETS / "site" / "main.js"]
    for module in modules:  # A breadth-first search: the list grows during the loop.
        for specifier in IMPORT.findall(module.read_text("utf-8")):
            path = Path(os.path.normpath(module.parent / specifier))
            path = ASSETS / "site" / path.name if path.name == "backend.js" else path
            if path not in modules:
                modules.append(path)
    return modules


def _render_links() -> Markup:
    """Return the style sheets, and preloads that spare the scripts a round trip for each level."""
    sheets = [path for name in STYLE_DIRECTORIES for path in sorted((ASSETS / name).glob("*.css"))]
    link = Markup('<link rel="{}" href="explorer/{}">\n')
    return link.format("modulepreload", "page-data.js") + Markup().join(
        link.format(relation, f"assets/{path.relative_to(ASSETS).as_posix()}")
        for relation, paths in (("stylesheet", sheets), ("modulepreload", _list_modules()))
        for path in paths
    )
