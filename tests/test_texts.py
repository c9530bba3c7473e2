import re

import pytest

import explorer as ex
from explorer.paths import ASSETS
from explorer.scene.equations import format_distinct, format_significant
from explorer.scene.tracks import Label
from explorer.texts import LANGUAGES, inflect_template, load_catalogue, use_language
from explorer.views.quizzes import GUIDED_PATH, MISSTATEMENTS


def find_placeholders(sentence):
    return sorted(set(re.findall(r"\{[^}]*\}|\$.+?\$", sentence)))


@pytest.mark.parametrize("language", LANGUAGES[1:])
def test_a_translation_has_every_key_value_and_formula(language):
    english, other = load_catalogue("en"), load_catalogue(language)
    assert {key: find_placeholders(v) for key, v in other.items()} == {
        key: find_placeholders(v) for key, v in english.items()
    }
    assert not [
        key for key, v in other.items() if v == english[key] and re.search("[a-z]{3} [a-z]{3}", v)
    ]


def test_every_key_that_the_source_names_has_a_text():
    files = [*(ASSETS.parent / "explorer").rglob("*.py"), *ASSETS.glob("page/*.js")]
    source = "".join(path.read_text("utf-8") for path in files)
    named = set(
        re.findall(r'\b(?:format_text|render_html|text|label|say)\(\s*"(\w+\.[\w.]+)"', source)
    )
    named |= {f"error.{key}" for key in re.findall(r'InputError\(\s*"(\w+)"', source)}
    for quiz in (*MISSTATEMENTS, *GUIDED_PATH):
        parts = ["claim"] if quiz.answer is None else ["question", "option0", "option1", "option2"]
        named |= {f"quiz.{quiz.name}.{part}" for part in [*parts, "why"]}
    assert len(named) > 300
    assert named - set(load_catalogue()) == set()


def test_an_error_is_told_in_the_readers_language():
    error = ex.InputError("empty_file")
    with use_language("ko"):
        assert str(error) == load_catalogue("ko")["error.empty_file"]
    assert "empty" in str(error)


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("{n} step(s)", 1, "1 step"),
        ("{n} step(s)", 0, "0 steps"),
        ("{n:,} forward pass(es)", 1000, "1,000 forward passes"),
        ("{n:.1f} bit(s)", 1, "1.0 bits"),
        ("{n}을(를)", "사진", "사진을"),
        ("“{n}”을(를)", "머리", "“머리”를"),
        ("{n}이(가)", 10, "10이"),
        ("{n}은(는)", 0.25, "0.25는"),
        ("{n}와(과)", "DDPM", "DDPM과"),
        ("{n}와(과)", "t", "t와"),
        ("{n}(으)로", 3, "3으로"),
        ("{n}(으)로", 8, "8로"),
        ("{n}(으)로", "50%", "50%로"),
        ("{n}은(는)", "seed", "seed은(는)"),
    ],
)
def test_inflection_follows_the_inserted_value(template, value, expected):
    assert inflect_template(template, {"n": value}).format(n=value) == expected


def test_a_track_leaves_its_marker_unresolved():
    assert inflect_template("{n} step(s)", {"n": Label()}) == "{n} step(s)"


def test_numbers_keep_their_significant_figures():
    values = [0, 0.0012, -0.99996, 1234.5678, 2e-7, float("inf"), float("nan")]
    expected = ["0.00", "0.00120", "−1.00", "1,235", "2.00e−07", "∞", "nan"]
    assert [format_significant(value) for value in values] == expected
    assert format_distinct(0.12341, 0.12349, 5) == ["0.1234", "0.1235", "5.000"]
    assert format_distinct(2, 2) == ["2.00", "2.00"]
