"""No endpoint returns an image that a pipeline's safety checker flags."""

import pytest
import torch
from gradio_client import Client, handle_file
from PIL import Image

from explorer.server.registry import ModelRegistry
from tests.models.loaders.test_stable_diffusion import save_tiny_stable_diffusion


@pytest.mark.parametrize(("threshold", "is_flagged"), [(-2.0, True), (2.0, False)])
def test_a_flagged_result_is_black(
    server, image_file, tmp_path, monkeypatch, threshold, is_flagged
):
    save_tiny_stable_diffusion(tmp_path / "pipeline", threshold=threshold)
    models = ModelRegistry(torch.device("cpu"), {"tiny": tmp_path / "pipeline"})
    monkeypatch.setattr(server[1], "models", models)
    client = Client(server[0], verbose=False, download_files=tmp_path, analytics_enabled=False)
    image = handle_file(image_file)
    for endpoint, arguments in {
        "/sample": {"n": 1},
        "/denoise": {"image": image},
        "/edit": {"image": image, "source_words": "a cat"},
        "/inpaint": {"image": image, "mask": image},
    }.items():
        prompts = {"words": "a fox, red", "negative": "blurry"}
        path = client.predict(model="tiny", steps=2, api_name=endpoint, **prompts, **arguments)
        with Image.open(path) as result:
            assert (result.getbbox() is None) == is_flagged, endpoint
    client.close()
