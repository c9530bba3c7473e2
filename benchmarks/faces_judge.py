"""A classifier that predicts the labels of a cartoon face."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from explorer.images import normalize_pixels
from explorer.training.avatars import LABELS

GROUP_SIZES = [len(labels) for _, labels in LABELS]
EPOCHS, BATCH_SIZE, MAX_NOISE = 5, 64, 0.04


def build_classifier() -> nn.Module:
    """Return a network from a face to one logit per label."""
    layers = []
    for inputs, outputs in ((3, 24), (24, 48), (48, 64), (64, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    layers += [nn.Flatten(), nn.Linear(64 * 6**2, 128), nn.ReLU(), nn.Linear(128, sum(GROUP_SIZES))]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


@torch.enable_grad()
def train_classifier(images: list[Tensor], vectors: Tensor) -> dict[str, Tensor]:
    """Return its state dict. Input noise prevents it from relying on perfectly flat colours."""
    torch.manual_seed(0)
    network = build_classifier()
    batches = [
        part for _ in range(EPOCHS) for part in torch.randperm(len(images)).split(BATCH_SIZE)
    ]
    optimizer = torch.optim.AdamW(network.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, len(batches))
    for batch in batches:
        x = normalize_pixels(torch.stack([images[i] for i in batch]))
        logits = network(x + MAX_NOISE * torch.rand(len(x), 1, 1, 1) * torch.randn(x.shape[1:]))
        groups = (part.split(GROUP_SIZES, 1) for part in (logits, vectors[batch]))
        optimizer.zero_grad()
        sum(map(F.cross_entropy, *groups, strict=True)).backward()
        optimizer.step()
        scheduler.step()
    return network.state_dict()


def predict_labels(network: nn.Module, images: Tensor) -> Tensor:
    """Return the predicted label vector of each uint8 image, with one label per group."""
    logits = torch.cat([network(normalize_pixels(part)) for part in images.split(BATCH_SIZE)])
    groups = logits.split(GROUP_SIZES, 1)
    return torch.cat([F.one_hot(group.argmax(1), group.shape[1]) for group in groups], 1).float()
