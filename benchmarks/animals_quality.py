"""Measure `animals` on AFHQ's validation split: realism, obedience, restoration and novelty.

It needs `transformers`. Photos, features and samples are cached, the last by the weights' checksum.
"""

import argparse
import csv
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

import explorer as ex
from benchmarks.features import (
    CACHE_DIRECTORY,
    compute_nearest_distances,
    compute_variety,
    compute_weights_checksum,
    extract_features,
    load_or_compute,
    write_guidance_curves,
)
from explorer.images import fit_pixels, normalize_pixels, quantize_pixels, read_pixels
from explorer.metrics import compute_frechet_distance, compute_precision_recall
from explorer.paths import CHECKPOINTS

SPECIES = ("cat", "dog", "fox", "wolf", "lion", "tiger", "leopard", "cheetah")
IMAGE_SIZE, THUMBNAIL_SIZE = 128, 32
REFERENCE_COUNT, SAMPLE_COUNT, PROBE_PHOTOS_PER_SPECIES = 1000, 128, 50
STEPS, GUIDANCE = 20, 2
SAMPLERS = {"stochastic": {"sampler": "ddim", "eta": 1.0}, "ode": {"sampler": "dpm++2m"}}
RESTORED_COUNT, RESTORE_T, RESTORE_STEPS = 64, 500, 12
GUIDANCE_SCALES, SAMPLES_PER_SPECIES = (0, 1, 2, 3, 5, 7, 10), 4


@dataclass(frozen=True)
class References:
    """The real photos that samples are compared with."""

    reference_features: Tensor  # Of REFERENCE_COUNT validation photos.
    images: Tensor  # SAMPLE_COUNT other validation photos, uint8.
    features: Tensor
    species: Tensor  # Their indices in SPECIES.
    training_thumbnails: Tensor
    probe: Tensor  # (384 + 1, species): a linear classifier on the features.
    probe_accuracy: float  # On all of those validation photos.


def read_photos(root: Path, rows: list[dict[str, str]], size: int) -> Tensor:
    return torch.stack([read_pixels(root / row["path"], size) for row in rows])


def get_species(rows: list[dict[str, str]]) -> Tensor:
    return torch.tensor([SPECIES.index(row["animal"]) for row in rows])


def add_bias_feature(features: Tensor) -> Tensor:
    return F.pad(features, (0, 1), value=1.0).double()


def fit_probe(features: Tensor, species: Tensor) -> Tensor:
    """Ridge regression onto one-hot targets. The penalty is the features' mean squared norm."""
    x = add_bias_feature(features)
    gram = x.T @ x + x.square().sum(1).mean() * torch.eye(x.shape[1])
    return torch.linalg.solve(gram, x.T @ F.one_hot(species).double())


def measure_obedience(probe: Tensor, features: Tensor, species: Tensor) -> float:
    return float(((add_bias_feature(features) @ probe).argmax(1) == species).float().mean())


def load_references(root: Path, labels_file: Path, cache: Path) -> References:
    with labels_file.open() as file:
        rows = list(csv.DictReader(file))
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    training, validation = (
        [rows[i] for i in order if rows[i]["path"].startswith(split)] for split in ("train", "val")
    )
    validation = [row for row in validation if row["animal"]][: REFERENCE_COUNT + SAMPLE_COUNT]
    probe_rows = [
        row
        for name in SPECIES
        for row in [row for row in training if row["animal"] == name][:PROBE_PHOTOS_PER_SPECIES]
    ]
    images = load_or_compute(cache / "photos.pt", lambda: read_photos(root, validation, IMAGE_SIZE))
    features = load_or_compute(cache / "features.pt", lambda: extract_features(images))
    probe_features = load_or_compute(
        cache / "probe.pt", lambda: extract_features(read_photos(root, probe_rows, IMAGE_SIZE))
    )
    thumbnails = load_or_compute(
        cache / "thumbnails.pt", lambda: read_photos(root, training, THUMBNAIL_SIZE)
    )
    probe, species = fit_probe(probe_features, get_species(probe_rows)), get_species(validation)
    return References(
        features[:REFERENCE_COUNT],
        *(values[REFERENCE_COUNT:] for values in (images, features, species)),
        thumbnails,
        probe,
        measure_obedience(probe, features, species),
    )


def sample_species(model, species: Tensor, guidance: float, sampler: str, seed: int):
    """Return one uint8 sample for each index into SPECIES, and the samples' features."""
    guided = model.given_each([[SPECIES[index]] for index in species], guidance)
    run = ex.sample(guided, **SAMPLERS[sampler], steps=STEPS, n=len(species), seed=seed)
    return (images := quantize_pixels(run.result)), extract_features(images)


def restore_photos(model, photos: Tensor, size: int):
    """Noise uint8 `photos` at `size` px, and denoise them without a label."""
    x0 = normalize_pixels(resize_images(photos, size))
    x_t = ex.add_noise(x0, RESTORE_T, model.schedule, seed=0)
    run = ex.sample(model, **SAMPLERS["stochastic"], steps=RESTORE_STEPS, x=x_t, t=RESTORE_T)
    return (images := quantize_pixels(run.result)), extract_features(images)


def resize_images(images: Tensor, size: int) -> Tensor:
    return torch.stack([fit_pixels(image, (3, size, size)) for image in images])


def print_nearest_distances(name: str, images: Tensor, references: References) -> None:
    """Training mirrors the photos, so each image is compared in both orientations."""
    thumbnails = resize_images(images, THUMBNAIL_SIZE)
    both = torch.cat([thumbnails, thumbnails.flip(3)])
    rms = compute_nearest_distances(both, references.training_thumbnails).view(2, -1).amin(0)
    print(f"  Nearest training photo, {name}: median {rms.median():.1f}, minimum {rms.min():.1f}")


def print_results(model, references: References, cache: Path) -> None:
    reference, size = references.reference_features, model.sample_shape[-1]
    baseline = compute_frechet_distance(references.features, reference)
    print(f"Validation photos: Fréchet distance {baseline:.1f}")
    print(f"  {compute_precision_recall(references.features, reference)}")
    print_nearest_distances("validation photos", references.images, references)
    for sampler in SAMPLERS:
        compute = partial(sample_species, model, references.species, GUIDANCE, sampler, seed=1)
        images, features = load_or_compute(cache / f"{sampler}.pt", compute)
        (cache / f"{sampler}.png").write_bytes(ex.png_bytes(images[:64]))
        ratio = compute_frechet_distance(features, reference) / baseline
        obedience = measure_obedience(references.probe, features, references.species)
        print(f"{sampler}: Fréchet ratio {ratio:.2f}, species obeyed {obedience:.1%}")
        print(f"  {compute_precision_recall(features, reference)}")
        print_nearest_distances("samples", images, references)
    for name, denoiser in (("the model", model), ("photo", ex.load_model("photo"))):
        compute = partial(restore_photos, denoiser, references.images[:RESTORED_COUNT], size)
        images, features = load_or_compute(cache / f"restored by {name}.pt", compute)
        (cache / f"restored by {name}.png").write_bytes(ex.png_bytes(images))
        similarity = F.cosine_similarity(features, references.features[:RESTORED_COUNT]).mean()
        print(f"Restored from t = {RESTORE_T} by {name}: cosine similarity {similarity:.2f}")
    print(f"The samples are in {cache}")


def write_sweep(model, references: References, cache: Path, directory: Path) -> None:
    """Every guidance scale starts from the same noise."""
    species = torch.arange(len(SPECIES)).repeat_interleave(SAMPLES_PER_SPECIES)
    obedience, variety = [], []
    for scale in GUIDANCE_SCALES:
        compute = partial(sample_species, model, species, scale, "ode", seed=3)
        _, features = load_or_compute(cache / f"guidance-{scale}.pt", compute)
        obedience.append(measure_obedience(references.probe, features, species))
        variety.append(compute_variety(features, SAMPLES_PER_SPECIES))
    write_guidance_curves(directory, len(species), GUIDANCE_SCALES, obedience, variety)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("afhq", type=Path, help="the directory that holds train/ and val/")
    add("labels", type=Path, help="a CSV file with the columns path and animal (the species)")
    add("--model", type=Path, default=CHECKPOINTS / "animals", help="a checkpoint directory")
    add("--sweep", action="store_true", help="instead, write guidance.json beside the model")
    args = parser.parse_args()
    references = load_references(args.afhq, args.labels, CACHE_DIRECTORY / "animals")
    print(f"Accuracy of the probe on validation photos: {references.probe_accuracy:.1%}")
    cache = CACHE_DIRECTORY / "animals" / str(compute_weights_checksum(args.model))
    if args.sweep:
        write_sweep(ex.load_model(args.model), references, cache, args.model)
    else:
        print_results(ex.load_model(args.model), references, cache)


if __name__ == "__main__":
    main()
