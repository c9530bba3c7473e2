"""The sample metrics, against closed forms and SciPy."""

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from scipy.spatial import KDTree

from explorer import InputError, metrics
from explorer.metrics import compute_frechet_distance, compute_precision_recall


def sample_normal(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("shape", [(200, 2), (5, 40), (30, 3, 4, 4)])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 3), (2.5, 0), (0, -1)])
def test_frechet_distance_of_affine_copy_matches_closed_form(shape, scale, shift):
    """d² = D·shift² + (scale − 1)²·tr Σ, also for a singular Σ."""
    x = sample_normal(*shape)
    y = (x - x.mean(0)) * scale + x.mean(0) + shift
    expected = x[0].numel() * shift**2 + (scale - 1) ** 2 * float(x.var(0).sum())
    assert compute_frechet_distance(x, y) == pytest.approx(expected, abs=1e-9)


def test_frechet_distance_matches_scipy_for_noncommuting_covariances():
    x = (sample_normal(300, 6) @ sample_normal(6, 6, seed=1)).numpy()
    y = (sample_normal(170, 6, seed=2) @ sample_normal(6, 6, seed=3) + 1).numpy()
    a, b = np.cov(x.T), np.cov(y.T)
    expected = np.square(x.mean(0) - y.mean(0)).sum() + np.trace(a + b - 2 * sqrtm(a @ b).real)
    assert compute_frechet_distance(x, y) == pytest.approx(expected)
    assert compute_frechet_distance(y, x) == pytest.approx(expected)


@pytest.mark.parametrize("k", [1, 3, 10])
def test_precision_and_recall_match_scipy_kd_tree(k, monkeypatch):
    def compute_covered_fraction(queries, centres):
        radii = KDTree(centres).query(centres, k + 1)[0][:, -1]
        return len(set().union(*KDTree(queries).query_ball_point(centres, radii))) / len(queries)

    monkeypatch.setattr(metrics, "MAX_BLOCK_ELEMENTS", 7000)
    x, y = sample_normal(300, 4).numpy() * 0.6 + 0.8, sample_normal(200, 4, seed=1).numpy()
    expected = compute_covered_fraction(x, y), compute_covered_fraction(y, x)
    assert compute_precision_recall(x, y, k) == expected


def test_dropped_mode_lowers_only_recall_and_spurious_mode_only_precision():
    mode = sample_normal(50, 2)
    four_modes = torch.cat([mode + 100 * index for index in range(4)])
    assert compute_precision_recall(mode, four_modes) == (1, 0.25)
    assert compute_precision_recall(four_modes, mode) == (0.25, 1)


def test_duplicates_are_inside_a_ball_of_zero_radius():
    x = sample_normal(40, 300).repeat(5, 1) + 1e4
    assert compute_precision_recall(x, x.flip(0)[:120]) == (1, 1)


@pytest.mark.parametrize("metric", [compute_frechet_distance, compute_precision_recall])
@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (torch.zeros(1, 2), r"samples must be .* got float32 \(1, 2\)"),
        (torch.zeros(9), "samples must be"),
        ("text", "got str"),
        (None, "got NoneType"),
        (torch.zeros(9, 3), r"got \(9, 3\) and \(9, 2\)"),
        (torch.full((9, 2), torch.nan), "got 18 NaN"),
    ],
)
def test_invalid_samples_raise_input_error(metric, samples, message):
    with pytest.raises(InputError, match=message):
        metric(samples, torch.zeros(9, 2))
