"""Metrics that compare a set of generated samples with a set of reference samples.

Both metrics flatten each sample to a vector, and compute in float64 on the CPU. Euclidean distance
between pixels is a poor measure of similarity, so for images pass the features of a network.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from explorer.core.validation import convert_to_tensor
from explorer.errors import InputError, describe_type, validate_integer

MAX_BLOCK_ELEMENTS = 2**22  # Of one block of the distance matrix: 32 MB in float64.
# `torch.cdist` expands ‖x − y‖², so equal vectors are about 1e-8·‖x‖ apart, not exactly 0.
RELATIVE_TOLERANCE = 1e-7


class PrecisionRecall(NamedTuple):
    """`precision` measures the fidelity of the samples and `recall` their coverage, in [0, 1]."""

    precision: float
    recall: float


def compute_frechet_distance(samples: Tensor, reference: Tensor) -> float:
    """Return the squared Fréchet distance between Gaussians fitted to two sets.

        d² = ‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2·(Σ₁·Σ₂)^½)

    `samples` is (N, ...) and `reference` is (M, ...), with N, M ≥ 2. On Inception features this is
    FID (Heusel et al., 2017). It depends only on the means and covariances, and is biased upward
    for small sets, so compare results only at equal N and M.
    """
    x, y = _validate_sets(samples, reference, min_count=2)
    a, b = _factor_covariance(x), _factor_covariance(y)
    trace_of_root = torch.linalg.svdvals(a @ b.T).sum()
    mean_term = (x.mean(0) - y.mean(0)).square().sum()
    return max(0.0, float(mean_term + a.square().sum() + b.square().sum() - 2 * trace_of_root))


def compute_precision_recall(samples: Tensor, reference: Tensor, k: int = 3) -> PrecisionRecall:
    """Return the precision and recall of `samples` (Kynkäänniemi et al., 2019).

    The support of a set is estimated as the union of closed balls, one around each element, whose
    radius is the distance to that element's `k`-th nearest neighbour. Precision is the fraction of
    `samples` (N, ...) inside the support of `reference` (M, ...). Recall is the fraction of
    `reference` inside the support of `samples`. N and M must exceed `k`. Two sets from the same
    distribution score below 1, so compare with the score of a second reference set.
    """
    k = validate_integer("k", k, 1, 1000)
    x, y = _validate_sets(samples, reference, min_count=k + 1)
    x, y = x - y.mean(0), y - y.mean(0)  # Centring reduces the rounding error of `torch.cdist`.
    return PrecisionRecall(_compute_covered_fraction(x, y, k), _compute_covered_fraction(y, x, k))


def _factor_covariance(x: Tensor) -> Tensor:
    """Return R of shape (min(N, D), D) with RᵀR = Σ, the unbiased covariance of `x` (N, D)."""
    return torch.linalg.qr((x - x.mean(0)) / (len(x) - 1) ** 0.5, mode="r").R


def _compute_covered_fraction(queries: Tensor, centres: Tensor, k: int) -> float:
    """Return the fraction of `queries` inside the k-nearest-neighbour ball of any of `centres`."""
    is_covered = torch.zeros(len(queries), dtype=torch.bool)
    for block in centres.split(max(1, MAX_BLOCK_ELEMENTS // max(len(queries), len(centres)))):
        # The nearest of the k + 1 is the centre itself.
        radii = torch.cdist(block, centres).topk(k + 1, largest=False).values[:, -1:]
        tolerance = RELATIVE_TOLERANCE * block.norm(dim=1, keepdim=True)
        is_covered |= (torch.cdist(block, queries) <= radii + tolerance).any(0)
    return int(is_covered.sum()) / len(queries)


def _validate_sets(samples: object, reference: object, min_count: int) -> tuple[Tensor, Tensor]:
    """Return both sets as float64 matrices (N, D) and (M, D) on the CPU."""
    x = _validate_set("samples", samples, min_count)
    y = _validate_set("reference", reference, min_count)
    if x.shape[1:] != y.shape[1:]:
        raise InputError("set_shapes", samples=tuple(x.shape), reference=tuple(y.shape))
    return x.flatten(1), y.flatten(1)


def _validate_set(name: str, values: object, min_count: int) -> Tensor:
    error = InputError("sample_set", name=name, min_count=min_count, value=describe_type(values))
    x = convert_to_tensor(values, error).detach()
    if x.ndim < 2 or len(x) < min_count or not x.numel():
        raise error
    if not x.isfinite().all():
        raise InputError("set_not_finite", name=name, count=int((~x.isfinite()).sum()))
    return x
