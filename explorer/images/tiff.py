"""Repairing TIFF metadata that keeps Pillow from opening intact pixels."""

import contextlib
import struct

from PIL import TiffImagePlugin

BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
OPTIONAL_TAGS = (
    TiffImagePlugin.X_RESOLUTION,
    TiffImagePlugin.Y_RESOLUTION,
    TiffImagePlugin.RESOLUTION_UNIT,
    TiffImagePlugin.ICCPROFILE,
)
TYPE_SIZES = {3: 2, 4: 4, 5: 8, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8}  # Bytes per value; others have 1.
ENTRY_SIZE, INLINE_SIZE = 12, 4


def disable_unreadable_tags(content: bytes) -> bytes:
    """Gives the undefined type 0 to each optional tag whose data extends past the end of the file.

    Content that is not a TIFF is returned unchanged.
    """
    if (order := BYTE_ORDERS.get(content[:4])) is None:
        return content
    repaired = bytearray(content)
    with contextlib.suppress(struct.error):  # The directory itself may be truncated.
        [directory_offset] = struct.unpack_from(f"{order}I", content, 4)
        [entry_count] = struct.unpack_from(f"{order}H", content, directory_offset)
        for index in range(entry_count):
            position = directory_offset + 2 + index * ENTRY_SIZE
            tag, field_type, count, offset = struct.unpack_from(f"{order}HHII", content, position)
            size = count * TYPE_SIZES.get(field_type, 1)
            if tag in OPTIONAL_TAGS and size > INLINE_SIZE and offset + size > len(content):
                repaired[position + 2 : position + 4] = bytes(2)
    return bytes(repaired)
