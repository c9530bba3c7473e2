import os

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

import explorer as ex
from explorer.paths import ASSETS

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
if "PYTEST_XDIST_WORKER" in os.environ:  # Avoid oversubscribing the cores.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    # Each worker searches its own range of 100 ports, so that two cannot race for one port.
    worker = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
    os.environ["GRADIO_SERVER_PORT"] = str(17000 + 100 * worker)


@pytest.fixture(scope="session")
def photo():
    return ex.load_model("photo", "cpu", "float32")


@pytest.fixture(scope="session")
def fashion():
    return ex.load_model("fashion", "cpu", "float32")


@pytest.fixture(scope="session")
def faces():
    return ex.load_model("faces", "cpu", "float32")


@pytest.fixture(scope="session")
def coffee():
    return ex.load_image(ASSETS / "examples" / "coffee.png", 96)[None]


@pytest.fixture
def image_file(tmp_path):
    """Return the path of a 75x50 PNG with colour gradients."""
    row, column = np.mgrid[:50, :75]
    pixels = np.stack([5 * row, 3 * column, 250 - 2 * row - column], axis=-1).astype(np.uint8)
    path = tmp_path / "내 사진 <1>.png"
    Image.fromarray(pixels).save(path)
    return path


@pytest.fixture(scope="session")
def server():
    """Run the app on a free loopback port. Yield its URL and its services."""
    from explorer.server.app import run_server
    from explorer.server.services import Services

    services = Services("cpu")
    with run_server(services) as address:
        yield address, services
