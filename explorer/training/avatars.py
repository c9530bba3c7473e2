"""Cartoon faces with exact labels: Pablo Stanley's Avataaars, composed by DiceBear."""

import colorsys
import io
import json
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from torch import Tensor

from explorer.core.noise import create_rng
from explorer.errors import InputError
from explorer.images import read_pixels
from explorer.models.prompts import LabelTable

IMAGE_SIZE = 96
TRAINING, TRAINING_COUNT = "training faces", 60_000

# group: {label: (its weight, the DiceBear values that it stands for)}
VOCABULARY: dict[str, dict[str, tuple[int, str]]] = {
    "hair colour": {
        "black hair": (1, "2c1b18"),
        "brown hair": (1, "724133"),
        "blond hair": (1, "d6b370"),
        "red hair": (1, "c93305"),
        "grey hair": (1, "e8e1e1"),
        "pink hair": (1, "f59797"),
    },
    "hair": {
        "short hair": (
            3,
            "shortCurly shortFlat shortRound shortWaved theCaesar theCaesarAndSidePart dreads01 "
            "frizzle",
        ),
        "long hair": (
            3,
            "straight01 straight02 straightAndStrand bigHair curvy longButNotTooLong bob "
            "miaWallace",
        ),
        "curly hair": (2, "curly fro froBand"),
        "bun": (1, "bun"),
    },
    "glasses": {
        "no glasses": (3, ""),
        "glasses": (1, "prescription01 prescription02 round"),
        "sunglasses": (1, "sunglasses wayfarers"),
    },
    "beard": {
        "no beard": (4, ""),
        "beard": (1, "beardLight beardMajestic beardMedium"),
        "moustache": (1, "moustacheFancy moustacheMagnum"),
    },
    "mouth": {
        "smiling": (3, "smile default twinkle"),
        "serious": (1, "serious"),
        "sad": (1, "sad"),
        "surprised": (1, "disbelief screamOpen"),
    },
}
LABELS: LabelTable = tuple((group, tuple(labels)) for group, labels in VOCABULARY.items())
UNSEEN_PAIR = frozenset({"pink hair", "beard"})  # Held out, to test generalisation.
UNLABELLED_OPTIONS = {
    "skinColor": ["614335", "ae5d29", "d08b5b", "edb98a", "ffdbb4"],
    "eyesVariant": ["default", "happy", "side", "squint", "wink", "surprised"],
    "accessoriesColor": ["262e33", "25557c", "ff488e"],
}


def generate_faces(
    count: int, seed: int, purpose: str, unseen_pair: bool = False
) -> Iterator[tuple[Tensor, tuple[str, ...]]]:
    """Faces, (3, 96, 96) uint8, each with one label of every group. `purpose` keys the seed.

    With `unseen_pair` all of them have that pair of labels, and without it none has.
    """
    for index in range(count):
        rng = create_rng(seed, purpose, index)
        labels = _sample_labels(rng)
        while UNSEEN_PAIR.issubset(labels) != unseen_pair:
            labels = _sample_labels(rng)
        yield _render_face(labels, rng), labels


def _sample_labels(rng: np.random.Generator) -> tuple[str, ...]:
    weighted = (
        [label for label, (weight, _) in group.items() for _ in range(weight)]
        for group in VOCABULARY.values()
    )
    return tuple(str(rng.choice(labels)) for labels in weighted)


def _render_face(labels: tuple[str, ...], rng: np.random.Generator) -> Tensor:
    """Render a face with these labels. DiceBear samples the unlabelled attributes."""
    colour, top, glasses, beard, mouth = (
        group[label][1].split() for group, label in zip(VOCABULARY.values(), labels, strict=True)
    )
    background = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.1, 0.45), rng.uniform(0.75, 1))
    options: dict[str, Any] = UNLABELLED_OPTIONS | {
        "seed": str(rng.integers(2**62)),
        "size": IMAGE_SIZE,
        "scale": 1.2,
        "translateY": 4,
        "backgroundColor": [bytes(round(255 * part) for part in background).hex()],
        "hairColor": colour,
        "facialHairColor": colour,
        "topVariant": top,
        "mouthVariant": mouth,
    }
    for part, variants in (("accessories", glasses), ("facialHair", beard)):
        options[f"{part}Probability"] = 100 if variants else 0
        if variants:
            options[f"{part}Variant"] = variants
    return read_pixels(io.BytesIO(_load_renderer()(options)), None)


@cache
def _load_renderer() -> Callable[[dict[str, Any]], bytes]:
    """The function from DiceBear's options to a PNG file."""
    try:
        from dicebear import Avatar, Style
        from resvg_py import svg_to_bytes

        style = Style(json.loads(files("dicebear_styles").joinpath("avataaars.json").read_bytes()))
    except ImportError as error:
        raise InputError("no_faces_extra") from error
    return lambda options: svg_to_bytes(Avatar(style, options).to_string(), skip_system_fonts=True)
