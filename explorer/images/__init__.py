"""Images: files to tensors, and tensors to files. Nothing else in the package decodes one."""

from explorer.images.animation import encode_animation
from explorer.images.masks import mask_of_strokes
from explorer.images.pixels import (
    encode_png,
    fit_pixels,
    make_image_grid,
    normalize_pixels,
    quantize_pixels,
)
from explorer.images.public import fit_image, load_image, png_bytes, psnr
from explorer.images.reading import (
    EXAMPLES,
    MAX_FILE_BYTES,
    WORKING_SIZE,
    Source,
    count_decoded_pixels,
    example_file,
    read_pixels,
)

__all__ = [
    "EXAMPLES",
    "MAX_FILE_BYTES",
    "WORKING_SIZE",
    "Source",
    "count_decoded_pixels",
    "encode_animation",
    "encode_png",
    "example_file",
    "fit_image",
    "fit_pixels",
    "load_image",
    "make_image_grid",
    "mask_of_strokes",
    "normalize_pixels",
    "png_bytes",
    "psnr",
    "quantize_pixels",
    "read_pixels",
]
