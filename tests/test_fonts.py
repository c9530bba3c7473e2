import pytest
from fontTools.ttLib import TTFont

from explorer.paths import ASSETS
from explorer.texts import format_text
from scripts.korean_font import UNICODE_RANGE, get_common_syllables, get_used_characters


def read_characters(name):
    with TTFont(ASSETS / "fonts" / f"korean-{name}.woff2") as font:
        return {chr(code) for code in font.getBestCmap() if code in UNICODE_RANGE}


@pytest.mark.parametrize("weight", ["regular", "bold"])
def test_bundled_font_covers_korean_texts(weight):
    assert len(get_used_characters()) > 300
    assert len(get_common_syllables()) == 2350
    missing = get_used_characters() - read_characters(weight)
    assert not missing, "Run `python -m scripts.korean_font`."


def test_language_switch_has_separate_font_subset():
    assert read_characters("name") == set(format_text("language.ko"))
