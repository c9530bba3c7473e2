"""What the quality benchmarks share: DINOv2's features, a disk cache, and the guidance curves."""

import json
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from explorer.images import normalize_pixels

CACHE_DIRECTORY = Path.home() / ".cache" / "ddpm-explorer"
DINO, DINO_IMAGE_SIZE = "facebook/dinov2-small", 112
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_or_compute(path: Path, compute: Callable[[], object]):
    """Return the contents of `path`, after saving the result of `compute` there if it is absent."""
    if not path.exists():
        print(f"Computing {path}", flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(compute(), partial := path.with_suffix(".partial"))
        partial.replace(path)
    return torch.load(path, mmap=True)


def compute_weights_checksum(checkpoint_directory: Path) -> int:
    return zlib.crc32((checkpoint_directory / "model.safetensors").read_bytes())


@cache
def _load_dino() -> nn.Module:
    from transformers import AutoModel

    return AutoModel.from_pretrained(DINO).eval()


@torch.no_grad()
def extract_features(images: Tensor) -> Tensor:
    """Return DINOv2's class token, (N, 384), for uint8 images (N, 3, H, W)."""
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD]).view(2, 3, 1, 1)
    batches = (F.interpolate(x / 255, DINO_IMAGE_SIZE, mode="bicubic") for x in images.split(32))
    return torch.cat([_load_dino()((x.clamp(0, 1) - mean) / std).pooler_output for x in batches])


def compute_nearest_distances(images: Tensor, training_images: Tensor) -> Tensor:
    """Return each uint8 image's RMS distance, in 8-bit levels, to the nearest training image."""
    rows = normalize_pixels(images).flatten(1)
    distances = [
        torch.cdist(rows, normalize_pixels(batch).flatten(1)).amin(1)
        for batch in training_images.split(1000)
    ]
    return torch.stack(distances).amin(0) * 127.5 / rows.shape[1] ** 0.5


def compute_variety(features: Tensor, samples_per_prompt: int) -> float:
    """Return the mean distance between the features of two samples of one prompt."""
    return float(torch.cat([torch.pdist(x) for x in features.split(samples_per_prompt)]).mean())


def write_guidance_curves(
    checkpoint_directory: Path,
    sample_count: int,
    scales: Sequence[float],
    obedience: Sequence[float],
    variety: Sequence[float],
) -> None:
    """Write guidance.json, with `variety` relative to its value at the first scale."""
    curves = {
        "checksum": compute_weights_checksum(checkpoint_directory),
        "samples": sample_count,
        "w": scales,
        "obedience": [round(value, 3) for value in obedience],
        "variety": [round(value / variety[0], 3) for value in variety],
    }
    (checkpoint_directory / "guidance.json").write_text(json.dumps(curves) + "\n")
    print(curves)
