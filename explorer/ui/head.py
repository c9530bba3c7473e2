"""The contents of the page's <head>."""

from markupsafe import Markup

from explorer.paths import ASSETS
from explorer.texts import LANGUAGES, format_text, use_language

# Gradio's loading screen leaves an endless requestAnimationFrame loop, which holds a reference to
# the wrapper below. After the page has mounted, the wrapper does nothing, which ends the loop.
END_LOADING_TIMER = """<script>{
const native = requestAnimationFrame;
let forward = native;
requestAnimationFrame = (callback) => forward(callback);
addEventListener("explorer-mounted", () => ([requestAnimationFrame, forward] = [native, () => {}]));
}</script>"""
# Fills the HTTP cache. A prefetch link would start later and compete with the first scene.
FETCH_PLOTLY = """<script>
fetch("explorer/plotly", { priority: "low" }).then((response) => response.blob()).catch(() => {});
</script>"""
LOGIN_HEAD = """<link rel="stylesheet" href="explorer/assets/player/font-ko.css">
<script type="module" src="explorer/assets/page/login.js"></script>"""


def render_login_message() -> str:
    """Return the login form's HTML: the title, and links that login.js shows in an iframe."""
    link = Markup(
        '<a class="new-tab-link" lang="{}" href="./" target="_blank" style="display: none">{}</a>'
    )
    message = Markup.escape(format_text("page.title"))
    for language in LANGUAGES:
        with use_language(language):
            message += link.format(language, format_text("page.login_in_new_tab"))
    return str(message)


def _build_link_tags(suffix: str, attributes: str) -> str:
    return "".join(
        f'<link {attributes} href="explorer/assets/{directory}/{path.name}">'
        for directory in ("player", "page")
        for path in sorted((ASSETS / directory).glob(f"*.{suffix}"))
        if path.name != "login.js"
    )


def build_early_head() -> str:
    """Return preload tags for all scripts, so that they download while Gradio starts."""
    return (
        END_LOADING_TIMER
        + '<link rel="modulepreload" fetchpriority="low" href="explorer/page-data">'
        + _build_link_tags("js", 'rel="modulepreload" fetchpriority="low"')
        + FETCH_PLOTLY
    )


def build_head() -> str:
    """Return the style sheets' tags, which must follow Gradio's."""
    return _build_link_tags("css", 'rel="stylesheet"')
