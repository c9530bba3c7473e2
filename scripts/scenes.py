"""Decodes the server's scenes without a browser, for the tests and the benchmarks."""

import json
import zlib
from collections.abc import Iterator
from typing import Any

from explorer.scene.wire import LENGTHS


def take_messages(unread: bytearray) -> Iterator[dict[str, Any]]:
    """Pop each complete message from `unread`, and yield its JSON with its arrays' checksum."""
    while len(unread) >= LENGTHS.size:
        header, arrays = LENGTHS.unpack_from(unread)
        if len(unread) < LENGTHS.size + header + arrays:
            return
        middle, end = LENGTHS.size + header, LENGTHS.size + header + arrays
        message = json.loads(zlib.decompress(unread[LENGTHS.size : middle]))
        yield message | {"checksum": zlib.crc32(unread[middle:end])}
        del unread[:end]


def decode_messages(content: bytes) -> list[dict[str, Any]]:
    """Return the messages in `content`, except those with the queue position."""
    return [item for item in take_messages(bytearray(content)) if item["kind"] != "Waiting"]
