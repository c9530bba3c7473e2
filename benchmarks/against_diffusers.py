"""cifar10 against diffusers on the default device: one call, a whole run, and equal quality."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import explorer as ex
from benchmarks.peer import SOLVERS, Peer
from benchmarks.timing import format_comparison, measure_medians, print_row
from explorer.core.samplers.metrics import compute_rmse_8bit, plan_converged_run
from explorer.models.image_model import ImageModel

SAMPLE_COUNT, SEED = 4, 2027  # No default was chosen on this seed.
NFE_CANDIDATES = range(8, 51, 2)
WARMUP_COUNT = 3  # Both sides capture their CUDA graphs within this many calls.

ImageSampler = Callable[[Tensor], Tensor]


def benchmark_calls(model: ImageModel, peer: Peer) -> None:
    """Time one network call at t = 500, for batch sizes 1 and 16."""
    for batch_size, repeats in [(1, 61), (16, 11)]:
        x = ex.prior_noise(model, batch_size, SEED).to(model.device)
        calls = partial(model.predict_x0, x, 500), partial(peer.call_network, x, 499)
        measure_medians(*calls, repeats=WARMUP_COUNT)
        result = format_comparison(*measure_medians(*calls, repeats=repeats))
        print_row(f"One call at batch size {batch_size}, against diffusers", result)


def benchmark_whole_run(model: ImageModel, peer: Peer, compiled: bool) -> None:
    """Time DDIM-50 on one sample. With `compiled`, the peer uses torch.compile and CUDA graphs."""
    x = ex.prior_noise(model, 1, SEED).to(model.device)
    runs = (
        partial(ex.sample, model, "ddim", x=x, steps=50, clip=False),
        partial(peer.create_sampler("DDIMScheduler", 50, compiled), x),
    )
    measure_medians(*runs, repeats=1)
    peer_name = '`torch.compile(mode="reduce-overhead")`' if compiled else "diffusers"
    result = format_comparison(*measure_medians(*runs, repeats=7))
    print_row(f"DDIM-50 on one sample, against {peer_name}", result)


def benchmark_equal_quality(model: ImageModel, peer: Peer, reference_model: ImageModel) -> None:
    """Time one sample. Each solver gets the lowest NFE that is as accurate as DDIM-50."""
    noise = ex.prior_noise(model, SAMPLE_COUNT, SEED).to(model.device)
    reference = plan_converged_run(reference_model, noise, 1000).run().result
    create_ddim, create_multistep = (partial(peer.create_sampler, name) for name in SOLVERS)
    max_error = compute_rmse_8bit(create_ddim(50)(noise), reference)

    def create_explorer_sampler(nfe: int) -> ImageSampler:
        return lambda x: ex.sample(model, "dpm++2m", x=x, calls=nfe).result

    def find_min_nfe(create_sampler: Callable[[int], ImageSampler]) -> int:
        for nfe in NFE_CANDIDATES:
            if compute_rmse_8bit(create_sampler(nfe)(noise), reference) <= max_error:
                break
        return nfe

    nfes = {
        create_explorer_sampler: find_min_nfe(create_explorer_sampler),
        create_ddim: 50,
        create_multistep: find_min_nfe(create_multistep),
    }
    runs = [partial(create_sampler(nfe), noise[:1]) for create_sampler, nfe in nfes.items()]
    seconds, *peer_times = measure_medians(*runs, repeats=3)
    nfe, *peer_nfes = nfes.values()
    for name, peer_seconds, peer_nfe in zip(SOLVERS, peer_times, peer_nfes, strict=True):
        print_row(
            f"One sample with an RMSE of {max_error:.1f}/255, against `{name}`",
            f"NFE {nfe} against {peer_nfe}; {format_comparison(seconds, peer_seconds)}",
        )


def main(name: str = "cifar10", is_trained: bool = True) -> None:
    model = ex.load_model(name)
    peer = Peer(name, model.device)
    print_row("Backend of `cifar10`", str(model.network.backend))
    benchmark_calls(model, peer)
    if is_trained:
        benchmark_equal_quality(model, peer, ex.load_model(name, precision="float32"))
    if model.device != torch.device("cpu"):
        benchmark_whole_run(model, peer, compiled=False)
    if model.network.backend.triton:  # torch.compile needs Triton too.
        benchmark_whole_run(model, peer, compiled=True)
