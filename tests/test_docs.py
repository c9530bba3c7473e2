import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import explorer as ex
from explorer.core.samplers.registry import SAMPLERS
from scripts.api_reference import OUTPUT_PATH, render_reference

DOCS = Path(__file__).parent.parent / "docs"


@pytest.mark.parametrize(
    ("page", "name", "shape"),
    [
        ("python.md", "again", (1, 3, 50, 75)),
        ("pictures.md", "again", (3, 28, 28)),
        ("notebooks.md", "points", (500, 2)),
        ("likelihood.md", "costs", (1, 3, 50, 75)),
        ("learning.md", "influence", (28, 28)),
        ("playground.md", "filled", (1, 3, 43, 64)),
    ],
)
def test_documented_code_runs(image_file, monkeypatch, page, name, shape):
    monkeypatch.chdir(image_file.parent)
    image_file.rename("me.heic")
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)
    exec("\n".join(blocks), names := {})
    assert names[name].shape == shape


def test_tutorial_runs_and_supports_its_claims(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text("utf-8"), re.S)
    exec("\n".join(blocks), names := {})
    assert names["prediction_psnr"] > names["sample_psnr"] > names["noisy_psnr"] + 5
    assert names["errors"]["dpm++2m"] < names["errors"]["ddim"]
    assert names["portraits"].calls == 20
    assert names["trained_precision"] > 2 * names["noise_precision"]
    assert {path.name for path in tmp_path.iterdir()} == {"cat.png", "faces.png", "moons.html"}


def test_api_reference_is_current():
    is_current = OUTPUT_PATH.read_text("utf-8") == render_reference()
    assert is_current, "Run `python -m scripts.api_reference`."


def test_api_reference_has_every_exported_name():
    headings = re.findall(r"^### `ex\.(\w+)`", render_reference(), re.MULTILINE)
    assert sorted(headings) == sorted(ex.__all__)


def test_architecture_examples_run(monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "architecture.md").read_text("utf-8"), re.S)
    exec("\n".join(blocks), names := {"__name__": __name__})
    assert names["images"].shape == (2, 3, 16, 16)

    monkeypatch.setitem(SAMPLERS, "example", names["row"])
    actual, expected = (
        ex.sample(names["model"], name, steps=4, grid="uniform").result
        for name in ("example", "ddim")
    )
    torch.testing.assert_close(actual, expected)

    view, image = names["VIEW"], torch.zeros(3, 8, 8, dtype=torch.uint8)
    resources = SimpleNamespace(image=lambda name: image)
    scene, *keyframes = view.build(view.parse_settings(view.get_preset("many")), resources)
    assert len(keyframes) == scene.layers[-1].last + 1 == 61
