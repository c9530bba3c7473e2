"""Conversions between images in [-1, 1], uint8 pixels and Pillow images, without validation."""

import io

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor


def convert_from_pillow(image: Image.Image) -> Tensor:
    """An 8-bit image as (C, H, W) uint8."""
    return torch.from_numpy(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy())


def convert_to_pillow(pixels: Tensor) -> Image.Image:
    """(C, H, W) uint8 as an image."""
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())


def encode_png(pixels: Tensor, smallest: bool = False) -> bytes:
    """It runs no parallel operator, so a server's other threads may call it (see threads.py)."""
    convert_to_pillow(pixels).save(
        buffer := io.BytesIO(), "PNG", compress_level=3, optimize=smallest
    )
    return buffer.getvalue()


def normalize_pixels(pixels: Tensor) -> Tensor:
    """0..255 to [-1, 1], in float32."""
    return pixels.float() / 127.5 - 1


def quantize_pixels(image: Tensor) -> Tensor:
    """[-1, 1] to 0..255, clipped, as uint8 on the CPU."""
    return ((image.cpu() + 1) * 127.5).nan_to_num_().round_().clamp_(0, 255).to(torch.uint8)


def fit_pixels(pixels: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Crop around the centre and resize to (channels, height, width)."""
    channels, height, width = shape
    image = convert_to_pillow(pixels).convert("L" if channels == 1 else "RGB")
    return convert_from_pillow(ImageOps.fit(image, (width, height), Image.Resampling.LANCZOS))


def make_image_grid(batch: Tensor, columns: int, gap: int = 0, fill: float = -1.0) -> Tensor:
    """(N, C, H, W) as one image, row by row."""
    count, channels, height, width = batch.shape
    rows = -(-count // columns)
    padded = torch.nn.functional.pad(
        batch, (0, gap, 0, gap, 0, 0, 0, rows * columns - count), value=fill
    )
    cells = padded.reshape(rows, columns, channels, height + gap, width + gap)
    grid = cells.permute(2, 0, 3, 1, 4).flatten(3, 4).flatten(1, 2)
    return grid[:, : grid.shape[1] - gap, : grid.shape[2] - gap]
