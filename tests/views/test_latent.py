"""Latent space and Attention, on `faces-latent` and on small models with random weights."""

import math

import pytest
import torch

import explorer as ex
from benchmarks.attention import DEFAULT_CHECKPOINT, measure_enrichment
from explorer.images import quantize_pixels
from explorer.models.conditional import create_network_model
from explorer.models.loaders.checkpoint import read_checkpoint
from explorer.models.networks.latent import LatentArchitecture, LatentDenoiser
from explorer.server.image_store import ImageStore
from explorer.training.avatars import LABELS
from explorer.views.catalogue import VIEWS
from explorer.views.generate.attention import average_maps
from explorer.views.view import Resources
from tests.models.loaders.test_stable_diffusion import save_tiny_stable_diffusion
from tests.views.conftest import ViewResult

IMAGE_SHAPE = (3, 32, 32)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    architecture = LatentArchitecture(
        LABELS, size=32, autoencoder_widths=(4, 4, 4), widths=(32, 32), middle_depth=2
    )
    denoiser = LatentDenoiser(architecture).eval()
    for parameter in denoiser.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return create_network_model(denoiser, ex.schedule(), torch.device("cpu"))


@pytest.fixture
def run_latent_view(model):
    resources = Resources(ImageStore().get_image, lambda _: model, model_code=lambda _: "small")

    def run_latent_view(name, **settings):
        view = VIEWS[name]
        return ViewResult(view.stream_scene(view.parse_settings(settings), resources))

    return run_latent_view


def execute_code(code, model):
    exec(code, namespace := {"small": model})
    return namespace["result"]


def test_latent_space_shows_the_autoencoder_and_its_psnr(run_latent_view, model):
    result = run_latent_view("latent")
    image = result["image"][0]
    face = ex.fit_image(ex.load_image(ex.example_file("face-1")), IMAGE_SHAPE)
    torch.testing.assert_close(image, face, atol=0.01, rtol=0)
    reconstruction = model.decode(model.encode(image[None]))[0].clamp(-1, 1)
    assert torch.equal(result["reconstruction"][0], quantize_pixels(reconstruction))
    expected_psnr = 10 * math.log10(4 / (reconstruction - image).square().mean())
    assert result["psnr"] == [pytest.approx(expected_psnr)]
    assert "48 times as many" in repr(result.scene)
    assert result.find_missing_tracks() == set()

    frame = result.truncate_at(5)
    decoded = execute_code(frame.code, model)[0]
    assert torch.equal(quantize_pixels(decoded), frame["decoded"][-1])


@pytest.mark.parametrize("layer", [0, 2, 16])
def test_attention_shows_the_weights_that_its_code_gives(run_latent_view, model, layer):
    result = run_latent_view("attention", layer=layer)
    assert result.find_missing_tracks() == set()
    weights = [values for name, values in result.tracks.items() if name.endswith("_weight")]
    assert len(weights) == 4  # The start token and three labels.
    torch.testing.assert_close(torch.tensor(weights).sum(0), torch.ones(len(weights[0])))

    frame = result.truncate_at(2)
    maps = execute_code(frame.code, model)
    selected = maps if layer == 0 else [maps[min(layer, len(maps)) - 1]]
    expected_mean = sum(float(each.mean()) for each in selected) / len(selected)
    assert frame["mean_cross"][-1] == pytest.approx(expected_mean, rel=1e-4)
    assert "“glasses”" in repr(result.scene)


def test_without_a_prompt_all_attention_goes_to_the_start_token(run_latent_view):
    result = run_latent_view("attention", words=[])
    assert result["mean_cross"] == pytest.approx([1] * len(result["mean_cross"]))


def test_maps_are_averaged_on_the_finest_grid():
    coarse, fine = torch.tensor([[[0.0, 2]]]), torch.arange(8.0).view(1, 2, 4)
    assert average_maps([coarse, fine]).tolist() == [[[0, 0.5, 2, 2.5], [2, 2.5, 4, 4.5]]]


@pytest.mark.parametrize("name", ["latent", "attention"])
def test_a_pixel_model_is_declined_by_name(run_view, name):
    assert "fashion is not one" in repr(run_view(name, model="fashion").scene)


def test_inside_shows_both_stages_of_the_latent_unet(run_latent_view):
    result = run_latent_view("inside", model="small", picture="face-1")
    assert all(shape in repr(result.scene) for shape in ("4 × 4 × 4", "32 × 4 × 4", "32 × 2 × 2"))
    assert result["influence"][0].shape == result["x0_hat"][0].shape == IMAGE_SHAPE


def test_glasses_is_attended_to_on_its_exact_mask_except_in_the_first_layer():
    enrichment = measure_enrichment(read_checkpoint(DEFAULT_CHECKPOINT), "glasses", 4)
    mean_of_layers, first_layer, *_ = enrichment.median(0).values.unbind(1)
    assert mean_of_layers[:, 0].min() > 4 > 2 > mean_of_layers[:, 1].max()
    assert first_layer[:, 0].max() < 2


def test_the_autoencoder_reconstructs_a_face_far_better_than_a_photograph(run_view, monkeypatch):
    monkeypatch.setattr("explorer.views.generate.latent.TIMES", [0, 500])
    face, photo = (run_view("latent", preset) for preset in (None, "photo"))
    assert face["psnr"][0] > photo["psnr"][0] + 3
    original, reconstruction = photo["image"][0], photo["reconstruction"][0] / 127.5 - 1
    gradients = torch.stack([original.diff().flatten(), reconstruction.diff().flatten()])
    assert torch.corrcoef(gradients)[0, 1] < 0.7


def test_both_views_run_on_a_stable_diffusion_pipeline(tmp_path):
    save_tiny_stable_diffusion(tmp_path)
    pipeline = ex.load_model(str(tmp_path), "cpu")
    resources = Resources(ImageStore().get_image, lambda _: pipeline)
    for name, settings in (("latent", {}), ("attention", {"words": ["a fox"]})):
        view = VIEWS[name]
        parsed = view.parse_settings(settings | {"model": "tiny"})
        result = ViewResult(view.stream_scene(parsed, resources))
        assert result.find_missing_tracks() == set()
    assert "“f”" in repr(result.scene)
