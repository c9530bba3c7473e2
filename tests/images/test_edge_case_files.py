"""Files that other programs write, and that Pillow alone would misread or give up on."""

import io
import itertools
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

import explorer as ex
from explorer.images import read_pixels

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

EDGE_CASE_DIRECTORY = Path(__file__).parent / "odd"
UPRIGHT = Image.open(EDGE_CASE_DIRECTORY / "upright.png").copy()
ROTATED = UPRIGHT.transpose(Image.Transpose.ROTATE_90)  # As orientation 6 stores it.
RAMP = np.linspace(0, 1, 256)[None]


def read_as_array(source):
    return read_pixels(source, None).permute(1, 2, 0).numpy().astype(int)


def encode_image(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def build_tiff(samples, bits, kind=1, photometric=1, order="<", channels=1, planar=1):
    """An uncompressed TIFF of 256 x 1 pixels."""
    tags = {256: 256, 257: 1, 258: bits, 259: 1, 262: photometric, 273: 8, 277: channels}
    tags |= {278: 1, 279: len(samples), 284: planar, 339: kind}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, v, 0) for tag, v in tags.items())
    header = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(samples))
    return header + samples + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def build_ramp(white, dtype):
    values = RAMP * white
    return (values if "f" in dtype else values.round()).astype(dtype).tobytes()


def build_tagged_image(colour, kind, primaries, transfer, **options):
    """One colour, with these CICP code points."""
    picture = Image.new("RGB", (16, 16), colour)
    if kind == "PNG":
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([primaries, transfer, 0, 1]))
        return encode_image(picture, kind, pnginfo=chunks, **options)
    content = encode_image(picture, kind, quality=100, **options)
    assert content.count(b"nclx\0\1\0\x0d") == 1
    return content.replace(b"nclx\0\1\0\x0d", b"nclx" + struct.pack(">HH", primaries, transfer))


def test_a_stored_grey_tiff_loads_upright():
    expected = UPRIGHT.convert("L").convert("RGB")
    np.testing.assert_array_equal(
        read_as_array(EDGE_CASE_DIRECTORY / "grey-orientation-6.tif"), expected
    )


@pytest.mark.parametrize(("name", "angle"), [("resolution-as-text", -90), ("unreadable-exif", 0)])
def test_a_stored_jpeg_with_invalid_exif_loads_upright(name, angle):
    with Image.open(EDGE_CASE_DIRECTORY / f"{name}.jpg") as stored:
        np.testing.assert_array_equal(
            read_as_array(stored.filename), stored.rotate(angle, expand=True)
        )


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I;16"])
def test_an_uncompressed_tiff_is_upright_in_every_orientation(tmp_path, mode):
    grey = np.asarray(UPRIGHT.convert("L"), np.uint16)
    upright = Image.fromarray(257 * grey) if mode == "I;16" else UPRIGHT.convert(mode)
    turns = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_90 TRANSVERSE ROTATE_270"
    path = tmp_path / "scan.tif"
    for orientation, turn in enumerate(turns.split(), start=2):
        upright.transpose(Image.Transpose[turn]).save(path, tiffinfo={274: orientation})
        with Image.open(path) as opened:
            for source in (path, path.read_bytes(), opened):
                np.testing.assert_array_equal(
                    read_as_array(source), read_as_array(encode_image(upright, "TIFF"))
                )


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "TIFF"])
def test_orientation_is_applied_despite_invalid_exif_fields(kind):
    exif = Image.Exif()
    exif.update({274: 6, 296: 2, 305: "abc"})
    content, order = (
        encode_image(ROTATED, kind, exif=exif.tobytes()),
        "<" if kind == "TIFF" else ">",
    )
    clean, at = read_as_array(content), content.index(struct.pack(f"{order}HHI", 305, 2, 4))
    np.testing.assert_array_equal(clean, np.rot90(read_as_array(encode_image(ROTATED, kind)), -1))
    tags = (282, 700, 34665, 34675, 34853)  # Resolution, XMP, the Exif directory, ICC and GPS.
    values = ((2, b"7\0\0\0"), (0, bytes(4)), (1, b"\xff" * 4), (1000, b"\x7f" * 4))
    for tag, field_type, (count, value) in itertools.product(tags, (1, 2, 3, 5, 9, 99), values):
        field = struct.pack(f"{order}HHI", tag, field_type, count) + value
        assert np.array_equal(read_as_array(content[:at] + field + content[at + 12 :]), clean), (
            field
        )


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "AVIF", "HEIF"])
def test_exif_without_a_header_is_ignored(kind):
    exif = Image.Exif()
    exif[305] = "abc"
    content = encode_image(UPRIGHT, kind, exif=exif.tobytes())
    assert content.count(b"MM\0*") == 1
    np.testing.assert_array_equal(
        read_as_array(content.replace(b"MM\0*", b"what")), read_as_array(content)
    )


def test_a_png_with_unreadable_exif_loads():
    np.testing.assert_array_equal(
        read_as_array(encode_image(UPRIGHT, "PNG", exif=b"not a header")), UPRIGHT
    )


def test_a_stored_display_p3_heic_has_its_colour():
    assert np.abs(read_as_array(EDGE_CASE_DIRECTORY / "nclx-p3.heic") - (200, 60, 40)).max() <= 3


@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "PNG"])
def test_code_points_are_applied(kind):
    """The stored values are sRGB (200, 60, 40), by the matrices of CSS Color 4 and of BT.2087."""
    light = ((np.array([200, 60, 40]) / 255 + 0.055) / 1.055) ** 2.4
    to_p3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    for primaries, transfer, stored in [
        (12, 13, 1.055 * (to_p3 @ light) ** (1 / 2.4) - 0.055),
        (9, 4, (to_2020 @ light) ** (1 / 2.2)),
        (2, 2, np.array([200, 60, 40]) / 255),
    ]:
        colour = tuple(round(255 * value) for value in stored)
        error = np.abs(
            read_as_array(build_tagged_image(colour, kind, primaries, transfer)) - (200, 60, 40)
        ).max()
        assert error <= (1 if kind == "PNG" else 3)


@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "PNG"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "cause"),
    [(9, 16, r"HDR image \(PQ"), (9, 18, r"HDR image \(HLG"), (10, 13, "primaries 10")],
)
def test_colour_that_cannot_be_shown_is_refused_by_name(kind, primaries, transfer, cause):
    with pytest.raises(ex.InputError, match=cause):
        read_as_array(build_tagged_image("grey", kind, primaries, transfer))


SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def test_a_png_cicp_chunk_has_precedence_over_the_icc_profile():
    expected = read_as_array(build_tagged_image((200, 60, 40), "PNG", 12, 13))
    assert expected[0, 0].tolist() != [200, 60, 40]
    actual = read_as_array(
        build_tagged_image((200, 60, 40), "PNG", 12, 13, icc_profile=SRGB_PROFILE)
    )
    np.testing.assert_array_equal(actual, expected)
    with pytest.raises(ex.InputError, match="HDR"):
        read_as_array(build_tagged_image((200, 60, 40), "PNG", 9, 16, icc_profile=SRGB_PROFILE))


@pytest.mark.parametrize(("primaries", "transfer"), [(10, 13), (2, 2), (1, 17)])
def test_the_icc_profile_applies_if_cicp_is_unspecified_or_unsupported(primaries, transfer):
    profile = SRGB_PROFILE.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ")
    content = build_tagged_image(
        "red", "PNG", primaries, transfer, icc_profile=profile.replace(b"????", b"bXYZ")
    )
    np.testing.assert_allclose(read_as_array(content)[0, 0], [0, 0, 255], atol=2)


def test_a_narrow_range_png_is_expanded_to_full_range():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([1, 13, 0, 0]))
    image = Image.fromarray(np.array([[0, 16, 89, 235, 255]], np.uint8))
    assert read_as_array(encode_image(image, "PNG", pnginfo=chunks))[0, :, 0].tolist() == [
        0,
        0,
        85,
        255,
        255,
    ]


def build_twelve_bit_ramp():
    bits = "".join(f"{round(4095 * value):012b}" for value in RAMP[0])
    return int(bits, 2).to_bytes(len(bits) // 8)


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(EDGE_CASE_DIRECTORY / "ramp-white-is-zero.tif", id="uint16, white is zero"),
        pytest.param(
            build_tiff(build_ramp(255, "u1")[::-1], 8, photometric=0), id="uint8, white is zero"
        ),
        pytest.param(build_tiff(build_twelve_bit_ramp(), 12), id="uint12"),
        pytest.param(build_tiff(build_ramp(65535, ">u2"), 16, order=">"), id="uint16, big-endian"),
        pytest.param(
            build_tiff((65535 - 257 * np.arange(256)).astype(">u2").tobytes(), 16, 1, 0, order=">"),
            id="uint16, big-endian, white is zero",
        ),
        pytest.param(build_tiff(build_ramp(1, "<f4"), 32, kind=3), id="float32"),
        pytest.param(
            build_tiff((1 - RAMP).astype("<f4").tobytes(), 32, 3, 0), id="float32, white is 0"
        ),
    ],
)
def test_a_high_depth_ramp_runs_from_black_to_white(source):
    assert read_as_array(source)[0, :, 0].tolist() == list(range(256))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (EDGE_CASE_DIRECTORY / "nclx-pq.heic", "HDR"),
        (EDGE_CASE_DIRECTORY / "ramp-float-255.tif", "floating-point samples from 0 to 255"),
        (build_tiff(build_ramp(2**32 - 1, "<u4"), 32), "uint32"),
        (build_tiff(build_ramp(127, "i1"), 8, kind=2), "type int8"),
        (build_tiff(build_ramp(32767, "<i2"), 16, kind=2), "type int16"),
        (build_tiff(build_ramp(1, "<f8"), 64, kind=3), "float64"),
        (build_tiff(3 * build_ramp(1, "<f4"), 32, kind=3, photometric=2, channels=3), "float32"),
        (
            build_tiff(3 * build_ramp(65535, "<u2"), 16, photometric=2, channels=3, planar=2),
            "separate planes",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_samples_without_a_known_white_are_refused_by_name(source, cause):
    with pytest.raises(ex.InputError, match=cause):
        read_as_array(source)
