"""Opening JPEG files that `Image.open` rejects: invalid EXIF, no EOI marker, or 200 megapixels."""

import io
import re

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from explorer.errors import InputError

SOI_MARKER, SOS_MARKER, EOI_MARKER = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
# Any marker but RST0..RST7 terminates a scan. FF 00 is a stuffed byte, and FF FF is padding.
SCAN_TERMINATOR = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
# Arbitrary entropy-coded data. It follows each restart marker once, in case one is due.
SCAN_PADDING = b"".join(bytes([*range(0x51, 0xD1), 0xFF, 0xD0 + index % 8]) for index in range(9))
MAX_SINGLE_SCAN_PIXELS = 210_000_000

# Pillow's header parser raises above twice this global, by default at 179 megapixels.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_SINGLE_SCAN_PIXELS // 2)


def open_jpeg(content: bytes, size: int | None, max_pixels: int) -> JpegImageFile:
    """Opens a JPEG at the smallest decoder scale that leaves each side at least 2·`size`.

    A single-scan file above `max_pixels` is decoded at half scale or less, even if `size` is None.
    A multi-scan file is refused: libjpeg buffers all of its coefficients at any scale.
    """
    image, scan_offset = _parse_header(content)
    limit = max_pixels if scan_offset is None else MAX_SINGLE_SCAN_PIXELS
    if image.width * image.height > limit:
        raise InputError("too_many_pixels", limit=limit // 10**6)
    if scan_offset is not None:
        terminator = SCAN_TERMINATOR.search(content, scan_offset)
        if terminator is None or terminator[0] != EOI_MARKER:
            # Samsung's panoramas omit the marker, and append a video to the scan.
            content = content[: terminator.start()] if terminator else content
            _check_scan_complete(content)
            image, _ = _parse_header(content + EOI_MARKER)
    divisor = 2 if image.width * image.height > max_pixels else 1
    width, height = (side // divisor for side in image.size)
    if size is not None and 2 * size <= min(width, height):
        width = height = 2 * size
    image.draft(None, (width, height))
    return image


def _parse_header(content: bytes) -> tuple[JpegImageFile, int | None]:
    """The undecoded image and, if it has a single scan, the offset of that scan's data."""
    try:
        image = JpegImageFile(stream := io.BytesIO(content))
    except Exception:  # Pillow's EXIF parser raises errors of any class.
        image = JpegImageFile(stream := io.BytesIO(content.replace(b"Exif\0\0", b"Skip\0\0", 1)))
        for _, segment in image.applist:
            if segment.startswith(b"Skip\0\0"):
                image.info["exif"] = segment[6:]  # Its orientation may still be readable.
    offset = stream.tell()
    # An SOS segment has 8 bytes, and 2 more for each component in its scan.
    has_all_components = content.startswith(SOS_MARKER, offset - 8 - 2 * image.layers)
    return image, offset if has_all_components and "progressive" not in image.info else None


def _check_scan_complete(content: bytes) -> None:
    """Raises if appended data changes the pixels. libjpeg fills a truncated scan without error."""
    decoded = set()
    for padding in (b"", SCAN_PADDING):
        image, _ = _parse_header(content + padding + EOI_MARKER)
        image.draft(None, (1, 1))
        decoded.add(image.tobytes())
    if len(decoded) > 1:
        raise OSError("the JPEG scan is truncated")
