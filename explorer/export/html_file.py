"""A self-contained HTML file with the player inlined. The caller appends a scene's element."""

import base64
import gzip
import json
import re
from functools import cache
from importlib.resources import files
from pathlib import Path

from markupsafe import Markup, escape

from explorer.paths import ASSETS
from explorer.texts import format_text, get_current_language, load_catalogue

PLOTLY = Path(str(files("plotly"))) / "package_data" / "plotly.min.js"
PAGE = Markup("""<!doctype html>
<html lang="{language}">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{plain_title}</title>
<style>
{styles}
body {{ max-width: 1100px; margin: 0 auto; padding: 12px; background: var(--paper); }}
h1, footer {{ margin: 0; color: var(--plain); font: 600 19px/1.35 var(--face); }}
footer {{ margin-top: 10px; color: var(--muted); font-size: 12px; font-weight: 400; }}
html.framed {{ overflow: hidden; }}
html.framed body {{ margin: 0; }}
.player .action, .player .offer {{ display: none !important; }} /* They need the server. */
</style>
<script type="importmap">{modules}</script>
<script type="module">import {{ replay }} from "player/offline.js"; replay();</script>
<main data-words="{words}" data-position="{position}">
<h1>{title}</h1><div class="player"></div>
</main>
<footer>{credit}</footer>
{plotly}
""")


def _build_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _build_gzip_element(id: str, content: bytes) -> Markup:
    """Return a <script> element with `content` as a gzip data URL, for offline.js."""
    data_url = _build_data_url("application/gzip", gzip.compress(content, 6, mtime=0))
    return Markup('<script id="{}" type="text/plain">{}</script>').format(id, data_url)


def build_scene_element(messages: bytes) -> str:
    return str(_build_gzip_element("scene", messages))


@cache
def _build_plotly_element() -> Markup:
    return _build_gzip_element("plotly", PLOTLY.read_bytes())


def build_offline_page(title: str, plots: bool, position: int) -> str:
    """Return the HTML, opening at `position`. Plotly, its largest part, needs `plots`."""
    directory, script_type = ASSETS / "player", "text/javascript;charset=utf-8"
    modules = {
        f"player/{path.name}": _build_data_url(
            script_type, path.read_bytes().replace(b'"./', b'"player/')
        )
        for path in directory.glob("*.js")
    }
    sheets = [directory / "player.css", *directory.glob(f"font-{get_current_language()}.css")]
    styles = re.sub(
        r'(?<=url\(")[^"]+',
        lambda font: _build_data_url("font/woff2", (directory / font[0]).read_bytes()),
        "".join(sheet.read_text("utf-8") for sheet in sheets),
    )
    texts = load_catalogue(get_current_language())
    player_texts = {
        k.removeprefix("player."): v for k, v in texts.items() if k.startswith("player.")
    }
    page = PAGE.format(
        language=get_current_language(),
        title=title,
        plain_title=escape(title).striptags(),
        styles=Markup(styles),
        modules=Markup(json.dumps({"imports": modules})),
        words=json.dumps(player_texts),
        position=position,
        credit=format_text("home.credit"),
        plotly=_build_plotly_element() if plots else "",
    )
    return str(page)
