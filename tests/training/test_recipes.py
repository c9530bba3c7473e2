"""The patch U-Net, the latent model and the large photo network, as `train` builds them."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image

from explorer.cli import main
from explorer.images import normalize_pixels
from explorer.models.loaders.checkpoint import read_checkpoint
from explorer.training import device_losses, preview, recipes
from explorer.training.session import TrainingConfig, TrainingSession
from explorer.training.trainer import Budget


@pytest.fixture(autouse=True)
def create_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("SHORT_PREVIEW", "FULL_PREVIEW"):
        monkeypatch.setattr(preview, name, (2, 2))
    monkeypatch.setattr(recipes, "PATCH_UNET_STAGES", {128: ((16, 64, 64), (1, 1, 1))})
    torch.manual_seed(0)
    for label in ("red", "blue"):
        Path("data", label).mkdir(parents=True)
        Image.new("RGB", (48, 48), label).save(f"data/{label}/a.png")


def run_training(options):
    main(["train", "data", "--batch-size", "2", "--device", "cpu", *options.split()])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"size": 64, "labels": True}, "patch-unet"),
        ({"size": 33}, "patch-unet"),
        ({"size": 32}, "unet"),
        ({"size": 64, "loss": "flow"}, "unet"),
        ({}, "photo"),
    ],
)
def test_the_default_network_follows_the_size_and_the_loss(options, expected):
    session = TrainingSession(Path("out"), TrainingConfig("data", **options), 1, device="cpu")
    assert session.network == expected
    assert next(session.trainer.run_steps(Budget(steps=1))).loss > 0


def test_a_version_1_run_of_a_large_size_resumes_with_its_network(capsys):
    run_training("--out out --size 40 --network unet --steps 1")
    state = torch.load("out/resume.pt")
    for field in ("network", "optimizer", "augment"):
        del state["recipe"][field]
    torch.save(state | {"version": 1}, "out/resume.pt")
    with pytest.raises(SystemExit, match="other settings"):
        run_training("--out out --size 40 --steps 2 --optimizer muon")
    run_training("--out out --size 40 --steps 2")
    assert "resuming at step 1" in capsys.readouterr().out
    assert read_checkpoint(Path("out")).denoiser.kind == "unet-v"


def test_a_resumed_muon_run_with_dropout_equals_an_uninterrupted_one():
    def create_session(name):
        config = TrainingConfig("data", 16, labels=True, network="patch-unet", optimizer="muon")
        return TrainingSession(Path(name), config, 2, 0.5, "cpu")

    uninterrupted, interrupted = create_session("a"), create_session("b")
    list(uninterrupted.trainer.run_steps(Budget(steps=5)))
    next(p for p in interrupted.trainer.run_steps(Budget(steps=5)) if p.step == 3)
    interrupted.save_state()
    resumed = create_session("b")
    assert [progress.step for progress in resumed.trainer.run_steps(Budget(steps=5))] == [4, 5]
    actual, expected = (session.trainer.module.state_dict() for session in (resumed, uninterrupted))
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=0)


def test_the_large_photo_network_has_four_stages():
    run_training("--out out --network photo-large --steps 1")
    architecture = json.loads(Path("out/config.json").read_text())["architecture"]
    assert (architecture["widths"], architecture["depths"]) == ([32, 64, 96, 160], [2, 1, 2, 3])


def test_the_latent_stage_freezes_the_autoencoder_and_scales_latents_to_unit_rms(capsys):
    options = "--size 16 --labels --learning-rate 0.1 --steps"
    run_training(f"--out autoencoder --network autoencoder {options} 2")
    for steps in (1, 2):
        run_training(f"--out latent --network latent --start-from autoencoder {options} {steps}")
    assert "resuming at step 1" in capsys.readouterr().out
    first, second = (read_checkpoint(Path(name)).denoiser for name in ("autoencoder", "latent"))
    torch.testing.assert_close(
        second.autoencoder.state_dict(), first.autoencoder.state_dict(), atol=0, rtol=0
    )
    preview_sizes = [Image.open(f"{name}/preview.png").size for name in ("autoencoder", "latent")]
    assert preview_sizes == [(34, 34), (142, 16)]
    assert not first.unet.conv_out.weight.any()
    assert second.unet.conv_out.weight.any()
    colours = torch.tensor([[255, 0, 0], [0, 0, 255]]).view(2, 3, 1, 1).expand(2, 3, 16, 16)
    latents = second.encode_images(normalize_pixels(colours))
    assert latents.square().mean().item() == pytest.approx(1, rel=1e-3)


def test_crops_cover_every_offset_in_both_orientations():
    image = torch.arange(2 * 16).view(1, 2, 4, 4)
    windows = [image[0, :, top : top + 3, left : left + 3] for top in (0, 1) for left in (0, 1)]
    expected = torch.stack([*windows, *(window.flip(2) for window in windows)]).unique(dim=0)
    actual = device_losses.sample_crops(image.expand(200, -1, -1, -1), 3).unique(dim=0)
    assert torch.equal(actual, expected)


def test_label_dropout_has_the_probabilities_of_its_uniform_range():
    """With p = clip(U(−0.36, 2.04)), P(no label of n) = (0.36 + 1/(n + 1))/2.4."""
    kept = device_losses.drop_labels(torch.ones(20_000, 3)).sum(1)
    assert (kept == 0).float().mean().item() == pytest.approx((0.36 + 1 / 4) / 2.4, abs=0.01)
    assert (kept == 3).float().mean().item() == pytest.approx((1.04 + 1 / 4) / 2.4, abs=0.01)


def test_the_pixel_loss_is_one_for_the_best_linear_estimate():
    pixels = torch.where(torch.rand(64, 1, 28, 28) < 0.5, 64, 191).byte()  # The std is 1/2.
    loss = device_losses.PixelLoss(pixels, torch.zeros(64, 0), 64, 0, torch.float32, 24)
    assert float(loss(lambda y, s, _: y * 0.25 / (0.25 + s**2), 0)) == pytest.approx(1, abs=0.03)
