"""Conversion of samples to 8 bits. Samples without a defined black and white are refused."""

import contextlib
import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from PIL import TiffImagePlugin as tiff

from explorer.errors import InputError

SAMPLE_FORMATS = {1: "uint", 2: "int", 3: "float"}
FLOAT_OVERSHOOT = 0.25  # Sharpening and resampling leave floats a little outside 0..1.
WHITE_IS_ZERO, SEPARATE_PLANES = 0, 2


def get_8bit_converter(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """Return the function that converts this image, once decoded, to L, LA, RGB, RGBA or CMYK."""
    tags = getattr(image, "tag_v2", {})
    name, bits = _get_sample_type(tags)
    if name.startswith("int") or image.mode == "I":
        raise InputError("sample_type", samples=name if tags else "int32")
    uncompressed = image.info.get("compression") == "raw"
    if bits > 8 and uncompressed and tags.get(tiff.PLANAR_CONFIGURATION) == SEPARATE_PLANES:
        raise InputError("planar_tiff", samples=name)  # Pillow would read each byte as a sample.
    if image.mode == "F" or image.mode.startswith("I;16"):
        white = 1 if image.mode == "F" else 2 ** (bits if tags else 16) - 1
        inverted = tags.get(tiff.PHOTOMETRIC_INTERPRETATION) == WHITE_IS_ZERO
        return partial(_convert_high_depth_grey, white=white, inverted=inverted)
    return partial(_convert_low_depth, transparent_colour=_get_transparent_colour(image))


def check_tiff_header(content: bytes) -> None:
    """Raise InputError with the sample type if a TIFF that Pillow rejects has more than 8 bits."""
    tags = Image.Exif()  # EXIF is a TIFF directory.
    with contextlib.suppress(SyntaxError, struct.error, OSError):
        tags.load(content)
    name, bits = _get_sample_type(tags)
    if bits > 8:
        raise InputError("sample_type", samples=name)


def _get_sample_type(tags: Mapping[int, Any]) -> tuple[str, int]:
    """The name of a TIFF's samples, such as "uint16", and their bits."""
    sample_format, bits = (
        int(np.ravel(tags.get(tag, 1))[0]) for tag in (tiff.SAMPLEFORMAT, tiff.BITSPERSAMPLE)
    )
    return f"{SAMPLE_FORMATS.get(sample_format, 'raw')}{bits}", bits


def _get_transparent_colour(image: Image.Image) -> Any:
    """A PNG's transparent colour in 8 bits. Pillow does not always rescale it with the samples."""
    transparent_colour = image.info.get("transparency")
    tiles = getattr(image, "tile", None)
    raw_mode = tiles[0].args if image.format == "PNG" and tiles else None
    if transparent_colour is not None and raw_mode in ("L;2", "L;4"):
        white = 2 ** int(raw_mode[-1]) - 1
        return (
            (transparent_colour & white) * 255 // white
        )  # The mask undoes the scaling of Pillow 13.
    if transparent_colour is not None and raw_mode == "RGB;16B":
        return tuple(value >> 8 for value in transparent_colour)
    return transparent_colour


def _convert_high_depth_grey(image: Image.Image, white: int, inverted: bool) -> Image.Image:
    values = np.asarray(image)
    low, high = values.min(), values.max()
    if image.mode == "F" and not -FLOAT_OVERSHOOT <= low <= high <= 1 + FLOAT_OVERSHOOT:
        raise InputError("float_range", low=float(low), high=float(high))
    levels = (values * (255 / white)).round().clip(0, 255).astype(np.uint8)
    grey = Image.fromarray(255 - levels if inverted else levels)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _convert_low_depth(image: Image.Image, transparent_colour: Any) -> Image.Image:
    if transparent_colour is not None and transparent_colour != image.info["transparency"]:
        image = image.copy()
        image.info["transparency"] = transparent_colour
    if image.has_transparency_data:
        return image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")
