"""User-facing texts, by dotted key. Each language is one directory in assets/texts.

A template is a `str.format` string with two inflection markers, which the inserted value resolves:

    {steps} more step(s)   an English plural: "(s)" or "(es)", at most three words after the value
    {name}을(를)           a Korean particle, one of `PARTICLES`, directly after the value

A marker stays as written if the value does not determine it, as for a track or an English word.
"""

import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from explorer.paths import ASSETS

LANGUAGES = ("en", "ko")
# A pseudo-language whose texts are OPEN + English + SEPARATOR + Korean + CLOSE, so that one run
# gives a scene in every language. Groups nest. assets/site/multilingual.js reads them too.
MULTILINGUAL = "mul"
_OPEN, _SEPARATOR, _CLOSE = "\ue000", "\ue001", "\ue002"
_INNERMOST_GROUP = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")

# By marker: the form after a final consonant, and the form after a vowel.
PARTICLES = {
    "은(는)": ("은", "는"),
    "이(가)": ("이", "가"),
    "을(를)": ("을", "를"),
    "와(과)": ("과", "와"),
    "(으)로": ("으로", "로"),
}
# The last syllable of each character's Korean reading. A trailing 0 reads 영, 십, 백, 천 or 만.
_READINGS = dict(
    zip(
        "0123456789%ABCDEFGHIJKLMNOPQRSTUVWXYZ",
        "영일이삼사오육칠팔구트이비시디이프지치이이이엘엠엔오피큐알스티유이유스이트",
        strict=True,
    )
)
_FIELD = r"\{(?P<name>\w+)(?::(?P<spec>[^{}]*))?\}"
_PLURAL = re.compile(rf"(?P<stem>{_FIELD}(?: [\w-]+){{1,3}})\((?P<suffix>e?s)\)")
_PARTICLE = re.compile(
    rf"(?P<stem>{_FIELD}[”’']?)(?P<marker>{'|'.join(map(re.escape, PARTICLES))})"
)

_language = ContextVar("language", default=LANGUAGES[0])


def _flatten_table(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in table.items():
        nested = isinstance(value, dict)
        flat |= _flatten_table(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


@cache
def load_catalogue(language: str = "en") -> dict[str, str]:
    """Return all templates of `language`, by dotted key."""
    if language == MULTILINGUAL:
        return {
            key: _OPEN + _SEPARATOR.join(load_catalogue(name)[key] for name in LANGUAGES) + _CLOSE
            for key in load_catalogue()
        }
    files = sorted((ASSETS / "texts" / language).glob("*.toml"))
    tables = [_flatten_table(tomllib.loads(path.read_text("utf-8"))) for path in files]
    return {key: template for table in tables for key, template in table.items()}


def select_language(text: str, language: str) -> str:
    """Return the `language` version of a MULTILINGUAL text. Any other text is unchanged."""
    index, count = LANGUAGES.index(language), 1
    while count:
        text, count = _INNERMOST_GROUP.subn(lambda group: group[1].split(_SEPARATOR)[index], text)
    return text


@contextmanager
def use_language(language: str) -> Iterator[None]:
    """Set the language of this block, and of the tasks and jobs that it starts."""
    token = _language.set(language)
    try:
        yield
    finally:
        _language.reset(token)


def get_current_language() -> str:
    return _language.get()


def get_template(key: str) -> str:
    return load_catalogue(get_current_language())[key]


def _get_final_jamo(word: str) -> str | None:
    """Return the last jamo of `word` as Korean reads it, or None if that is unknown."""
    word = word.rstrip("'\"”’)]")
    last = word[-1:].upper() if len(word) == 1 else word[-1:]
    syllable = _READINGS.get(last, last)
    return unicodedata.normalize("NFD", syllable)[-1] if "가" <= syllable <= "힣" else None


def inflect_template(template: str, values: Mapping[str, object]) -> str:
    """Resolve the plural and particle markers of `template`. Its fields stay unformatted."""

    def format_field(match: re.Match[str]) -> str:
        value = values[match["name"]]
        return "" if hasattr(value, "__html__") else format(value, match["spec"] or "")

    def resolve_plural(match: re.Match[str]) -> str:
        if not (count := format_field(match)):
            return match[0]
        return match["stem"] + ("" if count == "1" else match["suffix"])

    def resolve_particle(match: re.Match[str]) -> str:
        if (jamo := _get_final_jamo(select_language(format_field(match), "ko"))) is None:
            return match[0]
        after_consonant, after_vowel = PARTICLES[match["marker"]]
        name = unicodedata.name(jamo)
        is_open = "JUNGSEONG" in name or (after_vowel == "로" and name.endswith(" RIEUL"))
        return match["stem"] + (after_vowel if is_open else after_consonant)

    return _PARTICLE.sub(resolve_particle, _PLURAL.sub(resolve_plural, template))


def format_text(key: str, /, **values: object) -> str:
    """Return the text `key` in the current language, with `values` inserted and inflected."""
    return inflect_template(get_template(key), values).format(**values)
