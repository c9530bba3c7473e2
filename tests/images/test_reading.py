import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

import explorer as ex
from explorer.images import (
    MAX_FILE_BYTES,
    count_decoded_pixels,
    make_image_grid,
    normalize_pixels,
    quantize_pixels,
)


def encode_image(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file


def read_as_array(file, size=None):
    return quantize_pixels(ex.load_image(file, size)).permute(1, 2, 0).numpy().astype(int)


def build_png(width, height, depth, colour_type, rows, key=None, interlaced=False):
    chunks = [
        (b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced))
    ]
    chunks += [(b"tRNS", key)] * (key is not None) + [
        (b"IDAT", zlib.compress(rows)),
        (b"IEND", b""),
    ]
    framed = (
        struct.pack(">I", len(d)) + n + d + struct.pack(">I", zlib.crc32(n + d)) for n, d in chunks
    )
    return io.BytesIO(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize(
    ("kind", "mode", "options", "tolerance"),
    [
        ("PNG", "RGB", {}, 0),
        ("BMP", "RGB", {}, 0),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}, 0),
        ("WEBP", "RGB", {"lossless": True}, 0),
        ("GIF", "RGB", {}, 6),
        ("JPEG", "RGB", {"progressive": True}, 3),
        ("JPEG", "CMYK", {}, 3),
        ("AVIF", "RGB", {}, 3),
        ("HEIF", "RGB", {}, 4),
    ],
)
def test_each_format_gives_the_same_image(image_file, kind, mode, options, tolerance):
    original = Image.open(image_file)
    assert (
        np.abs(
            read_as_array(encode_image(original.convert(mode), kind, **options)) - original
        ).mean()
        <= tolerance
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF"])
@pytest.mark.parametrize(
    ("orientation", "stored"), [(3, "ROTATE_180"), (6, "ROTATE_90"), (5, "TRANSPOSE")]
)
def test_exif_orientation_is_applied(image_file, kind, orientation, stored):
    upright, exif = Image.open(image_file), Image.Exif()
    exif[0x0112] = orientation
    file = encode_image(upright.transpose(Image.Transpose[stored]), kind, exif=exif.tobytes())
    assert np.abs(read_as_array(file) - upright).mean() < 4


def test_transparency_lies_over_white():
    assert read_as_array(
        encode_image(Image.new("RGBA", (1, 1), (255, 0, 0, 51)), "PNG")
    ).tolist() == [[[255, 204, 204]]]


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "key", "grey"),
    [
        (4, 0, b"\x35", b"\0\3", 85),
        (16, 0, b"\x12\x34\x80\x80", b"\x12\x34", 128),
        (16, 2, b"\x12\x34" * 3 + b"\x80\x80" * 3, b"\x12\x34" * 3, 128),
    ],
)
def test_a_transparent_colour_works_at_any_depth(depth, colour_type, row, key, grey):
    assert read_as_array(build_png(2, 1, depth, colour_type, b"\0" + row, key)).tolist() == [
        [[255] * 3, [grey] * 3]
    ]


def test_a_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    file = encode_image(Image.new("RGB", (1, 1), (255, 0, 0)), "PNG", icc_profile=swapped)
    np.testing.assert_allclose(read_as_array(file)[0, 0], [0, 0, 255], atol=2)


@pytest.mark.parametrize(
    ("stored", "loaded"), [((900, 600), (171, 256)), ((40, 30), (30, 40)), ((4000, 2), (1, 256))]
)
def test_the_aspect_is_kept_and_nothing_is_enlarged(stored, loaded):
    assert ex.load_image(encode_image(Image.new("RGB", stored), "JPEG")).shape == (3, *loaded)


def test_unreadable_files_name_the_cause(image_file, tmp_path):
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(MAX_FILE_BYTES + 1)
    for source, cause in [
        (io.BytesIO(), "empty"),
        (io.BytesIO(b"<svg/>"), "not an image"),
        (io.BytesIO(image_file.read_bytes()[:-60]), "truncated"),
        (build_png(12_000, 11_000, 8, 2, b""), "120 megapixels"),
        (tmp_path / "huge", "50 MB"),
        (tmp_path / "absent.png", "no file"),
    ]:
        with pytest.raises(ex.InputError, match=cause):
            ex.load_image(source)


def test_pixels_survive_the_round_trip():
    pixels = torch.arange(256, dtype=torch.uint8).view(1, 16, 16).repeat(3, 1, 1)
    assert torch.equal(
        quantize_pixels(ex.load_image(io.BytesIO(ex.png_bytes(normalize_pixels(pixels))))), pixels
    )


def test_tiles_go_row_by_row():
    sheet = make_image_grid(torch.arange(3.0).view(3, 1, 1, 1), columns=2, gap=1)
    assert sheet[0].tolist() == [[0, -1, 1], [-1, -1, -1], [2, -1, -1]]


def test_a_phones_multi_image_jpeg_and_an_animation_give_their_first_image():
    for kind in ("MPO", "GIF", "PNG", "WEBP", "TIFF"):
        red, blue = (Image.new("RGB", (16, 8), colour) for colour in ("red", "blue"))
        file = encode_image(red, kind, save_all=True, append_images=[blue])
        assert np.abs(read_as_array(file) - red).max() < 4, kind


def test_an_interlaced_one_bit_png():
    """Adam7 sends a 2 x 2 image as its top left, its top right, and then its bottom row."""
    file = build_png(2, 2, 1, 0, b"\0\x80" + b"\0\x00" + b"\0\x40", interlaced=True)
    assert read_as_array(file)[..., 0].tolist() == [[255, 0], [0, 255]]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIF"])
def test_every_format_is_refused_when_truncated(image_file, kind):
    whole = encode_image(Image.open(image_file), kind).getvalue()
    with pytest.raises(ex.InputError, match="truncated"):
        ex.load_image(io.BytesIO(whole[: int(0.8 * len(whole))]))


def test_a_truncated_png_is_detected_without_decoding(image_file):
    with pytest.raises(ex.InputError, match="truncated"):
        count_decoded_pixels(io.BytesIO(image_file.read_bytes()[:-60]), 256)


def test_an_export_carries_no_metadata(image_file):
    exif = Image.Exif()
    exif[0x013B] = "A Name"
    exported = ex.png_bytes(ex.load_image(encode_image(Image.open(image_file), "JPEG", exif=exif)))
    assert Image.open(io.BytesIO(exported)).info == {}
