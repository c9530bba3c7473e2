"""The time of each notebook feature on small and large inputs, against hand-written baselines."""

import os
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import diffusers
import nbformat
import torch
from nbclient import NotebookClient
from torch import Tensor, nn

import explorer as ex
from benchmarks.timing import ROOT, measure_medians, measure_seconds, print_row, time_once

STEPS = 20
SCHEDULE = ex.schedule()
ALPHA_BAR = SCHEDULE.alpha_bar.float()


class Mlp(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.time_embedding, self.input_layer = nn.Embedding(SCHEDULE.T, width), nn.Linear(2, width)
        self.output_layers = nn.Sequential(
            nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 2)
        )

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return self.output_layers(self.input_layer(x) + self.time_embedding(t))


def create_unet(channels: int) -> nn.Module:
    return diffusers.UNet2DModel(
        in_channels=channels,
        out_channels=channels,
        block_out_channels=(32, 64, 64),
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
        layers_per_block=1,
    )


@torch.no_grad()
def run_baseline_ddim(network: nn.Module, x: Tensor) -> Tensor:
    for t, u in pairwise(range(SCHEDULE.T, -1, -SCHEDULE.T // STEPS)):
        output = network(x, torch.full((len(x),), t - 1))
        eps = getattr(output, "sample", output)
        x0 = (x - (1 - ALPHA_BAR[t]).sqrt() * eps) / ALPHA_BAR[t].sqrt()
        x = ALPHA_BAR[u].sqrt() * x0 + (1 - ALPHA_BAR[u]).sqrt() * eps
    return x


def add_baseline_noise(x0: Tensor, t: Tensor, eps: Tensor) -> Tensor:
    alpha_bar = ALPHA_BAR[t].view(-1, 1, 1, 1)
    return alpha_bar.sqrt() * x0 + (1 - alpha_bar).sqrt() * eps


def apply_custom_ddim(step: object) -> Tensor:
    return step.u.a * step.now.x0_hat + step.u.sigma * step.now.eps_hat


def compare_timings(
    name: str, function: Callable[[], object], baseline: Callable[[], object]
) -> None:
    seconds, baseline_seconds = measure_medians(function, baseline, repeats=7)
    print_row(
        name,
        f"{1000 * seconds:.2f} ms",
        f"{1000 * baseline_seconds:.2f} ms",
        f"{seconds / baseline_seconds:.2f}x",
    )


def print_timing(name: str, function: Callable[[], object], note: str = "") -> None:
    print_row(name, f"{1000 * measure_seconds(function, 3):.1f} ms", note, "")


def compute_gradient(model: ex.Model, x: Tensor) -> Tensor:
    x = x.clone().requires_grad_()
    return torch.autograd.grad(model.predict_x0(x, 500).sum(), x)[0]


def benchmark_components() -> None:
    print_row("", "Explorer", "Baseline", "Ratio")
    cases = [(Mlp(), (16, 2)), (Mlp(), (2000, 2)), (Mlp(), (50_000, 2))]
    for network, batch_shape in [
        *cases,
        (create_unet(1), (1, 1, 28, 28)),
        (create_unet(3), (4, 3, 64, 64)),
    ]:
        model, x = ex.wrap(network.eval(), shape=batch_shape[1:]), torch.randn(batch_shape)
        run = partial(ex.sample, model, x=x, steps=STEPS, grid="uniform", clip=False)
        name, baseline = (
            f"{type(network).__name__} {batch_shape}",
            partial(run_baseline_ddim, network, x),
        )
        torch.testing.assert_close(run().result, baseline(), rtol=1e-3, atol=0.1)
        compare_timings(f"DDIM-{STEPS}, {name}", partial(run, "ddim"), baseline)
        if batch_shape in ((16, 2), (1, 1, 28, 28)):
            compare_timings(f"A custom rule, {name}", partial(run, apply_custom_ddim), baseline)
        print_timing(f"A prediction and its gradient, {name}", partial(compute_gradient, model, x))
        print_timing(f"A run's display, {batch_shape}", run()._repr_html_)
    for batch_shape in ((32, 3, 32, 32), (64, 3, 256, 256)):
        x0, eps, t = (
            torch.rand(batch_shape),
            torch.randn(batch_shape),
            torch.randint(1, 1001, batch_shape[:1]),
        )
        function = partial(ex.add_noise, x0, t, SCHEDULE, noise=eps)
        compare_timings(
            f"add_noise, {batch_shape}", function, partial(add_baseline_noise, x0, t, eps)
        )
    moons = ex.shape("moons")
    for point_count in (100, 100_000):
        points = moons.draw(point_count, seed=0)
        print_timing(f"score, {point_count} points", partial(moons.score, points, 100))
        print_timing(
            f"train_points, {point_count} points", partial(ex.train_points, points, updates=100)
        )
    wrapped_model = ex.wrap(create_unet(1), shape=(1, 28, 28))
    for name, show in {
        "reverse, wrapped 28 px": partial(ex.show, "reverse", model=wrapped_model, source="noise"),
        "reverse, photo": partial(ex.show, "reverse"),
        "forward": partial(ex.show, "forward"),
    }.items():
        print_timing(f"show: {name}", show, f"adds {len(show()._repr_html_()) / 1e6:.1f} MB")
    for name in ("the first", "a later one"):
        apps = []
        seconds = time_once(lambda: apps.append(ex.launch({"mine": wrapped_model}, share=False)))  # noqa: B023
        apps[0].close()
        print_row(f"launch, {name}", f"{seconds:.1f} s", "", "")


def benchmark_homework() -> None:
    notebook = nbformat.read(ROOT / "examples" / "build-your-own.ipynb", 4)
    run = partial(NotebookClient(notebook).execute, env=os.environ | {"PYTHONPATH": str(ROOT)})
    print_row("build-your-own.ipynb", f"{time_once(run):.0f} s")


def main() -> None:
    benchmark_components()
    benchmark_homework()
