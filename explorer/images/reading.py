"""Reading an image as a viewer shows it: upright, in sRGB, and over white."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags, Image, TiffTags, UnidentifiedImageError
from PIL.TiffImagePlugin import XMP, TiffImageFile
from torch import Tensor

from explorer.errors import InputError, validate_choice, validate_integer
from explorer.images import colour, depth, jpeg
from explorer.images.pixels import convert_from_pillow
from explorer.images.tiff import disable_unreadable_tags
from explorer.paths import ASSETS

with contextlib.suppress(ImportError):  # A training host may lack it; only HEIC and AVIF need it.
    import pillow_heif

    pillow_heif.register_heif_opener()

EXAMPLES = ("cat", "astronaut", "coffee", "rocket", "face-1", "face-2")
WORKING_SIZE = 256
MAX_FILE_BYTES = 50_000_000
MAX_PIXELS = 120_000_000
# Other formats are disabled: Pillow passes some, such as EPS, to external programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIF")
EXIF_TRANSPOSES = {  # By EXIF orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS is our limit; Pillow would warn from 89 megapixels on.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO


def example_file(name: str) -> Path:
    """Return the path of one of the page's example images."""
    return ASSETS / "examples" / f"{validate_choice('example', name, EXAMPLES)}.png"


def read_pixels(source: Source | Image.Image, size: int | None) -> Tensor:
    """(3, H, W) uint8, with the longer side at most `size`."""
    with _open_source(source, size) as image:
        return convert_from_pillow(_convert_for_display(image, size, is_borrowed=image is source))


def count_decoded_pixels(source: Source, size: int | None) -> int:
    """Return the number of pixels that `read_pixels` would decode. A valid file is not decoded."""
    with _open_source(source, size) as image:
        count = image.width * image.height
        if image.format == "PNG":
            image.verify()  # The checksums detect truncation without decoding.
        return count


@contextlib.contextmanager
def _open_source(source: Source | Image.Image, size: int | None) -> Iterator[Image.Image]:
    """Opens the image. An error in the block is reported as an InputError about the file."""
    if size is not None:
        size = validate_integer("size", size, 1, 2**16)
    try:
        if isinstance(source, Image.Image):
            if 0 in source.size:
                raise InputError("empty_file")
            yield source
            return
        with _open_bytes(_read_bytes(source), size) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except InputError, MemoryError:
        raise
    except UnidentifiedImageError as error:
        raise InputError("not_an_image") from error
    except Image.DecompressionBombError as error:
        raise InputError("too_many_pixels", limit=MAX_PIXELS // 10**6) from error
    except Exception as error:  # Pillow's parsers raise errors of any class.
        raise InputError("damaged_image", cause=error) from error


def _read_bytes(source: Source) -> bytes:
    """The bytes of the whole file."""
    if isinstance(source, str | os.PathLike):
        try:
            with open(source, "rb") as file:
                return _read_bytes(file)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            raise InputError("no_file", path=source) from error
        except OSError as error:
            raise InputError("cannot_read", path=source, cause=error.strerror) from error
    if isinstance(source, bytes | bytearray | memoryview):
        content = bytes(source)
    else:
        with contextlib.suppress(OSError, AttributeError):  # A pipe or a download cannot seek.
            source.seek(0)
        content = source.read(MAX_FILE_BYTES + 1)
    if not content:
        raise InputError("empty_file")
    if len(content) > MAX_FILE_BYTES:
        raise InputError("file_too_large", limit=MAX_FILE_BYTES // 10**6)
    return content


def _open_bytes(content: bytes, size: int | None) -> Image.Image:
    """Parses the header. Pillow rejects an AVIF or a TIFF whose metadata is invalid."""
    if content.startswith(jpeg.SOI_MARKER):
        return jpeg.open_jpeg(content, size, MAX_PIXELS)
    try:
        return _parse_header(content)
    except Exception:
        if content[4:11] == b"ftypavi":  # Its orientation is also stated outside the EXIF item.
            return _parse_header(content.replace(b"\0\0Exif", b"\0\0Skip", 1))
        if (repaired := disable_unreadable_tags(content)) != content:
            return _parse_header(repaired)
        depth.check_tiff_header(content)
        raise


def _parse_header(content: bytes) -> Image.Image:
    Image.init()
    formats = [name for name in FORMATS if name in Image.OPEN]
    image = Image.open(io.BytesIO(content), formats=formats)
    if isinstance(image, TiffImageFile):
        # Decoding would also parse these tags, and fail on an invalid one.
        if not isinstance(image.info.get("xmp"), bytes):
            image.info.pop("xmp", None)
            image.tag_v2.pop(XMP, None)
        for directory in TiffTags.TAGS_V2_GROUPS:
            with contextlib.suppress(KeyError):
                del image.getexif()[directory]
    return image


def _convert_for_display(original: Image.Image, size: int | None, is_borrowed: bool) -> Image.Image:
    """A copy in RGB: upright, scaled down, in sRGB, and with any transparency over white."""
    # These read the file, which decoding closes.
    to_srgb, to_eight_bits = colour.get_srgb_converter(original), depth.get_8bit_converter(original)
    _decode_pixels(original)
    transpose = _get_exif_transpose(original)
    image = to_eight_bits(original)
    if transpose is not None:
        image = image.transpose(transpose)
    if size is not None and max(image.size) > size * min(image.size):
        # `thumbnail` would round the shorter side down to 0 pixels.
        dimensions = (size, 1) if image.width > image.height else (1, size)
        image = image.resize(dimensions, Image.Resampling.LANCZOS, reducing_gap=2)
    elif size is not None and max(image.size) > size:
        image = image.copy() if is_borrowed and image is original else image
        image.thumbnail((size, size), Image.Resampling.LANCZOS)
    alpha = image.getchannel("A") if image.mode in ("LA", "RGBA") else None
    opaque = image if alpha is None else image.convert(image.mode[:-1])
    composite = Image.new("RGB", image.size, "white")
    composite.paste(to_srgb(opaque).convert("RGB"), mask=alpha)
    return composite


def _decode_pixels(image: Image.Image) -> None:
    """Loads the pixels. Given a file's name, Pillow maps a rotated TIFF with its sides swapped."""
    if isinstance(image, TiffImageFile):
        name, image.filename = image.filename, ""
        try:
            image.load()
        finally:
            image.filename = name
    image.load()


def _get_exif_transpose(image: Image.Image) -> Image.Transpose | None:
    """Return the transpose that the EXIF orientation specifies, if it is readable.

    `ImageOps.exif_transpose` also writes the EXIF back, which fails on any invalid field.
    """
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return EXIF_TRANSPOSES.get(value[0] if isinstance(value, bytes) else int(value))
    except Exception:  # Pillow's parsers raise errors of any class.
        return None
