"""Exporting frames as an animated PNG or GIF."""

import io
from collections.abc import Iterator
from typing import BinaryIO

from PIL import Image

from explorer.errors import InputError, validate_choice, validate_integer
from explorer.images.pixels import convert_to_pillow
from explorer.images.reading import MAX_FILE_BYTES, count_decoded_pixels, read_pixels

# Pillow holds every frame twice while it writes, at 4 bytes a pixel: about half a gigabyte.
MAX_FRAMES, MAX_ANIMATED_PIXELS = 40, 60_000_000
MAX_FRAME_PIXELS = 8_000_000


def encode_animation(frames: BinaryIO, count: int, file_format: str) -> bytes:
    """Encode `count` images of one size as a looping PNG or GIF, with a pause at both ends.

    In `frames`, each image's file follows its length, a little-endian uint32.
    """
    file_format, count = (
        validate_choice("format", file_format, ("png", "gif")),
        validate_integer("frames", count, 1, MAX_FRAMES),
    )
    first, *rest = _decode_frames(frames, count)
    if any(image.size != first.size for image in rest):
        raise InputError("unequal_frames")
    durations_ms = [700, *[min(400, 4000 // count)] * len(rest)]
    durations_ms[-1] = 1500
    buffer = io.BytesIO()
    options = {"append_images": rest, "duration": durations_ms if rest else 0, "loop": 0}
    first.save(buffer, file_format, save_all=True, compress_level=3, **options)
    return buffer.getvalue()


def _decode_frames(frames: BinaryIO, count: int) -> Iterator[Image.Image]:
    """Yield the decoded frames. Each one's pixel count is validated before decoding."""
    frames.seek(0)
    for _ in range(count):
        file = frames.read(min(int.from_bytes(frames.read(4), "little"), MAX_FILE_BYTES))
        frame_pixels = count_decoded_pixels(file, None)
        for pixel_count, limit in (
            (count * frame_pixels, MAX_ANIMATED_PIXELS),
            (frame_pixels, MAX_FRAME_PIXELS),
        ):
            if pixel_count > limit:
                raise InputError("too_many_pixels", limit=limit // 10**6)
        yield convert_to_pillow(read_pixels(file, None))
