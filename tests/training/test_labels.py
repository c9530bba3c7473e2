"""Labels from directory layouts, and their use in prompts."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import explorer as ex
from explorer.cli import main
from explorer.models.prompts import encode_prompt
from explorer.notebook.settings import resolve_settings
from explorer.server.registry import ModelRegistry
from explorer.training import data
from explorer.views.generate import draw


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_images(directories):
    """Writes one image into each directory under data/. Its grey level is its index."""
    for index, directory in enumerate(directories):
        Path("data", directory).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), index).save(Path("data", directory, f"{index}.png"))


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ("train/cat train/dog test/cat val/dog", "cat dog cat dog"),
        ("Training/cat Training/dog Testing/cat", "cat dog cat"),
        ("train/cat train/dog test", "cat dog -"),
        ("archive/pets/cat archive/pets/dog archive .", "cat dog - -"),
        ("pets/train_set/train_set/cat pets/test_set/test_set/cat", "cat cat"),
        ("cat/train cat/test dog/train", "cat cat dog"),
        ("bus train", "bus train"),
        ("cat", "cat"),
        ("cat cat cat/young .", "cat cat cat -"),
    ],
)
def test_labels_are_the_class_directories(directories, expected):
    create_images(directories.split())
    dataset = data.load_dataset("data", 8, [], labels=True)
    pairs = sorted(
        zip((int(image.max()) for image in dataset.images), dataset.prompts, strict=True)
    )
    assert [prompt[0] if prompt else "-" for _, prompt in pairs] == expected.split()


@pytest.mark.parametrize(
    ("directories", "key"),
    [("train test", "no_labels"), ("train/cat train/dog val/images", "split_labels_differ")],
)
def test_splits_without_common_classes_are_refused(directories, key):
    create_images(directories.split())
    with pytest.raises(ex.InputError) as raised:
        data.load_dataset("data", 8, [], labels=True)
    assert raised.value.key == key


def test_system_directories_are_skipped_and_listed():
    system_directories = ["cat/@eaDir", "#recycle", "$Recycle.Bin", "__MACOSX"]
    create_images(["cat", *system_directories])
    dataset = data.load_dataset("data", 8, [])
    assert len(dataset.images) == 1
    expected = {Path("data", name): "system_directory" for name in system_directories}
    assert {path: error.key for path, error in dataset.skipped.items()} == expected


def test_reading_images_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(data, "PROGRESS_DELAY_SECONDS", 0)
    create_images(["cat", "dog"])
    data.load_dataset("data", 8, [])
    assert "Reading images: 100%" in capsys.readouterr().err


def test_a_label_may_be_an_integer_or_decomposed_unicode():
    table = (("label", ("1", "3", "café")),)
    for word in (3, "3", np.int64(3), torch.tensor(3)):
        for prompt in (word, [word]):
            assert encode_prompt(table, prompt).tolist() == [0, 1, 0]
    assert encode_prompt(table, unicodedata.normalize("NFD", "café")).tolist() == [0, 0, 1]
    for word in (True, 3.5, 4, None):
        with pytest.raises(ex.InputError, match="Choose from: 1, 3, café"):
            encode_prompt(table, [word])


def test_draw_takes_the_labels_of_a_trained_model(capsys):
    create_images(["train/3", "train/cat", "test/cat"])
    main(["train", "data", "--out", "run", "--size", "8", "--labels", "--steps", "1"])
    assert "All of these splits are trained on: data/test, data/train" in capsys.readouterr().err
    model = ex.load_model("run")
    for words, expected in [(["cat"], "cat"), (3, "3")]:
        arguments = {"model": model, "words": words}
        registry = ModelRegistry(torch.device("cpu"), [])
        scene = next(draw.build_scene(*resolve_settings(draw.VIEW, arguments, registry)))
        assert f"The prompt is “{expected}”." in scene.layers[-1].html
        assert f'.given("{expected}", ' in scene.code
    with pytest.raises(ex.InputError, match="Choose from: 3, cat"):
        ex.show("draw", model=model, words=["glasses"])


def load_with_labels_file(content):
    create_images(["train/a", "train/b", "train/c"])
    Path("data/labels.csv").write_text(content, "utf-8-sig")
    return data.load_dataset("data/train", 8, [], Path("data/labels.csv"))


def test_a_labels_file_gives_several_groups_and_ignores_other_splits():
    dataset = load_with_labels_file(
        "species,path,fur\ndog,train/a/0.png,\n cat ,./train/b/1.png,white\n\nfox,val/3.png,red\n"
    )
    assert dataset.label_table == (("species", ("cat", "dog")), ("fur", ("white",)))
    assert dataset.prompts == [("dog",), ("cat", "white"), ()]


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ("", "labels_file_header"),
        ("file,species\ntrain/a/0.png,dog", "labels_file_header"),
        ("path,species\ntrain/a/0.png,dog,white", "labels_file_row"),
        ("path,species\ntrain/a/0.png,dog\ntrain/a/0.png,cat", "labels_file_duplicate"),
        ("path,hat,tie\ntrain/a/0.png,yes,yes", "label_in_two_groups"),
        ("path,species\na/0.png,dog", "labels_file_unmatched"),
    ],
)
def test_an_invalid_labels_file_is_refused(content, key):
    with pytest.raises(ex.InputError) as raised:
        load_with_labels_file(content)
    assert raised.value.key == key
    assert "{" not in str(raised.value)
