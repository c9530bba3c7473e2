"""Subset Noto Sans CJK into the Korean fonts in assets/fonts: `python -m scripts.korean_font`.

It reads Debian's fonts-noto-cjk, or the directory given as its argument. The output is
deterministic. It includes all common syllables, so that a new text seldom changes the files.
"""

import sys
from pathlib import Path

from fontTools.subset import Options, Subsetter
from fontTools.ttLib import TTFont

from explorer.paths import ASSETS
from explorer.texts import load_catalogue

NOTO_DIRECTORY = "/usr/share/fonts/opentype/noto"
KOREAN_FONT_INDEX = 1  # The index in each Noto font collection.
UNICODE_RANGE = range(0x3000, 0xD7A4)  # As in font-ko.css: CJK punctuation up to the syllables.


def get_used_characters() -> set[str]:
    """Return the characters of the Korean texts that the Latin and mathematical fonts lack."""
    return {c for c in "".join(load_catalogue("ko").values()) if ord(c) >= UNICODE_RANGE.start}


def get_common_syllables() -> set[str]:
    """Return the 2,350 syllables of KS X 1001, which EUC-KR encodes in two bytes."""
    return {c for c in map(chr, range(0xAC00, 0xD7A4)) if len(c.encode("euc_kr")) == 2}


def subset_font(source: Path, characters: set[str], name: str) -> None:
    font = TTFont(source, fontNumber=KOREAN_FONT_INDEX, recalcTimestamp=False, recalcBBoxes=False)
    subsetter = Subsetter(Options(hinting=False, desubroutinize=True, layout_features=[]))
    subsetter.populate(unicodes=map(ord, characters))
    subsetter.subset(font)
    font.flavor = "woff2"
    font.save(ASSETS / "fonts" / f"korean-{name}.woff2")


def main(directory: str = NOTO_DIRECTORY) -> None:
    regular, bold = (
        Path(directory) / f"NotoSansCJK-{weight}.ttc" for weight in ("Regular", "Bold")
    )
    characters = get_common_syllables() | get_used_characters()
    subset_font(regular, characters, "regular")
    subset_font(bold, characters, "bold")
    subset_font(bold, set(load_catalogue("en")["language.ko"]), "name")


if __name__ == "__main__":
    main(*sys.argv[1:])
