"""JPEG files as phones write them: with no EOI marker, or with 200 megapixels."""

import io
import random
import re
import struct

import pytest
import torch
from PIL import Image

import explorer as ex
from explorer.images import count_decoded_pixels, read_pixels

VIDEO = b"\0\0\0\x18ftypmp42" + random.Random(0).randbytes(20_000)
ENCODER_OPTIONS = [{}, {"optimize": True, "subsampling": 0}, {"restart_marker_rows": 1}]


def encode_jpeg(image=None, **options):
    image = image or Image.open(ex.example_file("cat")).convert("RGB")
    image.save(stream := io.BytesIO(), "JPEG", quality=90, **options)
    return stream.getvalue()


@pytest.mark.parametrize("options", ENCODER_OPTIONS)
@pytest.mark.parametrize("trailer", [b"", VIDEO, b"\xff\xd9" + VIDEO], ids=["none", "video", "eoi"])
def test_a_complete_scan_decodes_identically_with_any_trailer(options, trailer):
    content = encode_jpeg(**options)
    for size in (None, 32):
        assert torch.equal(read_pixels(content[:-2] + trailer, size), read_pixels(content, size))


@pytest.mark.parametrize("options", ENCODER_OPTIONS)
@pytest.mark.parametrize("trailer", [b"", VIDEO], ids=["none", "video"])
def test_a_truncated_scan_is_refused_with_any_trailer(options, trailer):
    content = encode_jpeg(**options)
    restart_offsets = [match.start() for match in re.finditer(rb"\xff[\xd0-\xd7]", content)]
    for length in [len(content) // 2, len(content) * 9 // 10, *restart_offsets]:
        with pytest.raises(ex.InputError, match="truncated"):
            read_pixels(content[:length] + trailer, 32)


def test_a_progressive_file_is_not_accepted_after_its_first_scan():
    content = encode_jpeg(progressive=True)
    with pytest.raises(ex.InputError, match="truncated"):
        read_pixels(content[: content.rindex(b"\xff\xda")], None)


def test_200_megapixels_are_decoded_at_reduced_scale():
    content = encode_jpeg(Image.new("L", (16320, 12240), 90))
    assert torch.equal(read_pixels(content, 256), torch.full((3, 192, 256), 90))
    assert count_decoded_pixels(content, 256) == 2040 * 1530
    assert count_decoded_pixels(content, None) == 8160 * 6120


@pytest.mark.parametrize(("progressive", "side"), [(True, 11_000), (False, 15_000)])
def test_the_pixel_limit_is_checked_from_the_header(progressive, side):
    content = encode_jpeg(Image.new("L", (24, 16)), progressive=progressive)
    content = content.replace(struct.pack(">BHH", 8, 16, 24), struct.pack(">BHH", 8, side, side), 1)
    with pytest.raises(ex.InputError, match="megapixels"):
        read_pixels(content, 256)
