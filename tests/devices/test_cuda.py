"""CUDA graphs and the Triton kernels on a real CUDA device. `make gpu` runs this file."""

import copy
import threading

import pytest
import torch
from torch import nn

import explorer as ex
from explorer.models.inference import cuda_graphs, devices
from explorer.models.inference.acceleration import accelerate_network
from tests.devices import kernel_checks
from tests.devices.sampling_runs import RUNS, start_run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires CUDA")


def predict_on_both_devices(models, batch_size, seed):
    x = ex.prior_noise(models[1], batch_size, seed).cpu()
    t = 100 + 100 * (seed % 9)
    return models[0].predict_x0(x.to(models[0].device), t).cpu(), models[1].predict_x0(x, t)


@pytest.fixture
def models(gpu):
    return ex.load_model("fashion", gpu), ex.load_model("fashion", "cpu")


@pytest.mark.parametrize("check", kernel_checks.CHECKS)
def test_triton_kernels_match_torch(gpu, check):
    pytest.importorskip("triton")
    check(gpu)


def test_interleaved_graphs_match_the_cpu_and_survive_eviction(models, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "MAX_GRAPH_COUNT", 2)
    for seed, batch_size in enumerate([1, 1, 2, 2, 1, 2, 3, 3, 3, 2, 1, 1, 1, 3]):
        torch.testing.assert_close(
            *predict_on_both_devices(models, batch_size, seed), rtol=0, atol=1e-3
        )
    assert len(models[0].network.graphs.calls) == 2


def test_a_seed_gives_identical_samples_before_and_after_capture(models):
    first, second = (ex.sample(models[0], "ddpm", steps=6, n=2, seed=1).result for _ in range(2))
    assert models[0].network.graphs.calls
    assert torch.equal(first, second)
    copied = ex.sample(copy.deepcopy(models[0]), "ddpm", steps=6, n=2, seed=1).result
    assert torch.equal(first, copied)


def test_a_graph_survives_the_cleanup_that_torch_compile_performs(gpu):
    torch.manual_seed(0)
    layer, x = nn.Linear(8192, 64), torch.randn(16, 8192)  # cuBLAS splits this sum in a workspace.
    network, expected = accelerate_network(layer, [x], gpu), layer(x)
    for _ in range(4):
        torch.testing.assert_close(network(x), expected, rtol=0, atol=1e-4)
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
    assert network.graphs.calls


def test_threads_on_their_own_streams_share_one_graph(models):
    errors = []

    def predict_repeatedly(first_seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            for seed in range(first_seed, first_seed + 10):
                actual, expected = predict_on_both_devices(models, 2, seed)
                errors.append(float((actual - expected).abs().max()))

    threads = [threading.Thread(target=predict_repeatedly, args=(seed,)) for seed in (0, 10)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 20
    assert max(errors) < 1e-3


@pytest.mark.parametrize(("model_name", "sampler"), RUNS)
def test_a_run_never_synchronizes_between_keyframes(gpu, model_name, sampler):
    steps = start_run(model_name, sampler, gpu)
    torch.cuda.set_sync_debug_mode("error")
    try:
        *_, last_step = steps
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert last_step.x_u.is_cuda


def test_a_diffusers_model_uses_triton_and_keeps_its_gradient(gpu, tmp_path):
    pytest.importorskip("triton")
    diffusers = pytest.importorskip("diffusers")
    unet = kernel_checks.create_unet()
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(tmp_path)
    models = ex.load_model(tmp_path, gpu), ex.load_model(tmp_path, "cpu")
    assert models[0].network.backend.triton
    x = ex.prior_noise(models[1], 2, seed=0).requires_grad_()
    gradients = [torch.autograd.grad(m.predict_x0(x, 100, False).sum(), x)[0] for m in models]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_a_network_that_cannot_be_captured_runs_without_a_graph(gpu, caplog):
    class SynchronizingNetwork(nn.Module):
        def forward(self, x):
            return x * x.max().item()

    network = accelerate_network(SynchronizingNetwork(), [torch.ones(3)], gpu)
    for value in range(1, 5):
        assert network(torch.full((3,), float(value), device=gpu)).tolist() == [value**2] * 3
    assert (len(network.graphs.calls), len(caplog.messages)) == (0, 1)
    devices._logged_warnings.clear()  # This fallback is expected.
    assert torch.randn(3, device=gpu).isfinite().all()  # The generator has left capture mode.
    torch.cuda.empty_cache()  # So has the allocator.
    other_network = accelerate_network(nn.ReLU(), [torch.ones(3)], gpu)
    for value in range(3):
        assert other_network(torch.full((3,), float(value), device=gpu)).tolist() == [value] * 3
    assert len(other_network.graphs.calls) == 1
