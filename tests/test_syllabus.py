"""Each link in docs/syllabus.md is valid, and opens a scene that has the link's position."""

import re
from pathlib import Path

import pytest

from explorer.images import example_file, load_image, quantize_pixels
from explorer.models.inference.devices import select_device
from explorer.models.loaders.loading import BUNDLED_MODELS
from explorer.scene.layers import Timeline
from explorer.scene.stream import Scene
from explorer.server.registry import ModelRegistry
from explorer.ui.links import read_link
from explorer.views.catalogue import VIEWS

SYLLABUS = Path(__file__).parent.parent / "docs" / "syllabus.md"
TEXT = SYLLABUS.read_text("utf-8")
FRAGMENTS = sorted(set(re.findall(r"\]\(http://127\.0\.0\.1:7860/#([^)]+)\)", TEXT)))


@pytest.fixture(scope="module")
def resources():
    registry = ModelRegistry(select_device("cpu"), ())
    return registry.create_resources(lambda name: quantize_pixels(load_image(example_file(name))))


@pytest.mark.parametrize("fragment", FRAGMENTS)
def test_link_opens_scene(fragment, resources):
    link = read_link(fragment, BUNDLED_MODELS)
    assert link["problems"] == []
    view = VIEWS[link["view"]]
    stream = view.stream_scene(view.parse_settings(link["settings"]), resources)
    scene = next(message for message in stream if isinstance(message, Scene))
    if "position" in link:
        [timeline] = (layer for layer in scene.layers if isinstance(layer, Timeline))
        assert link["position"] <= timeline.last


def test_every_view_has_a_link():
    assert {read_link(fragment, BUNDLED_MODELS)["view"] for fragment in FRAGMENTS} == set(VIEWS)


def test_every_other_link_is_an_existing_file():
    targets = re.findall(r"\]\((?!http://127\.0\.0\.1:7860/#)([^)#]+)", TEXT)
    assert targets
    assert [target for target in targets if not (SYLLABUS.parent / target).exists()] == []
