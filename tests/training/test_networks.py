"""The patch U-Net and the latent denoiser: preconditioning, attention, and checkpoints."""

import pytest
import torch

import explorer as ex
from explorer.models.loaders.checkpoint import Checkpoint, save_checkpoint
from explorer.models.networks.latent import LatentArchitecture, LatentDenoiser
from explorer.models.networks.patch_unet import PatchArchitecture, PatchDenoiser

LABELS = (("first", ("a", "b")), ("second", ("c",)))
NOISE_LEVELS = torch.tensor([0.1, 7.0]).view(2, 1, 1, 1)
VECTORS = torch.tensor([[1.0, 0, 1], [0, 0, 0]])


def create_denoiser(kind, perturbation=0.0):
    """Return a small denoiser whose weights are exact in float16, and a batch for it."""
    torch.manual_seed(0)
    if kind == "patch":
        denoiser = PatchDenoiser(PatchArchitecture(LABELS, 3, 13, (16, 64, 64), (1, 1, 1)))
    else:
        denoiser = LatentDenoiser(LatentArchitecture(LABELS, 3, 32, 4, (8, 8, 8), (32, 64), 1, 2.0))
    for parameter in denoiser.requires_grad_(False).parameters():
        parameter.copy_((parameter + perturbation * torch.randn_like(parameter)).half())
    return denoiser.eval(), torch.randn(2, *((3, 13, 13) if kind == "patch" else (4, 4, 4)))


@pytest.mark.parametrize(("kind", "variance"), [("patch", 0.25), ("latent", 1)])
def test_an_untrained_network_is_the_posterior_mean_of_gaussian_data(kind, variance):
    denoiser, y = create_denoiser(kind)
    expected = y * variance / (variance + NOISE_LEVELS**2)
    torch.testing.assert_close(denoiser(y, NOISE_LEVELS, VECTORS), expected)


@pytest.mark.parametrize("kind", ["patch", "latent"])
def test_a_loaded_checkpoint_computes_the_saved_function(kind, tmp_path):
    denoiser, y = create_denoiser(kind, perturbation=0.05)
    save_checkpoint(tmp_path, Checkpoint(denoiser, "linear", 1000, {}))
    actual = ex.load_model(tmp_path, "cpu").given("a", "c", guidance=1).denoise(y, 7.0)
    expected = denoiser(y, NOISE_LEVELS[1:], VECTORS[:1].expand(2, -1))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_attention_weights_are_distributions_that_exclude_absent_labels():
    (denoiser, y), attention = create_denoiser("latent", perturbation=0.05), []
    x0_hat = denoiser(y, NOISE_LEVELS, VECTORS, attention)
    assert torch.equal(x0_hat, denoiser(y, NOISE_LEVELS, VECTORS))
    assert [block.grid_size for block in attention] == [(4, 4), (2, 2), (4, 4)]
    for block in attention:
        for weights in (block.self_attention, block.cross_attention):
            torch.testing.assert_close(weights.sum(-1), torch.ones(weights.shape[:-1]))
        is_attended = block.cross_attention.amax((1, 2)) > 0
        assert is_attended.tolist() == [[True, True, False, True], [True, False, False, False]]
