"""The trainer replaces only its own files, does not train on them, and prints a usable path."""

import shlex
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

import explorer as ex
from explorer.cli import main
from explorer.models.loaders import hub
from explorer.training.output_directory import SAVED_FILES
from explorer.training.session import TrainingSession


@pytest.fixture(autouse=True)
def create_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TrainingSession, "_render_preview", lambda *_: -torch.ones(3, 8, 8))
    Path("data").mkdir()
    Image.new("RGB", (8, 8), "teal").save("data/a.png")


def run_training(output_directory, *options, steps=1):
    arguments = f"train data --size 8 --batch-size 1 --device cpu --steps {steps}".split()
    main([*arguments, f"--out={output_directory}", *options])


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).glob("[!.]*")}


@pytest.mark.parametrize("name", SAVED_FILES)
def test_an_existing_file_is_not_overwritten(name):
    Path("out").mkdir()
    torch.save([1, 2], Path("out", name))
    expected = read_files("out")
    with pytest.raises(SystemExit, match="damaged" if name == "resume.pt" else "did not write"):
        run_training("out")
    assert read_files("out") == expected


def test_the_heartbeat_trainer_does_not_overwrite_weights():
    Path("data/model.safetensors").write_bytes(b"weights")
    with pytest.raises(SystemExit, match="did not write"):
        main(["train-heartbeat", "--out", "data", "--steps", "1"])
    assert Path("data/model.safetensors").read_bytes() == b"weights"


def test_a_resume_does_not_overwrite_weights_from_another_run():
    run_training("out")
    run_training("other", "--seed=1")
    shutil.copy("other/model.safetensors", "out")
    expected = read_files("out")
    with pytest.raises(SystemExit, match="did not write"):
        run_training("out", steps=2)
    assert read_files("out") == expected


@pytest.mark.parametrize("renamed_count", range(4))
def test_a_run_inside_the_data_directory_resumes_after_a_kill_in_a_save(renamed_count, capsys):
    run_training("data/out")
    previous = read_files("data/out")
    run_training("data/out", steps=2)
    for name in SAVED_FILES[renamed_count:]:
        Path("data/out", name).rename(f"data/out/{name}.partial")
        Path("data/out", name).write_bytes(previous[name])
    capsys.readouterr()
    run_training("data/out", steps=3)
    expected_step = 2 if renamed_count else 1
    assert f"1 images, on cpu, resuming at step {expected_step}" in capsys.readouterr().out
    assert read_files("data/out").keys() == set(SAVED_FILES)


def test_the_preview_of_another_run_is_not_trained_on(capsys):
    run_training("data/first")
    run_training("data/second")
    assert capsys.readouterr().out.count("Training on 1 images") == 2


@pytest.mark.parametrize("name", ["cifar10", "photo", "my run", "-run", "user/model"])
def test_the_printed_command_loads_the_trained_model(name, capsys):
    run_training(name)
    [argument] = shlex.split(capsys.readouterr().out.rpartition("--model")[2])
    assert argument == f"./{name}"
    assert ex.load_model(argument, "cpu").sample_shape == (3, 8, 8)


def test_a_hub_alias_that_shadows_a_checkpoint_logs_a_warning(monkeypatch, caplog):
    def fail_download(*_):
        raise ConnectionError

    run_training("cifar10")
    monkeypatch.setattr(hub, "fetch_pipeline", fail_download)
    with pytest.raises(ConnectionError):
        ex.load_model("cifar10", "cpu")
    assert "write ./cifar10" in caplog.text
