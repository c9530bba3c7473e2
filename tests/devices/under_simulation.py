"""Tests that need the simulated device itself. test_simulation.py runs them."""

import asyncio

import pytest
import torch
from torch.nn import functional as F

import explorer as ex
from explorer.core.samplers.registry import SAMPLERS
from explorer.models.inference import devices
from explorer.server import registry
from explorer.server.jobs import Job
from explorer.server.services import Services
from tests.devices import simulated
from tests.devices.sampling_runs import RUNS, start_run
from tests.models.loaders.test_pipeline import save_tiny_pipeline


def test_operations_that_fail_on_a_real_gpu_raise(gpu):
    x = torch.ones(2, 2, 3, 3, device=gpu)
    with pytest.raises(RuntimeError, match="two devices"):
        x + torch.ones(3)
    for to_float64 in (x.double, lambda: x.to("cpu", torch.float64)):
        with pytest.raises(TypeError, match="float64"):
            to_float64()
    with pytest.raises(RuntimeError, match="TF32"):
        F.conv2d(x, x)
    with devices.disable_tf32(), pytest.raises(RuntimeError, match="strides"):
        F.conv2d(x, x.contiguous(memory_format=torch.channels_last))


def test_the_server_uses_the_device_only_on_its_worker_thread(gpu, tmp_path, monkeypatch):
    save_tiny_pipeline(tmp_path / "custom")
    read_model = registry.read_model
    monkeypatch.setattr(  # The directory replaces the download.
        registry,
        "read_model",
        lambda name, **options: read_model(
            tmp_path / "custom" if name == "cifar10" else name, **options
        ),
    )
    simulated.threads.clear()
    services = Services(extra_models=[str(tmp_path / "custom")])

    def use_model(name):
        model = services.models.get_model(name)
        yield ex.sample(model, steps=1).calls, model.device

    async def request_model(name):
        return (await services.jobs.run_job(Job(lambda: use_model(name))))[-1]

    try:
        for name in ("fashion", "custom", "cifar10"):
            assert asyncio.run(request_model(name)) == (1, gpu)
    finally:
        services.close()
    assert simulated.threads == {"jobs"}
    assert services.device_label.startswith("SIMULATED · ")


@pytest.mark.parametrize("corrupt", [torch.zeros_like, lambda _: 1 / 0])
def test_an_incorrect_device_falls_back_to_the_cpu_and_updates_the_label(
    monkeypatch, caplog, corrupt
):
    pixel_shuffle = F.pixel_shuffle
    monkeypatch.setattr(
        F, "pixel_shuffle", lambda x, n: pixel_shuffle(x if x.is_cpu else corrupt(x), n)
    )
    services = Services()
    services.close()
    assert services.device_label == devices.describe_device(devices.CPU)
    models = ex.load_model("fashion"), ex.load_model("fashion", "cpu")
    assert torch.equal(*(ex.sample(model, steps=2).result for model in models))
    [message] = caplog.messages
    assert "not run correctly on SIMULATED" in message
    devices._logged_warnings.clear()  # This fallback is expected.


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (lambda x: (x + 1).sum() * x.new_full((1,), 2), {}),
        (lambda x: x.sum().item(), {"synchronization": 1}),
        (lambda x: bool(x.any()), {"synchronization": 1}),
        (lambda x: x[x > 0], {"synchronization": 1}),
        (lambda x: x.cpu(), {"download": 1, "synchronization": 1}),
        (lambda x: x.tolist(), {"download": 1, "synchronization": 1}),
        (lambda x: x.new_tensor([1.0]), {"upload": 1, "synchronization": 1}),
        (lambda x: torch.ones(3).to(x.device), {"upload": 1, "synchronization": 1}),
        (lambda x: torch.ones(3).to(x.device, non_blocking=True), {"upload": 1}),
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_transfers_and_synchronizations_are_counted(gpu, operation, expected, mode):
    x = torch.ones(3, device=gpu)
    with mode(), simulated.count_events() as counts:
        operation(x)
    assert counts == expected


@pytest.mark.parametrize(("model_name", "sampler"), RUNS)
def test_a_run_never_synchronizes_between_keyframes(gpu, monkeypatch, model_name, sampler):
    """Only fresh noise is uploaded, and on CUDA it comes from pinned memory without blocking."""
    monkeypatch.setattr(simulated.SimulatedTensor, "is_cuda", True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: x)
    steps = start_run(model_name, sampler, gpu)
    with simulated.count_events() as counts:
        *_, last_step = steps
    assert counts.pop("upload", 0) <= (4 if SAMPLERS[sampler].adds_noise else 0)
    assert not counts
    assert last_step.x_u.device.type == gpu.type
