"""The CSV headers and the Korean formulas of the views in four tabs."""

import re

import pytest

from explorer.scene.layers import Plot, Row
from explorer.texts import use_language
from explorer.views.catalogue import TABS

NAMES = [v.name for tab in ("schedules", "training", "likelihood", "playground") for v in TABS[tab]]
MATH_NAMES = {"log", "exp", "SNR", "SDE", "ODE"}


@pytest.mark.parametrize("name", NAMES)
def test_korean_scene_has_units_in_csv_headers_and_no_english_in_formulas(run_view, name):
    with use_language("ko"):
        scene = run_view(name, picture="face", scene_only=True).scene
    cells = [cell for layer in scene.layers if isinstance(layer, Row) for cell in layer.cells]
    for plot in (cell for cell in cells if isinstance(cell, Plot)):
        for header in plot.figure["layout"]["meta"].values():
            assert re.fullmatch(r".+ \(.+\)", header), plot.title
    tokens = re.findall(r"<(?:mi|mtext)\b[^>]*>([^<]*)", repr(scene.layers))
    assert set(re.findall(r"[A-Za-z]{3,}", " ".join(tokens))) <= MATH_NAMES
