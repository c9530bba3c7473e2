"""Scenes as bytes. A message is two uint32 lengths, JSON, and the arrays that the JSON points into.

The JSON and the arrays are deflated, and assets/player/wire.js reads them.
"""

import dataclasses
import json
import struct
from typing import Any

import numpy as np
from torch import Tensor
from zlib_ng import zlib_ng as zlib

from explorer.scene.tracks import Blend, Pixels, Term, Track

LENGTHS = struct.Struct("<II")


def encode_message(message: object) -> bytes:
    """Encode a dataclass or a dict as one message."""
    arrays = bytearray()

    def store_array(array: np.ndarray, content: np.ndarray) -> dict[str, Any]:
        offset = len(arrays)
        arrays.extend(content.tobytes())
        return {"dtype": array.dtype.name, "shape": array.shape, "offset": offset}

    def convert_to_json(value: Any) -> Any:
        if isinstance(value, Term):
            return {"array": value.array.name, "weight": value.weight}
        if isinstance(value, Pixels | Blend):  # To the player, an image is a blend of one term.
            return value.terms if isinstance(value, Blend) else [Term(value)]
        if isinstance(value, Track):
            return value.name
        if dataclasses.is_dataclass(value):
            return {"kind": type(value).__name__, **vars(value)}
        if isinstance(value, range):
            return list(value)
        if (array := convert_to_array(value)).dtype == np.uint8:
            return store_array(array, array)
        # Byte planes compress better than interleaved floats.
        return store_array(array, array.ravel().view(np.uint8).reshape(-1, 4).T)

    header = json.dumps(
        message, default=convert_to_json, allow_nan=False, separators=(",", ":")
    ).encode()
    # Noise has no repeats, so run-length and Huffman coding suffice, and are faster.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    parts = (
        zlib.compress(header, 4),
        compressor.compress(arrays) + compressor.flush() if arrays else b"",
    )
    return b"".join([LENGTHS.pack(*map(len, parts)), *parts])


def convert_to_array(value: Any) -> np.ndarray:
    array = np.asarray(value.cpu() if isinstance(value, Tensor) else value)
    return array if array.dtype == np.uint8 else array.astype("<f4", copy=False)


def count_array_bytes(content: bytes) -> int:
    """Return the compressed size of the arrays in an encoded message."""
    return LENGTHS.unpack_from(content)[1]
