"""Measure `faces` or `faces-latent`: obedience, realism, and distance to the training set.

It needs the extra `faces`, and `transformers`.
"""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

import explorer as ex
from benchmarks import faces_judge as judge
from benchmarks.features import (
    CACHE_DIRECTORY,
    compute_nearest_distances,
    compute_variety,
    compute_weights_checksum,
    extract_features,
    load_or_compute,
    write_guidance_curves,
)
from explorer.images import normalize_pixels, quantize_pixels
from explorer.metrics import compute_frechet_distance
from explorer.models.prompts import encode_prompt, list_labels
from explorer.paths import CHECKPOINTS
from explorer.training import avatars

LABEL_NAMES = list_labels(avatars.LABELS)
SAMPLER, STEPS, GUIDANCE = "dpm++2m", 20, 2
REFERENCE_COUNT, SAMPLE_COUNT, CORNER_SIZE = 1000, 256, 8
CLASSIFIER_FACE_COUNT, CLASSIFIER_PAIR_COUNT = 6000, 300
GUIDANCE_SCALES, SWEEP_PROMPT_COUNT, SAMPLES_PER_PROMPT = (0, 1, 2, 3, 5, 7, 10), 8, 8


@dataclass(frozen=True)
class References:
    """Held-out drawings, their label vectors and features, and the label classifier."""

    images: Tensor
    vectors: Tensor
    features: Tensor
    classifier: nn.Module


def load_rendered_faces(
    cache: Path, count: int, purpose: str, unseen_pair: bool = False
) -> tuple[Tensor, Tensor]:
    """Return uint8 images and their label vectors."""

    def render_faces() -> tuple[Tensor, Tensor]:
        images, prompts = zip(*avatars.generate_faces(count, 0, purpose, unseen_pair), strict=True)
        return torch.stack(images), torch.stack([encode_prompt(avatars.LABELS, p) for p in prompts])

    return load_or_compute(cache / f"{purpose}-{count}.pt", render_faces)


def load_references(cache: Path) -> References:
    def train_classifier() -> dict[str, Tensor]:
        """The classifier, unlike the model, is also trained on the unseen pair."""
        faces = load_rendered_faces(cache, CLASSIFIER_FACE_COUNT, avatars.TRAINING)
        pairs = load_rendered_faces(cache, CLASSIFIER_PAIR_COUNT, "classifier pairs", True)
        return judge.train_classifier([*faces[0], *pairs[0]], torch.cat([faces[1], pairs[1]]))

    images, vectors = load_rendered_faces(cache, REFERENCE_COUNT + SAMPLE_COUNT, "test faces")
    classifier = judge.build_classifier().eval()
    classifier.load_state_dict(load_or_compute(cache / "label-classifier.pt", train_classifier))
    features = load_or_compute(cache / "test-features.pt", lambda: extract_features(images))
    return References(images, vectors, features, classifier)


def sample_faces(model, vectors: Tensor, guidance: float, seed: int) -> Tensor:
    """Return one uint8 face for each label vector."""
    prompts = [[LABEL_NAMES[i] for i in vector.nonzero()] for vector in vectors]
    guided = model.given_each(prompts, guidance)
    run = ex.sample(guided, SAMPLER, steps=STEPS, n=len(prompts), seed=seed)
    return quantize_pixels(model.decode(run.result))


def match_labels(classifier: nn.Module, images: Tensor, vectors: Tensor) -> Tensor:
    """Return (N, labels per prompt): whether the classifier predicts each requested label."""
    return judge.predict_labels(classifier, images)[vectors.bool()].view(len(images), -1)


def measure_background_noise(images: Tensor) -> float:
    """Return the mean standard deviation, in 8-bit levels, within the two upper corners."""
    top = images[..., :CORNER_SIZE, :]
    corners = torch.cat([top[..., :CORNER_SIZE], top[..., -CORNER_SIZE:]])
    return float(corners.float().var((2, 3)).mean(1).sqrt().mean())


def print_results(model, references: References, cache: Path, with_nearest: bool) -> None:
    drawings, vectors = references.images[REFERENCE_COUNT:], references.vectors[REFERENCE_COUNT:]
    pair = encode_prompt(avatars.LABELS, avatars.UNSEEN_PAIR).expand(SAMPLE_COUNT // 4, -1)
    unconditional, guided, paired = (
        load_or_compute(cache / f"{seed}.pt", partial(sample_faces, model, *arguments, seed))
        for seed, arguments in enumerate([(0 * vectors, 1), (vectors, GUIDANCE), (pair, GUIDANCE)])
    )
    grid = ex.png_bytes(torch.cat([unconditional[:24], guided[:24], paired[:16]]))
    (cache / "samples.png").write_bytes(grid)
    print(f"Some samples: {cache / 'samples.png'}")

    matches = match_labels(references.classifier, guided, vectors)
    groups = zip(dict(avatars.LABELS), matches.mean(0), strict=True)
    print(f"Labels obeyed: {matches.mean():.1%} ({', '.join(f'{g} {x:.1%}' for g, x in groups)})")
    both = match_labels(references.classifier, paired, pair).amin(1).mean()
    print(f"The unseen pair, both labels: {both:.1%}")
    reference, other = references.features.split([REFERENCE_COUNT, SAMPLE_COUNT])
    baseline = compute_frechet_distance(other, reference)
    for name, images in (("no labels", unconditional), (f"guidance {GUIDANCE}", guided)):
        features = load_or_compute(cache / f"{name}.pt", partial(extract_features, images))
        ratio = compute_frechet_distance(features, reference) / baseline
        noise = measure_background_noise(images)
        print(f"{name}: Fréchet ratio {ratio:.2f}, background noise {noise:.2f}")
    print(f"Drawings: background noise {measure_background_noise(drawings):.2f}")
    if model.sample_shape != drawings.shape[1:]:
        x0 = normalize_pixels(drawings)
        print(f"Autoencoder: {ex.psnr(model.decode(model.encode(x0)), x0).mean():.1f} dB")
    if with_nearest:
        training, _ = load_rendered_faces(cache.parent, avatars.TRAINING_COUNT, avatars.TRAINING)
        for name, images in (("no labels", unconditional), ("drawings", drawings)):
            rms = compute_nearest_distances(images, training)
            print(f"Nearest training image, {name}: median {rms.median():.1f}, min {rms.min():.1f}")


def write_sweep(model, references: References, directory: Path) -> None:
    """Every guidance scale starts from the same noise."""
    vectors = references.vectors[:SWEEP_PROMPT_COUNT].repeat_interleave(SAMPLES_PER_PROMPT, dim=0)
    obedience, variety = [], []
    for scale in GUIDANCE_SCALES:
        images = sample_faces(model, vectors, scale, seed=3)
        obedience.append(float(match_labels(references.classifier, images, vectors).mean()))
        variety.append(compute_variety(extract_features(images), SAMPLES_PER_PROMPT))
    write_guidance_curves(directory, len(vectors), GUIDANCE_SCALES, obedience, variety)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, default=CHECKPOINTS / "faces", help="a checkpoint directory")
    add("--nearest", action="store_true", help="also search the training set (1.7 GB)")
    add("--sweep", action="store_true", help="instead, write guidance.json beside the model")
    args = parser.parse_args()
    references, model = load_references(CACHE_DIRECTORY / "faces"), ex.load_model(args.model)
    accuracy = match_labels(references.classifier, references.images, references.vectors).mean()
    print(f"Accuracy of the classifier on held-out drawings: {accuracy:.2%}")
    if args.sweep:
        write_sweep(model, references, args.model)
    else:
        cache = CACHE_DIRECTORY / "faces" / str(compute_weights_checksum(args.model))
        print_results(model, references, cache, args.nearest)


if __name__ == "__main__":
    main()
