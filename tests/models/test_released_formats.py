"""A released checkpoint must keep giving its stored output. Never edit the stored files."""

import dataclasses
import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

import explorer as ex
from explorer.models.loaders.checkpoint import (
    DENOISERS,
    Checkpoint,
    read_checkpoint,
    save_checkpoint,
)
from explorer.models.networks.denoisers import Denoiser, PhotoDenoiser
from explorer.models.networks.unet import Architecture


@pytest.mark.parametrize("name", ["version-1/patches", "version-1/whole"])
def test_released_checkpoint_reproduces_its_stored_output(name):
    directory = Path(__file__).parent / name
    released = safetensors.torch.load_file(directory / "at-release.safetensors")
    current = ex.load_model(directory, "cpu", "float32").predict_x0(released["x_t"], 200)
    torch.testing.assert_close(current, released["x0_hat"], atol=1e-4, rtol=0)


def test_released_binomial_chain_reproduces_its_stored_prediction():
    chain = ex.binomial.load(Path(__file__).parent / "binomial-version-1")
    prediction = chain.predict_x0(700, torch.eye(20, dtype=torch.float64)[:1])
    assert prediction[0, :4].tolist() == pytest.approx(
        [0.85826, 0.17595, 0.22291, 0.11293], abs=1e-4
    )


@pytest.mark.parametrize(
    ("name", "kind"), [("patches", "unet-wiener-residual"), ("whole", "unet-v")]
)
def test_version_1_migrates_whole_and_gains_its_kind(name, kind, tmp_path):
    directory = Path(__file__).parent / "version-1" / name
    save_checkpoint(tmp_path, read_checkpoint(directory))
    old, new = (json.loads((place / "config.json").read_text()) for place in (directory, tmp_path))
    old["architecture"]["words"] = []
    assert new == old | {"version": 2, "denoiser": kind}
    old, new = (read_checkpoint(place).denoiser for place in (directory, tmp_path))
    assert type(new) is type(old)
    torch.testing.assert_close(new.state_dict(), old.state_dict(), atol=0, rtol=0)


def test_stored_kind_takes_precedence_over_size(tmp_path):
    sized = PhotoDenoiser(Architecture(3, (4, 4), (1, 1), size=8, dense_width=4))
    save_checkpoint(tmp_path, Checkpoint(sized, "linear", 1000, {}))
    assert isinstance(read_checkpoint(tmp_path).denoiser, PhotoDenoiser)


def test_new_kind_loads_its_architecture_class(tmp_path, monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Vocabulary:
        words: tuple[tuple[str, ...], ...]

    class Worded(Denoiser):
        kind, architecture_class = "worded", Vocabulary

        def __init__(self, architecture):
            super().__init__()
            self.architecture = architecture
            self.register_buffer("counts", torch.zeros(len(architecture.words), dtype=torch.long))

    saved = Worded(Vocabulary((("coat", "외투"), ("bag",))))
    saved.counts += 100_001  # float16 has no such number.
    save_checkpoint(tmp_path, Checkpoint(saved, "linear", 1000, {}))
    with pytest.raises(ex.InputError, match="kind worded, which this release does not have"):
        read_checkpoint(tmp_path)
    monkeypatch.setitem(DENOISERS, Worded.kind, Worded)
    loaded = read_checkpoint(tmp_path).denoiser
    assert (loaded.architecture, loaded.counts.tolist()) == (saved.architecture, [100_001] * 2)
