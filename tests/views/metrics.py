"""Distances between two uint8 images, in grey levels."""

from torch.nn.functional import avg_pool2d


def compute_rmse(first, second):
    return float((first.float() - second.float()).square().mean().sqrt())


def compute_block_rmse(first, second):
    """Return the RMSE between the mean colours of 16 x 16 blocks."""
    return compute_rmse(*(avg_pool2d(pixels.float(), 16) for pixels in (first, second)))
