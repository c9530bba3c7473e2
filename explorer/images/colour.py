"""Colours to sRGB, from an ICC profile or from the code points (CICP) of ITU-T H.273.

HEIC and AVIF keep those code points in an nclx box, and PNG in a cICP chunk.
"""

import contextlib
import io
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image, ImageCms

from explorer.errors import InputError

BT709, UNSPECIFIED, SRGB_CURVE = 1, 2, 13
D65 = (0.3127, 0.3290)
PRIMARIES = {  # x and y of red, green and blue. All of these have the white of D65.
    BT709: ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)),
    5: ((0.64, 0.33), (0.29, 0.60), (0.15, 0.06)),  # BT.601, 625 lines.
    6: ((0.63, 0.34), (0.31, 0.595), (0.155, 0.07)),  # BT.601, 525 lines.
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),  # BT.2020.
    12: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)),  # Display P3.
}
SRGB_LIKE_CURVES = (1, UNSPECIFIED, 6, SRGB_CURVE, 14, 15)  # With the curves of SDR video.
GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0}
HDR_CURVES = {16: "PQ", 18: "HLG"}
NARROW_RANGE = (16, 235)  # Black and white in video.


def get_srgb_converter(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """Return the function that converts this image's 8-bit colours to sRGB.

    A PNG's cICP chunk has precedence over its ICC profile, unless its code points are unspecified
    or unsupported. In every other format, the profile has precedence.
    """
    profile, chunk = image.info.get("icc_profile"), _read_cicp_chunk(image)
    if profile and not chunk:
        return partial(_convert_from_profile, profile=profile)
    primaries, transfer = chunk[:2] or _read_code_points(image)
    if transfer in HDR_CURVES:
        raise InputError("hdr_image", curve=HDR_CURVES[transfer])
    is_supported = primaries in (*PRIMARIES, UNSPECIFIED) and transfer in (
        *SRGB_LIKE_CURVES,
        *GAMMAS,
    )
    if profile and (not is_supported or UNSPECIFIED in (primaries, transfer)):
        return partial(_convert_from_profile, profile=profile)
    if not is_supported:
        raise InputError("colour_space", primaries=primaries, transfer=transfer)
    primaries = BT709 if primaries == UNSPECIFIED else primaries
    is_narrow_range = chunk[3:] == b"\0"
    if primaries == BT709 and transfer in SRGB_LIKE_CURVES and not is_narrow_range:
        return lambda colours: colours
    black, white = NARROW_RANGE if is_narrow_range else (0, 255)
    encoded = np.linspace(-black, 255 - black, 256).clip(0, white - black) / (white - black)
    gamma = GAMMAS.get(transfer)
    linear_table = _decode_srgb(encoded) if gamma is None else encoded.astype(np.float32) ** gamma
    return partial(_convert_from_primaries, primaries=primaries, linear_table=linear_table)


def _read_cicp_chunk(image: Image.Image) -> bytes:
    """A PNG's primaries, transfer curve, matrix and full-range flag, or empty bytes."""
    file = getattr(image, "fp", None)
    if image.format == "PNG" and file and (tiles := getattr(image, "tile", None)):
        file.seek(0)
        return bytes(file.read(tiles[0].offset).partition(b"\0\0\0\4cICP")[2][:4])
    return b""


def _read_code_points(image: Image.Image) -> tuple[int, int]:
    """The codes of the primaries and of the transfer curve in an nclx box, or those of sRGB."""
    info, file = image.info, getattr(image, "fp", None)
    if image.format == "AVIF" and file:  # Pillow drops the box; libheif reads this container too.
        with contextlib.suppress(ImportError, ValueError, SyntaxError, RuntimeError, EOFError):
            import pillow_heif

            info = pillow_heif.open_heif(file).info
    if nclx := info.get("nclx_profile"):  # The reserved code 0 marks an empty box.
        return nclx["color_primaries"] or BT709, nclx["transfer_characteristics"] or SRGB_CURVE
    return BT709, SRGB_CURVE


def _convert_from_profile(image: Image.Image, profile: bytes) -> Image.Image:
    # Viewers ignore a profile that is broken or does not fit the pixels.
    with contextlib.suppress(ImageCms.PyCMSError, TypeError):
        srgb = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
        return converted or image
    return image


def _decode_srgb(encoded: np.ndarray) -> np.ndarray:
    """Return the linear intensity of sRGB values in 0..1, in float32."""
    encoded = encoded.astype(np.float32)
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def _convert_from_primaries(
    image: Image.Image, primaries: int, linear_table: np.ndarray
) -> Image.Image:
    """Linearises by `linear_table`, converts the primaries, clips, and encodes as sRGB."""
    srgb_table = _decode_srgb(np.linspace(0, 1, 256))
    matrix = np.linalg.solve(_compute_xyz_matrix(BT709), _compute_xyz_matrix(primaries)).T.astype(
        np.float32
    )
    pixels = np.array(image.convert("RGB"))
    for row in pixels:  # A large photo in floats would take gigabytes.
        row[:] = np.interp(linear_table[row] @ matrix, srgb_table, np.arange(256)).round()
    return Image.fromarray(pixels)


def _compute_xyz_matrix(primaries: int) -> np.ndarray:
    """The matrix from linear RGB to CIE XYZ, which takes (1, 1, 1) to white."""
    x, y = np.array([*PRIMARIES[primaries], D65]).T
    xyz = np.stack([x, y, 1 - x - y]) / y
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])
