"""Whether a model's samples are clothes, of every class, and not copies of its training images."""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn

import explorer as ex
from explorer.images import make_image_grid, normalize_pixels, quantize_pixels
from explorer.training.data import FASHION_DIRECTORY, read_idx

CLASSES = "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot".split()  # noqa: SIM905
EPOCHS, BATCH_SIZE = 3, 128


def read_split(directory: Path, split: str) -> tuple[Tensor, Tensor]:
    images = read_idx(directory / f"{split}-images-idx3-ubyte.gz")
    return normalize_pixels(images[:, None]), read_idx(
        directory / f"{split}-labels-idx1-ubyte.gz"
    ).long()


def train_classifier(images: Tensor, labels: Tensor) -> nn.Module:
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    layers += [nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()]
    network = nn.Sequential(*layers, nn.Linear(32 * 49, 128), nn.ReLU(), nn.Linear(128, 10))
    network.to(memory_format=torch.channels_last)
    batches = [
        part for _ in range(EPOCHS) for part in torch.randperm(len(images)).split(BATCH_SIZE)
    ]
    optimizer = torch.optim.Adam(network.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, len(batches))
    for batch in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
        optimizer.step()
        scheduler.step()
    return network.requires_grad_(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=FASHION_DIRECTORY)
    parser.add_argument("--model", default="fashion")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--grid", type=Path, help="save the first 96 samples here, as a PNG")
    args = parser.parse_args()
    (train, train_labels), (test, test_labels) = (
        read_split(args.data, s) for s in ("train", "t10k")
    )
    run = ex.sample(ex.load_model(args.model), "ddpm", steps=args.steps, n=500)
    samples = normalize_pixels(quantize_pixels(run.result))
    if args.grid:
        args.grid.write_bytes(ex.png_bytes(make_image_grid(samples[:96], columns=16, gap=2)))

    classifier = train_classifier(train, train_labels)
    real, generated = (classifier(images).softmax(1).max(1) for images in (test, samples))
    print(f"Accuracy on the test images: {(real.indices == test_labels).float().mean():.1%}")
    sample_confidence, test_confidence = generated.values.mean(), real.values.mean()
    ratio = sample_confidence / test_confidence
    print(f"Confidence: samples {sample_confidence:.3f}, test {test_confidence:.3f}, {ratio:.1%}")
    fractions = generated.indices.bincount(minlength=10) / len(samples)
    print(
        ", ".join(
            f"{name} {fraction:.1%}" for name, fraction in zip(CLASSES, fractions, strict=True)
        )
    )
    for name, images in (("samples", samples), ("test images", test[: len(samples)])):
        nearest = torch.cdist(images.flatten(1), train.flatten(1)).amin(1) * 127.5 / 28
        print(f"{name} to training set: median {nearest.median():.1f}, minimum {nearest.min():.1f}")


if __name__ == "__main__":
    main()
