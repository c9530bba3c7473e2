"""Soap beside pytorch-optimizer's SOAP, and beside torch's AdamW.

The two SOAPs start and refresh their bases differently, so they are compared where that cancels.
"""

import pytest
import torch
from pytorch_optimizer import SOAP

from explorer.training import soap

RATE, BETAS = 0.01, (soap.MOMENTUM, soap.SQUARE_DECAY)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def create_reference(weight, **options):
    limit = soap.MAX_ROTATED_AXIS_LENGTH
    return SOAP(
        [weight], RATE, BETAS, weight_decay=0, max_precondition_dim=limit, eps=1e-12, **options
    )


def take_step(optimizer, gradient):
    """The change in the optimiser's one weight."""
    [weight] = optimizer.param_groups[0]["params"]
    before, weight.grad = weight.clone(), gradient
    optimizer.step()
    return weight - before


def rotate_axes(x, rotations):
    for axis, rotation in enumerate(rotations):
        x = (x.movedim(axis, -1) @ rotation).movedim(-1, axis)
    return x


def merge_spatial_axes(x):
    """The reference is given a kernel with its two spatial axes as one, as Soap treats it."""
    return x.permute(0, 2, 3, 1).flatten(1, 2) if x.ndim == 4 else x


@pytest.mark.parametrize("shape", [(4, 4), (3, 5), (3, 401), (3, 4, 2, 2)])
def test_each_step_equals_the_references_while_the_eigenvectors_are_constant(shape):
    """Gradients are diagonal in a random frame. Their sizes cross, so the bases are reordered."""
    axes = merge_spatial_axes(torch.zeros(shape)).shape
    frame = [torch.linalg.qr(torch.randn(n, n)).Q if n < 400 else torch.eye(n) for n in axes]
    diagonal = (torch.arange(min(axes)),) * len(axes)

    def create_gradient(sizes):
        x = torch.zeros(shape)
        core = torch.zeros(axes).index_put(diagonal, sizes)
        places = merge_spatial_axes(torch.arange(x.numel()).view(shape))
        return x.put(places, rotate_axes(core, frame))

    def project_in_frame(
        x,
    ):  # Off the diagonal there are only rounding errors, which Adam magnifies.
        return rotate_axes(merge_spatial_axes(x), [rotation.T for rotation in frame])[diagonal]

    actual, theirs = soap.Soap([torch.zeros(shape)], RATE, 0), create_reference(torch.zeros(axes))
    sizes = 2.0 ** -torch.arange(min(axes))
    first = create_gradient(
        1e-4 * sizes
    )  # It sets the bases, and is too small to weigh in the moments.
    take_step(
        theirs, merge_spatial_axes(first)
    )  # The reference takes no step on its first gradient.
    take_step(theirs, merge_spatial_axes(first))
    take_step(actual, first)
    for count in range(2, 130):
        given = create_gradient(
            (sizes if count < 50 else 4 * sizes.flip(0)) * (1 + torch.randn(len(sizes)))
        )
        mine, expected = (
            project_in_frame(take_step(actual, given)),
            project_in_frame(take_step(theirs, merge_spatial_axes(given))),
        )
        torch.testing.assert_close(mine, expected, atol=RATE / 500, rtol=0)


@pytest.mark.parametrize("shape", [(4, 6), (5, 3, 2, 2)])
def test_on_any_gradients_it_has_the_references_eigenvectors_and_momentum(shape):
    actual, theirs = (
        soap.Soap([torch.zeros(shape)], RATE, 0),
        create_reference(merge_spatial_axes(torch.zeros(shape))),
    )
    take_step(theirs, merge_spatial_axes(torch.zeros(shape)))
    for _ in range(soap.BASIS_REFRESH_STEPS):
        given = torch.randn(shape)
        take_step(actual, given)
        take_step(theirs, merge_spatial_axes(given))
        [mine], [expected] = actual.state.values(), theirs.state.values()
        momentum = rotate_axes(mine["mean"], [basis.T for basis in mine["bases"]])
        torch.testing.assert_close(momentum, expected["exp_avg"], atol=1e-5, rtol=0)
        if mine["count"] == 16:  # Refreshed, and by now the statistics have full rank.
            for basis, other in zip(
                mine["bases"], SOAP.get_orthogonal_matrix(expected["GG"]), strict=True
            ):
                overlap = (basis.flip(1).T @ other).abs()
                torch.testing.assert_close(overlap, torch.eye(len(basis)), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("shape", "decay"), [((7,), 0), ((1, 401), 0.1)])
def test_with_no_axis_to_rotate_it_is_adamw(shape, decay):
    start = torch.randn(shape)
    actual = soap.Soap([start.clone()], RATE, 0.1)
    adam = torch.optim.AdamW([start.clone()], RATE, BETAS, eps=1e-12, weight_decay=decay)
    for _ in range(50):
        given = torch.randn(shape)
        torch.testing.assert_close(
            take_step(actual, given), take_step(adam, given), atol=1e-6, rtol=0
        )
