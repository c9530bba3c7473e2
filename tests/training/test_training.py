import dataclasses
import gzip
import json
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import explorer as ex
from explorer.cli import main
from explorer.training.data import Dataset, load_dataset
from explorer.training.objective import DenoisingLoss
from explorer.training.session import TrainingConfig, TrainingSession
from explorer.training.trainer import Budget, Trainer


@pytest.fixture
def photos(image_file):
    directory = image_file.parent / "photos"
    directory.mkdir()
    image_file.rename(directory / image_file.name)
    (directory / "notes.txt").write_text("not a picture")
    return directory


def test_the_trainer_solves_ill_conditioned_least_squares():
    torch.manual_seed(0)
    x = torch.randn(200, 6) * torch.logspace(0, -0.7, 6) @ torch.linalg.qr(torch.randn(6, 6)).Q
    expected = torch.randn(3, 6)
    trainer = Trainer(
        nn.Linear(6, 3, bias=False), lambda m, _: (m(x) - x @ expected.T).square().mean(), 0.05
    )
    *_, last = trainer.run_steps(Budget(steps=600))
    assert (last.step, last.fraction) == (600, 1)
    torch.testing.assert_close(trainer.average.weight, expected, atol=0.05, rtol=0)


@pytest.mark.parametrize("kind", ["simple", "edm"])
def test_each_loss_is_one_for_its_baseline_prediction(kind):
    """ε̂ = 0 for L_simple; for EDM, the best linear prediction on data of standard deviation 1/2."""
    pixels = (
        (
            127.5
            + 63.75 * (2 * torch.randint(2, (64, 1, 28, 28), generator=torch.manual_seed(0)) - 1)
        )
        .round()
        .byte()
    )
    loss = DenoisingLoss(
        Dataset(list(pixels), 28, {}),
        ex.schedule(),
        kind,
        64,
        0,
        torch.device("cpu"),
        torch.float32,
    )
    predictions = {"simple": lambda y, s: y, "edm": lambda y, s: y * 0.25 / (0.25 + s**2)}
    assert float(loss(predictions[kind], 0)) == pytest.approx(1, abs=0.03)


def test_a_resumed_run_equals_an_uninterrupted_one(photos, tmp_path):
    def create_session(name):
        return TrainingSession(
            tmp_path / name, TrainingConfig(str(photos)), batch_size=2, device="cpu"
        )

    uninterrupted, interrupted = create_session("a"), create_session("b")
    list(uninterrupted.run_training(Budget(steps=7)))
    for progress in interrupted.run_training(Budget(steps=7)):
        if progress.step == 3:
            interrupted.save_state()
            break
    resumed = create_session("b")
    assert [progress.step for progress in resumed.run_training(Budget(steps=7))] == [4, 5, 6, 7]
    torch.testing.assert_close(
        resumed.trainer.average.state_dict(), uninterrupted.trainer.average.state_dict()
    )


def test_a_killed_command_resumes(photos, tmp_path, capsys):
    argv = ["train", str(photos), "--out", str(tmp_path / "out"), "--batch-size", "1", "--steps"]
    main([*argv, "3"])
    with subprocess.Popen(
        [sys.executable, "app.py", *argv, "99999"], stderr=subprocess.PIPE
    ) as command:
        assert any(b"step" in chunk for chunk in iter(lambda: command.stderr.read1(), b""))
        command.kill()
    main([*argv, "5"])
    output = capsys.readouterr()
    assert "resuming at step 3" in output.out
    assert "notes.txt: This file is not an image" in output.err
    config = (tmp_path / "out" / "config.json").read_text()
    assert (json.loads(config)["version"], json.loads(config)["training"]["steps"]) == (2, 5)
    assert str(tmp_path) not in config
    assert ex.load_image(tmp_path / "out" / "preview.png", None).shape == (3, 258, 648)


@pytest.mark.parametrize(("loss", "scale"), [("simple", "vp"), ("flow", "flow")])
def test_a_model_learns_the_images_of_an_idx_file(tmp_path, loss, scale):
    images = np.zeros((4, 8, 8), np.uint8)
    images[:, :, :4] = 255
    content = struct.pack(">4I", 0x803, *images.shape) + images.tobytes()
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    main(
        [
            "train",
            str(tmp_path),
            "--out",
            str(tmp_path / "out"),
            "--steps",
            "120",
            "--batch-size",
            "16",
            *(["--loss", loss] if loss == "flow" else []),
        ]
    )
    model = ex.load_model(tmp_path / "out")
    assert json.loads((tmp_path / "out" / "config.json").read_text())["training"]["loss"] == loss
    assert model.schedule.scale == scale
    x = ex.sample(model, "euler" if loss == "flow" else "ddpm", steps=20, n=4).result
    assert x[..., :4].mean() > 0.8
    assert x[..., 4:].mean() < -0.8


def test_ctrl_c_saves_and_the_preview_is_not_trained_on(photos, monkeypatch):
    out = photos / "out"
    argv = ["train", str(photos), "--out", str(out), "--steps", "2", "--batch-size", "1"]
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_update_average", lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(SystemExit, match="saved at step 1"):
            main(argv)
    assert json.loads((out / "config.json").read_text())["training"]["steps"] == 1
    main(argv)
    assert json.loads((out / "config.json").read_text())["training"]["images"] == 1


def test_the_time_budget_ends_the_run():
    trainer = Trainer(nn.Linear(1, 1), lambda m, _: m(torch.ones(1)).square().sum(), 0.01)
    seconds = [progress.seconds for progress in trainer.run_steps(Budget(seconds=0.2))]
    assert max(seconds[:-1], default=0) < 0.2 <= seconds[-1]


def test_no_model_is_overwritten(photos, tmp_path):
    out = tmp_path / "out"
    argv = ["train", str(photos), "--out", str(out), "--steps", "1", "--batch-size", "1"]
    main(argv)
    weights = (out / "model.safetensors").read_bytes()
    with pytest.raises(SystemExit, match="other settings"):
        main([*argv, "--loss", "simple"])
    Image.new("RGB", (60, 60)).save(photos / "another.png")
    with pytest.raises(SystemExit, match="other images"):
        main(argv)
    (out / "resume.pt").unlink()
    with pytest.raises(SystemExit, match="already holds a model"):
        main(argv)
    assert (out / "model.safetensors").read_bytes() == weights


def test_training_starts_from_a_checkpoint(photos, tmp_path, photo, coffee):
    argv = ["--steps", "1", "--learning-rate", "1e-8", "--start-from", "checkpoints/photo"]
    main(["train", str(photos), "--out", str(tmp_path / "out"), *argv])
    x0_hat = ex.load_model(tmp_path / "out", "cpu", "float32").predict_x0(coffee, 50)
    torch.testing.assert_close(x0_hat, photo.predict_x0(coffee, 50), atol=1e-3, rtol=0)


@pytest.mark.parametrize("size", [None, 16])
def test_bfloat16_gives_nearly_the_float32_loss_and_gradient(photos, tmp_path, size):
    session = TrainingSession(
        tmp_path / "out", TrainingConfig(str(photos), size), batch_size=2, device="cpu"
    )
    module, results = session.trainer.module, []
    for dtype in (torch.float32, torch.bfloat16):
        loss = dataclasses.replace(session.loss, dtype=dtype)(module, 0)
        gradients = torch.autograd.grad(loss, list(module.parameters()))
        results.append((loss.item(), torch.cat([part.flatten() for part in gradients])))
    (exact, direction), (rounded, rounded_direction) = results
    assert rounded == pytest.approx(exact, rel=0.01)
    assert torch.cosine_similarity(direction, rounded_direction, dim=0) > 0.99


def test_a_released_resume_file_reproduces_its_losses(tmp_path):
    """The stored run had taken 3 steps of 5. Never edit the stored files."""
    stored, out = Path(__file__).parent / "resume-version-1", tmp_path / "out"
    out.mkdir()
    shutil.copy(stored / "state.pt", out / "resume.pt")
    start = Path(__file__).parent.parent / "models" / "version-1" / "patches"
    session = TrainingSession(
        out, TrainingConfig(str(stored / "photos")), 2, device="cpu", start_from=start
    )
    session.trainer.compute_loss = dataclasses.replace(session.loss, dtype=torch.float32)
    stored_state, loaded_state = torch.load(stored / "state.pt"), session.trainer.state_dict()
    for part in ("module", "average", "counters"):
        torch.testing.assert_close(loaded_state[part], stored_state[part], atol=0, rtol=0)
    torch.testing.assert_close(
        loaded_state["optimizer"]["state"], stored_state["optimizer"]["state"], atol=0, rtol=0
    )
    losses = {progress.step: progress.loss for progress in session.run_training(Budget(steps=5))}
    assert losses == pytest.approx({4: 6.43726, 5: 2.33575}, rel=1e-3)


def test_links_are_followed_once_and_hidden_directories_are_left_out(tmp_path):
    root = tmp_path / "data"
    names = ["data/a", "data/z/b", "far/c", "data/.ipynb_checkpoints/a", "data/z/.d", "beside"]
    for grey, name in enumerate(names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), grey).save(tmp_path / f"{name}.png")
    links = {
        "data/linked": "far",
        "data/twice": "far",
        "data/b": "data/z",
        "data/z/up": ".",
        "far/back": "data",
        "data/broken": "nowhere",
        "data/itself": "data/itself",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    dataset = load_dataset(str(root), 8, [])
    assert [int(image.max()) for image in dataset.images] == [0, 2, 1]
    assert {
        path.relative_to(root).as_posix(): error.key for path, error in dataset.skipped.items()
    } == {
        ".ipynb_checkpoints": "hidden",
        "z/.d.png": "hidden",
        "twice": "read_already",
        "b": "read_already",
        "z/up": "link_loop",
        "linked/back": "link_loop",
        "broken": "no_file",
        "itself": "no_file",
    }
