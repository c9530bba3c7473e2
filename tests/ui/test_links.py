import json
from pathlib import Path
from urllib.parse import urlencode

import httpx
import pytest

from explorer.views.catalogue import VIEWS
from explorer.views.likelihood.lines import LINES
from explorer.views.quizzes import GUIDED_PATH, MISSTATEMENTS

RELEASED = json.loads((Path(__file__).parent / "links-version-1.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def post_link(server):
    with httpx.Client(base_url=server[0], timeout=60) as client:
        yield lambda fragment: client.post("explorer/links", json=fragment).json()


def write_link(view, settings):
    written = {k: v if isinstance(v, str) else json.dumps(v) for k, v in settings.items()}
    return urlencode({"v": 2, "view": view} | written)


def round_trip_json(value):
    return json.loads(json.dumps(value))


def test_every_view_preset_and_quiz_survives_a_link(post_link):
    cases = [(name, {}) for name in VIEWS]
    cases += [(name, view.get_preset(p)) for name, view in VIEWS.items() for p in view.presets]
    cases += [(quiz.view, quiz.settings) for quiz in (*MISSTATEMENTS, *GUIDED_PATH)]
    for name, changes in cases:
        settings = vars(VIEWS[name].parse_settings(changes | {"seed": 12}))
        answer = post_link(write_link(name, settings) + "&position=3")
        assert answer == {
            "view": name,
            "settings": round_trip_json(settings),
            "position": 3,
            "problems": [],
        }


def test_released_links_still_open_whole(post_link):
    for fragment, settings in RELEASED.items():
        answer = post_link(fragment)
        if settings.get("source") == "noise":  # What "auto" then meant.
            settings = settings | {"model": "fashion"}
        if "mask" in settings:
            settings = settings | {"mask": f"w{settings['brush']} {settings['mask']}"}
        assert (answer["problems"], answer["settings"] | settings) == ([], answer["settings"])


def test_a_released_link_shows_what_it_showed(post_link):
    assert post_link("v=1&view=race&calls2=50")["settings"]["budgets"] == "own"
    compare = post_link("v=1&view=compare")["settings"]
    assert (compare["left_steps"], compare["model"]) == (200, "fashion")
    assert post_link("v=1&view=reverse")["settings"]["model"] == "auto"
    lines = [
        LINES[post_link(f"v=1&view=derivation&position={n}")["position"]].name for n in (10, 11, 16)
    ]
    assert lines == ["closed", "square", "simple"]
    assert GUIDED_PATH[post_link("v=1&view=weights&stop=8")["stop"] - 1].name == "bits"


def test_a_stop_opens_by_name_and_by_its_released_number(post_link):
    for stop, expected in (("ode", "ode"), (8, "ode"), (14, "score")):
        assert GUIDED_PATH[post_link(f"v=2&view=paths&stop={stop}")["stop"] - 1].name == expected


def test_bad_values_are_reported_and_the_rest_holds(post_link):
    answer = post_link(
        "v=2&view=reverse&steps=1e9&sampler=<b>&picture=someones&t=7&eta=NaN&colour=1"
    )
    assert [answer["settings"].get(name) for name in ("t", "steps", "picture")] == [7, 20, None]
    for problem, cause in zip(
        answer["problems"], ["“Steps”", "<b>", "“Image”", "“η, for DDIM”", "colour"], strict=True
    ):
        assert cause in problem


@pytest.mark.parametrize(
    ("fragment", "cause"),
    [
        ("v=3&view=forward", "format '3'"),
        ("view=forward", "format None"),
        ("v=1&view=x", "Invalid view"),
    ],
)
def test_a_link_that_cannot_open_says_why(post_link, fragment, cause):
    assert cause in post_link(fragment)["error"]
