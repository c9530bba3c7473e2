"""Every view on a GPU, against the CPU."""

import dataclasses
import numbers
import time
from collections import deque
from itertools import count

import numpy as np
import pytest
import torch

import explorer as ex
from explorer.images import quantize_pixels
from explorer.models.image_model import ImageModel
from explorer.models.inference import devices
from explorer.server.registry import ModelRegistry
from explorer.views.catalogue import VIEWS
from explorer.views.view import Resources

IMAGE = quantize_pixels(ex.load_image(ex.example_file("astronaut"), 16))
# Each view receives the subset of these settings that it declares.
SMALL_SETTINGS = {"source": "picture", "samplers": ["ddim"], "repeats": 1, "updates": 20}
SMALL_SETTINGS |= {"steps": 10, "calls": 4, "left_steps": 3, "right_steps": 2}


@pytest.fixture(scope="module")
def registries(gpu):
    return ModelRegistry(gpu, []), ModelRegistry(devices.CPU, [])


def iterate_arrays(value):
    """Yield the numeric arrays in a view's messages."""
    if isinstance(value, torch.Tensor):
        yield value.detach().cpu().numpy()
    elif isinstance(value, np.ndarray | numbers.Real):
        yield np.asarray(value)
    elif dataclasses.is_dataclass(value):
        yield from iterate_arrays(vars(value))
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from iterate_arrays(part)


def synchronize_denoiser_calls(monkeypatch, max_error):
    """Compare each `denoise` call of a CPU run with the same call of the preceding device run.

    Each output value must be within `max_error`. The inputs must be identical, except that a real
    GPU rounds the sampler's arithmetic differently. The CPU run continues from the device's output,
    so that rounding errors are not fed back. Returns the queue of calls that are not yet compared.
    """
    max_input_error = 0 if devices.select_device().type == "simulated" else 1e-4
    denoise, device_calls = ImageModel.denoise, deque()

    def record_or_compare(model, y, level):
        output = denoise(model, y, level)
        if model.device != devices.CPU:
            device_calls.append((y.to("cpu", copy=True), level, output.to("cpu", copy=True)))
            return output
        device_y, device_level, device_output = device_calls.popleft()
        assert device_level == level
        torch.testing.assert_close(device_y, y, rtol=0, atol=max_input_error * (1 + level))
        torch.testing.assert_close(device_output, output, rtol=0, atol=max_error)
        return device_output

    monkeypatch.setattr(ImageModel, "denoise", record_or_compare)
    return device_calls


@pytest.mark.parametrize("name", VIEWS)
def test_each_view_matches_the_cpu(registries, tolerance, monkeypatch, name):
    view, requested_models = VIEWS[name], []
    settings = view.parse_settings(
        {k: v for k, v in SMALL_SETTINGS.items() if hasattr(view.parse_settings({}), k)}
    )

    def run_view(registry):
        def get_model(name):
            requested_models.append(name)
            return registry.get_model(name)

        monkeypatch.setattr(time, "perf_counter", count().__next__)  # Some views plot the time.
        return list(
            iterate_arrays(list(view.stream_scene(settings, Resources(lambda _: IMAGE, get_model))))
        )

    # Sampling at a large w is ill-conditioned. Even in float64, a relative change of 6e-8 in x_T
    # (one float32 rounding) moves a pixel of this view by 1/255 at w = 10.
    unmatched_calls = (
        synchronize_denoiser_calls(monkeypatch, tolerance / 10) if name == "guidance" else ()
    )
    device_arrays = run_view(registries[0])
    assert device_arrays
    if requested_models:  # A view without a model never uses the device.
        for actual, expected in zip(device_arrays, run_view(registries[1]), strict=True):
            atol = 1 if expected.dtype == np.uint8 else tolerance
            np.testing.assert_allclose(actual.astype(float), expected, tolerance, atol)
    assert not unmatched_calls
