import copy
import re
from collections import defaultdict
from dataclasses import is_dataclass
from itertools import islice

import pytest
import torch

import explorer as ex
from explorer.scene.stream import Keyframes, Scene
from explorer.scene.tracks import Track
from explorer.scene.wire import encode_message
from explorer.server.image_store import ImageStore
from explorer.views.catalogue import VIEWS
from explorer.views.view import Resources


def find_track_names(part):
    """Return the names of the tracks that a part of a scene reads."""
    if isinstance(part, Track):
        return {part.name}
    if isinstance(part, str):
        return set(re.findall(r'data-track="(\w+)"', part))
    parts = (
        vars(part).values()
        if is_dataclass(part)
        else part
        if isinstance(part, list | tuple)
        else ()
    )
    return set().union(*map(find_track_names, parts))


class ViewResult:
    """A view's whole stream: its last scene, and each track's values in order."""

    def __init__(self, stream):
        self.bytes = 0
        for message in filter(None, stream):
            self.bytes += len(encode_message(message))
            if isinstance(message, Scene):
                self.scene = message
                self.tracks = defaultdict(list, {k: [v] for k, v in message.constants.items()})
                self.positions = defaultdict(list, {name: [0] for name in message.constants})
            elif isinstance(message, Keyframes):
                for name, values in message.tracks.items():
                    self.tracks[name].extend(values)
                    self.positions[name].extend(message.positions)

    def __getitem__(self, name):
        return self.tracks[name]

    def truncate_at(self, position):
        """Return a copy whose tracks are sorted by position, and end at `position`."""
        part = copy.copy(self)
        part.tracks = defaultdict(list)
        for name, positions in self.positions.items():
            keys = sorted(zip(positions, self[name], strict=True), key=lambda key: key[0])
            part.tracks[name] = [value for index, value in keys if index <= position]
        return part

    @property
    def code(self):
        """The scene's code, with each track's last value in its slots."""
        return re.sub(r"⟦(\w+)⟧", lambda slot: str(self[slot[1]][-1]), self.scene.code)

    def find_missing_tracks(self):
        """Return the names of the tracks that the scene reads but that received no value."""
        named = find_track_names(self.scene.layers)
        assert named
        return {name for name in named if not self[name]} - {"h_text"}

    def get_last_number(self, name):
        return float(str(self[name][-1]).replace("−", "-"))


@pytest.fixture(scope="session")
def run_view(photo, fashion, faces):
    """run_view(name, preset, **settings). The image "3x40" is random, and "face" is small."""

    def load_image(name):
        if name == "face":
            return ImageStore().get_image("astronaut")[:, 30:94, 80:144]
        if "x" not in name:
            return ImageStore().get_image(name)
        shape = (3, *map(int, name.split("x")))
        return torch.randint(256, shape, generator=torch.manual_seed(0), dtype=torch.uint8)

    models = {"photo": photo, "fashion": fashion, "faces": faces}
    models |= {name: ex.load_model(name, "cpu", "float32") for name in ("faces-latent", "animals")}
    resources = Resources(load_image, models.__getitem__)

    def run_view(name, preset=None, scene_only=False, **settings):
        view = VIEWS[name]
        parsed = view.parse_settings((view.get_preset(preset) if preset else {}) | settings)
        return ViewResult(islice(view.stream_scene(parsed, resources), 1 if scene_only else None))

    return run_view
