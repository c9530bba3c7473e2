"""Muon, compared with torch's implementation and with the singular value decomposition."""

import pytest
import torch

from explorer.training import muon


@pytest.mark.parametrize("shape", [(24, 40), (40, 24), (16, 16, 3, 3)])
def test_updates_match_torch_on_the_flattened_weight(shape):
    torch.manual_seed(0)
    initial = torch.randn(2, *shape)
    actual = [weight.clone() for weight in initial]
    expected = [weight.flatten(1).clone() for weight in initial]
    bias = torch.zeros(3)
    optimizer = muon.Muon([("a", actual[0]), ("b", actual[1]), ("bias", bias)], 0.01)
    reference = torch.optim.Muon(expected, 0.01, muon.WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for weight, flat_weight in zip(actual, expected, strict=True):
            weight.grad = torch.randn(shape)
            flat_weight.grad = weight.grad.flatten(1).clone()
        optimizer.step()
        reference.step()
    actual_change, expected_change = (
        torch.stack(weights).flatten() - initial.flatten() for weights in (actual, expected)
    )
    assert (actual_change - expected_change).norm() < 0.03 * expected_change.norm()


def test_orthogonalization_keeps_singular_vectors_and_equalizes_singular_values():
    matrices = torch.randn(3, 20, 50, generator=torch.manual_seed(0))
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    rotated = u.mT @ muon.orthogonalize_matrices(matrices) @ vh.mT
    singular_values = rotated.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(rotated, singular_values.diag_embed(), atol=0.03, rtol=0)
    assert 0.6 < singular_values.min() < singular_values.max() < 1.25
