"""Training with labels: the drawn faces, and a directory with --labels."""

import json
import logging
import shutil
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import explorer as ex
from explorer.cli import main
from explorer.models.loaders.checkpoint import read_checkpoint
from explorer.paths import ASSETS, CHECKPOINTS
from explorer.training import avatars
from explorer.training.data import Dataset, load_dataset
from explorer.training.objective import DenoisingLoss
from explorer.training.session import TrainingConfig, TrainingSession


@pytest.fixture(autouse=True)
def limit_faces_and_change_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(avatars, "TRAINING_COUNT", 4)
    monkeypatch.chdir(tmp_path)


def save_greys(greys):
    for name, grey in greys.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (48, 48), grey).save(name)


def run_train_command(command, *more):
    main(["train", *command.split(), *map(str, more)])


def test_drawings_fit_their_labels_and_lack_the_unseen_pair():
    faces = [
        *avatars.generate_faces(30, 0, "a test"),
        *avatars.generate_faces(3, 0, "a test", unseen_pair=True),
    ]
    pairs = [avatars.UNSEEN_PAIR.issubset(words) for _, words in faces]
    assert pairs == [False] * 30 + [True] * 3
    for pixels, words in faces:
        hair = torch.tensor([*bytes.fromhex(avatars.VOCABULARY["hair colour"][words[0]][1])])
        assert (pixels.permute(1, 2, 0) == hair).all(2).sum() > 100


def test_the_example_faces_are_drawings_of_another_purpose():
    drawn = [pixels / 127.5 - 1 for pixels, _ in avatars.generate_faces(16, 0, "example faces")]
    for name in ("face-1", "face-2"):
        example = ex.load_image(ASSETS / "examples" / f"{name}.png", None)
        assert min((example - face).abs().mean() for face in drawn) < 0.01


def test_the_flow_loss_weighs_the_error_of_a_velocity_and_drops_labels():
    images, prompts = [torch.zeros(1, 1, 1, dtype=torch.uint8)], [("a", "b")]
    dataset = Dataset(images, 1, {}, (("first", ("a",)), ("second", ("b", "c"))), prompts)
    loss = DenoisingLoss(
        dataset, ex.schedule("flow"), "flow", 4000, 0, torch.device("cpu"), torch.float32
    )
    seen = []

    def predict_off_by_tau(y, level, words):
        seen.extend([level, words])
        return (level / (1 + level)).clamp(min=0.1) - 1

    assert float(loss(predict_off_by_tau, 0)) == pytest.approx(1, rel=1e-4)
    level, words = seen
    assert [level.log().mean(), level.log().std()] == pytest.approx([0.9, 1.7], abs=0.01)
    assert level.max() > 500
    # With share = min(1, U/0.8), E share = 0.6 and E share² = 7/15. One row in ten has no share.
    np.testing.assert_allclose(words.mean(0), [0.54, 0.54, 0], atol=0.025)
    assert (words[:, 0] * words[:, 1]).mean() == pytest.approx(0.9 * 7 / 15, abs=0.025)


def test_train_faces_has_the_bundled_models_recipe():
    session, bundled = (
        TrainingSession(Path("out"), TrainingConfig("faces")),
        read_checkpoint(CHECKPOINTS / "faces"),
    )
    assert session.trainer.module.architecture == bundled.denoiser.architecture
    used = session.loss.kind, session.loss.batch_size, session.trainer.learning_rate
    assert used == tuple(bundled.training[key] for key in ("loss", "batch_size", "learning_rate"))


def test_faces_trains_on_from_the_bundled_model_even_into_a_directory_of_that_name(
    monkeypatch, capsys, caplog
):
    monkeypatch.setattr(TrainingSession, "_render_preview", lambda *_: torch.zeros(3, 1, 1))
    options = "--out faces --steps 1 --batch-size 2 --learning-rate 1e-8 --device cpu"
    run_train_command(f"faces {options} --start-from", CHECKPOINTS / "faces")
    assert "--model ./faces" in capsys.readouterr().out
    assert TrainingSession(Path("faces"), TrainingConfig("faces"), device="cpu").trainer.step == 1
    with caplog.at_level(logging.WARNING):
        models = [ex.load_model(name, "cpu").given("sad") for name in ("./faces", "faces")]
    assert caplog.messages == [
        "faces means the bundled model. For the directory of that name, write ./faces"
    ]
    x = ex.prior_noise(models[0], 1, 0)
    torch.testing.assert_close(*(model.predict_x0(x, 800) for model in models), atol=1e-2, rtol=0)


def test_a_directory_named_faces_is_used_with_a_notice(capsys):
    save_greys({"faces/me.png": 0})
    run_train_command("faces --out out --steps 1 --size 8")
    assert "its images are used" in capsys.readouterr().err
    assert json.loads(Path("out/config.json").read_text())["training"]["images"] == 1


def test_a_missing_extra_names_the_packages(monkeypatch):
    avatars._load_renderer.cache_clear()
    monkeypatch.setitem(sys.modules, "resvg_py", None)
    with pytest.raises(SystemExit, match="pip install dicebear-core dicebear-styles resvg-py"):
        run_train_command("faces --out out")


def test_a_model_learns_each_class_and_previews_each_label():
    save_greys({"data/dark/a.png": 0, "data/light/a.png": 255})
    run_train_command("data --out out --size 8 --labels --steps 240 --batch-size 16")
    model = ex.load_model("out")
    assert model.words == {"label": ("dark", "light")}
    for word, sign in (("dark", -1), ("light", 1)):
        x = ex.sample(model.given(word), "ddpm", steps=20, n=8).result
        assert (sign * x.mean((1, 2, 3))).min() > 0.7
    dark, light = ex.load_image("out/preview.png", None).chunk(2, dim=1)
    assert light.mean() > dark.mean() + 0.5


def test_a_label_is_the_top_subdirectory_name_in_nfc():
    decomposed = unicodedata.normalize("NFD", "고양이")
    save_greys({"data/loose.png": 0, "data/dog/young/a.png": 1, f"data/{decomposed}/a.png": 2})
    Path("data/empty").mkdir()
    dataset = load_dataset("data", 8, [], labels=True)
    assert dataset.label_table == (("label", ("dog", "고양이")),)
    assert dataset.prompts == [("dog",), (), ("고양이",)]


def test_a_run_does_not_resume_with_other_labels():
    save_greys({"data/a/1.png": 0, "data/a/2.png": 1, "data/b/3.png": 2})
    run_train_command("data --out out --size 8 --labels --steps 1")
    with pytest.raises(SystemExit, match="labels differ"):
        run_train_command("data --out new --size 8 --steps 1 --start-from out")
    shutil.move("data/a/2.png", "data/b")
    for labels in ("", "--labels"):
        with pytest.raises(SystemExit, match="other settings or other images"):
            run_train_command(f"data --out out --size 8 --steps 2 {labels}")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("data --labels", "Add --size"),
        ("data --labels --size 8", "has no subdirectory with images"),
        ("faces --size 32", "have size 96, got --size 32"),
        ("faces --loss simple", "one of flow for the network palette"),
        ("data --size 16 --network palette", "only on the generated"),
        ("data --size 16 --network photo-large", "Omit --size"),
        ("data --network patch-unet", "Add --size"),
        ("data --size 16 --network autoencoder", "requires labels"),
        ("faces --network latent", "requires a trained autoencoder"),
    ],
)
def test_options_that_do_not_fit_the_data_are_named(command, message):
    save_greys({"data/a.png": 0})
    with pytest.raises(SystemExit, match=message):
        run_train_command(f"{command} --out out")
