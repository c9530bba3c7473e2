import pickle

import pytest
import torch
from torch.testing import assert_close

import explorer as ex
from explorer import errors
from explorer.core.data_space import LatentSpace
from explorer.core.model import DefaultSampler
from explorer.models.conditional import create_network_model
from explorer.models.networks.latent import LatentArchitecture, LatentDenoiser


@pytest.fixture(scope="module")
def latent_model():
    torch.manual_seed(0)
    architecture = LatentArchitecture(
        (("colour", ("red", "blue")),), 3, 32, 4, (8, 8, 8), (32, 32), 1, 0.5
    )
    denoiser = LatentDenoiser(architecture)
    for parameter in denoiser.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return create_network_model(denoiser, ex.schedule(), torch.device("cpu"))


def test_pixels_in_unit_range_encode_and_decode_to_themselves():
    model, images = ex.wrap(lambda x, t: x, "x0", (3, 4, 4)), torch.rand(2, 3, 4, 4)
    assert model.encode(images).equal(images)
    assert model.decode(images).equal(images)


def test_pixels_in_another_range_map_to_unit_range():
    model = ex.wrap(lambda x, t: x, "x0", (1, 1, 2), data_range=(0, 10))
    images = torch.tensor([[[[-1.0, 1.0]]]])
    assert model.encode(images).flatten().tolist() == [0, 10]
    assert model.decode(model.encode(images)).equal(images)


def test_points_have_no_images():
    with pytest.raises(errors.UnsupportedError):
        ex.shape("moons").decode(torch.zeros(1, 2))


def test_latent_model_uses_its_autoencoder_under_any_prompt(latent_model):
    images, denoiser = torch.rand(3, 3, 32, 32), latent_model.network.eager
    for model in (latent_model, latent_model.given_each([["red"], ["blue"]])):
        latents = model.encode(images)
        assert latents.shape[1:] == model.sample_shape == (4, 4, 4)
        assert_close(latents, denoiser.encode_images(images))
        assert_close(model.decode(latents), denoiser.decode_latents(latents))
        assert model.data_space.preview(latents).shape == images.shape


def test_latents_are_never_clipped(latent_model):
    clipped, unclipped = (
        ex.sample(latent_model.given("red"), "ddpm", steps=3, n=4, clip=clip).result
        for clip in (True, False)
    )
    assert clipped.abs().max() > 1
    assert clipped.equal(unclipped)


def test_bound_refuses_a_latent_model(latent_model):
    with pytest.raises(errors.UnsupportedError, match="latent"):
        ex.elbo(latent_model, torch.zeros(1, 4, 4, 4))


def test_latent_position_is_known_only_if_all_its_pixels_are(latent_model):
    known = torch.ones(32, 32, dtype=torch.bool)
    known[7, 8] = False
    assert (~latent_model.data_space.encode_mask(known)).nonzero().tolist() == [[0, 1]]


def test_default_sampler_applies_only_if_no_sampler_is_named():
    model = ex.shape("moons")
    plain = ex.sample(model, "ddim", steps=4).result
    model = model.under(model.schedule)
    model.default_sampler = DefaultSampler("ddim", eta=1.0, steps=4)
    assert ex.sample(model).result.equal(ex.sample(model, "ddim", eta=1, steps=4).result)
    assert ex.sample(model, "ddim", steps=4).result.equal(plain)
    assert ex.sample(model, eta=0).result.equal(plain)


def test_input_error_has_the_subclass_of_its_key_after_pickling():
    error = pickle.loads(pickle.dumps(ex.InputError("offline", name="cifar10")))
    assert type(error) is errors.DownloadError
    assert "cifar10" in str(error)
    assert type(ex.InputError("timesteps")) is errors.ArgumentError


def test_previews_blank_only_the_flagged_samples():
    def flag_latents(latents):
        return latents.mean((1, 2, 3)) > 2

    space = LatentSpace((3, 2, 2), (3, 2, 2), torch.clone, torch.clone, flag_latents)
    latents = torch.tensor([1.0, 3.0, -3.0]).view(3, 1, 1, 1).expand(3, 3, 2, 2)
    assert space.preview(latents).flatten(1).any(1).tolist() == [True, False, True]
    assert space.render_noise(latents)[:, 0, 0, 0].tolist() == [1, 0, 0]
