import io

import numpy as np
import pytest
from PIL import Image, ImageSequence

import explorer as ex
from explorer.images import encode_animation


def encode_frames(*images):
    files = [io.BytesIO() for _ in images]
    for image, file in zip(images, files, strict=True):
        image.save(file, "png")
    return io.BytesIO(b"".join(f.tell().to_bytes(4, "little") + f.getvalue() for f in files))


@pytest.mark.parametrize(("kind", "levels"), [("png", 256), ("gif", 6)])
@pytest.mark.parametrize("count", [1, 5])
def test_frames_round_trip_if_the_format_has_their_colours(kind, levels, count):
    frames = np.random.default_rng(0).integers(levels, size=(count, 20, 30, 3), dtype=np.uint8)
    file = encode_animation(encode_frames(*map(Image.fromarray, frames)), count, kind)
    back = [
        np.array(f.convert("RGB")) for f in ImageSequence.Iterator(Image.open(io.BytesIO(file)))
    ]
    assert np.array_equal(back, frames)


@pytest.mark.parametrize(
    ("sizes", "count", "message"),
    [
        ([(1600, 1000)], 40, "60 megapixels"),
        ([(3000, 3000)], 1, "8 megapixels"),
        ([(4, 4), (4, 5)], 2, "the same size"),
        ([(4, 4)], 2, "empty"),
        ([(4, 4)], 41, r"in \[1, 40\], got 41"),
    ],
)
def test_invalid_frame_counts_and_sizes_are_refused(sizes, count, message):
    with pytest.raises(ex.InputError, match=message):
        encode_animation(encode_frames(*(Image.new("1", size) for size in sizes)), count, "png")
