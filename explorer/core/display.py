"""The HTML representation of a result. explorer/notebook registers the renderers."""

from functools import singledispatch


@singledispatch
def render_result_html(result: object) -> str | None:
    return None


class HtmlDisplayMixin:
    def _repr_html_(self) -> str | None:
        return render_result_html(self)
