"""Does a label's cross-attention fall on the part of the face that the label names?

    python -m benchmarks.attention [CHECKPOINT_DIRECTORY] [--count 32]

Each face is rendered with and without the part, and the pixels that differ are its exact mask. The
face is encoded, noised and denoised once, with all its labels as the prompt. The table gives the
median over faces of the enrichment: the label's mean weight inside the mask, divided by its mean
weight outside. The control is the enrichment of the face's hair label on the same mask.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from explorer.core.forward import add_noise
from explorer.core.noise import create_rng
from explorer.images import normalize_pixels
from explorer.models.attention import capture_attention
from explorer.models.loaders.checkpoint import Checkpoint, read_checkpoint
from explorer.models.networks.latent import LatentDenoiser
from explorer.models.prompts import encode_prompt, list_labels
from explorer.paths import CHECKPOINTS
from explorer.training.avatars import LABELS, _render_face, _sample_labels

DEFAULT_CHECKPOINT = CHECKPOINTS / "faces-latent"
LABELS_WITHOUT = {"glasses": "no glasses", "sunglasses": "no glasses", "beard": "no beard"}
TIMES = (100, 300, 500, 700, 900)
PURPOSE = "attention masks"  # A random stream that training does not use.


def generate_masked_faces(label: str, count: int) -> Iterator[tuple[Tensor, list[str], Tensor]]:
    """Yield a face that has `label`, (1, 3, H, W), its labels, and the part's bool (H, W) mask."""
    group = next(index for index, (_, labels) in enumerate(LABELS) if label in labels)
    for index in range(count):
        labels = list(_sample_labels(create_rng(0, PURPOSE, index)))
        renderings = []
        for value in (LABELS_WITHOUT[label], label):
            labels[group] = value
            renderings.append(_render_face(tuple(labels), create_rng(1, PURPOSE, index)))
        without_part, with_part = renderings
        yield normalize_pixels(with_part)[None], labels, (with_part != without_part).any(0)


@torch.no_grad()
def measure_enrichment(checkpoint: Checkpoint, label: str, count: int) -> Tensor:
    """Return (faces, times, 1 + layers, 2): the mean of the layers first; label, then control."""
    network, schedule = checkpoint.denoiser.eval(), checkpoint.schedule
    assert isinstance(network, LatentDenoiser)
    table, results = network.architecture.words, []
    for seed, (image, labels, mask) in enumerate(generate_masked_faces(label, count)):
        tokens = [1 + list_labels(table).index(name) for name in (label, labels[1])]
        x0, prompt = network.encode_images(image), encode_prompt(table, labels)[None]
        for t in TIMES:
            point = schedule.at(t)
            y = add_noise(x0, t, schedule, seed) / point.a
            with capture_attention(network, (0, 0)) as layers:
                network(y, y.new_full((1, 1, 1, 1), point.level), prompt)
            maps = torch.cat(
                [interpolate(k.cross_attention[None, tokens], mask.shape) for k in layers]
            )
            maps = torch.cat([maps.mean(0, keepdim=True), maps])
            results.append(maps[..., mask].mean(-1) / maps[..., ~mask].mean(-1))
    return torch.stack(results).unflatten(0, (count, len(TIMES)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", type=Path, default=DEFAULT_CHECKPOINT)
    parser.add_argument("--count", type=int, default=32, help="faces per label")
    arguments = parser.parse_args()
    checkpoint = read_checkpoint(arguments.checkpoint)
    for label in LABELS_WITHOUT:
        enrichment = measure_enrichment(checkpoint, label, arguments.count)
        print(f"\n{label}: enrichment (control) for the mean of the layers, then for each layer")
        for t, medians in zip(TIMES, enrichment.median(0).values, strict=True):
            print(f"t = {t}", *(f"{value:6.2f} ({control:.2f})" for value, control in medians))


if __name__ == "__main__":
    main()
