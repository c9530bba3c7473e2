"""The time and peak memory of each Python feature, at a base size and at ten times that size."""

import os
import sys
import time
from collections.abc import Callable
from functools import cache, partial

import torch

import explorer as ex
from benchmarks.timing import (
    measure_seconds,
    print_row,
    read_memory_megabytes,
    run_python,
    time_once,
)
from explorer.core.noise import NoiseStream
from explorer.models.image_model import ImageModel
from explorer.models.loaders.loading import BUNDLED_MODELS

get_model = cache(ex.load_model)


def create_image(size: int, factor: int = 1) -> torch.Tensor:
    """Return a random image with `factor` times the pixels of a `size` x `size` image."""
    size = round(size * factor**0.5)
    return NoiseStream(7, "benchmark", (1, 3, size, size)).sample_normal().clamp(-1, 1)


def create_mixture(component_count: int) -> ex.GaussianMixture:
    return ex.GaussianMixture(
        NoiseStream(7, "benchmark", (component_count, 2)).sample_normal(), 0.1
    )


def run_inpainting(factor: int) -> object:
    x = create_image(96, factor)
    return ex.inpaint(get_model("photo"), x, x[0, 0] < 0.9)


FEATURES: dict[str, Callable[[int], object]] = {
    "Noise a 256 px image (pixels)": lambda n: ex.add_noise(
        create_image(256, n), 9, ex.schedule(), seed=0
    ),
    "10 DDIM steps at 256 px (pixels)": lambda n: ex.sample(
        get_model("photo"), x=create_image(256, n), t=150, steps=10
    ),
    "20 DDPM steps at 128 px (steps)": lambda n: ex.sample(
        get_model("photo"), "ddpm", x=create_image(128), steps=20 * n
    ),
    "8 `fashion` samples, 50 calls (samples)": lambda n: ex.sample(get_model("fashion"), n=8 * n),
    "8 guided faces, 20 steps (samples)": lambda n: ex.sample(
        get_model("faces").given("glasses"), "dpm++2m", steps=20, n=8 * n
    ),
    "The bound at 128 px (pixels)": lambda n: ex.elbo(get_model("photo"), create_image(128, n)),
    "The bound at 128 px (calls)": lambda n: ex.elbo(get_model("photo"), create_image(128), 32 * n),
    "Inpainting at 96 px (pixels)": run_inpainting,
    "2,000 particles, 100 steps (particles)": lambda n: ex.sample(
        create_mixture(126), "sde", n=2000 * n, steps=100
    ),
    "The same on 126 Gaussians (components)": lambda n: ex.sample(
        create_mixture(126 * n), "sde", n=2000, steps=100
    ),
    "200 trajectories, T = 1000 (trajectories)": lambda n: ex.log_likelihood(
        create_mixture(126), torch.zeros(1, 2), 200 * n
    ),
    "100 updates of the 2-D MLP (updates)": lambda n: ex.train_points(
        create_mixture(126), "bound", updates=100 * n
    ),
    "100 updates of flow matching (updates)": lambda n: ex.train_points(
        create_mixture(126), "flow", updates=100 * n
    ),
    "10 updates on small faces (updates)": lambda n: ex.train_pictures(
        ex.small_faces(), updates=10 * n
    ),
    "Inspecting `photo` at 96 px (pixels)": lambda n: ex.look_inside(
        get_model("photo"), create_image(96, n), 150, 9, 9
    ),
    "100 heartbeats (samples)": lambda n: ex.binomial.load().sample(100 * n),
}


def measure_feature(name: str) -> None:
    """Print seconds and peak memory for both sizes. Each feature needs a new process."""
    FEATURES[name](1)
    for factor in (1, 10):
        seconds = time_once(partial(FEATURES[name], factor))
        print(seconds, read_memory_megabytes(os.getpid(), "VmHWM"))


def time_call(
    function: Callable[..., object], durations: list[float], *arguments: object
) -> object:
    start, result = time.perf_counter(), function(*arguments)
    durations.append(time.perf_counter() - start)
    return result


def benchmark_loop() -> None:
    load_times = ", ".join(
        f"{time_once(partial(get_model, name)):.2f} s" for name in BUNDLED_MODELS
    )
    print_row(f"Loading {', '.join(BUNDLED_MODELS)}, each with its verification", load_times)
    photo, x = get_model("photo"), create_image(256)
    call_seconds = measure_seconds(lambda: photo.denoise(x, 0.5), 21)
    print_row("`photo`, one call at 256 px", f"{1000 * call_seconds:.0f} ms")
    for sampler in ("ddim", "ddpm"):
        timed_model, call_durations = photo.under(photo.schedule), list[float]()
        timed_model.denoise = partial(time_call, photo.denoise, call_durations)
        run_seconds = time_once(partial(ex.sample, timed_model, sampler, x=x, t=150, steps=40))
        print_row(
            f"The loop's fraction of a `{sampler}` run on it",
            f"{1 - sum(call_durations) / run_seconds:.1%}",
        )
    fashion_seconds = measure_seconds(lambda: ex.sample(get_model("fashion"), "ddpm", n=8), 3)
    print_row("`fashion`, DDPM-1000 on 8 samples", f"{fashion_seconds:.1f} s")
    for name in BUNDLED_MODELS:
        if get_model(name).words:
            seconds = measure_seconds(partial(sample_guided_images, get_model(name)), 3)
            print_row(f"`{name}`, 8 guided samples in 20 steps, decoded", f"{seconds:.2f} s")


def sample_guided_images(model: ImageModel) -> torch.Tensor:
    first_label = next(iter(model.words.values()))[0]
    return model.decode(ex.sample(model.given(first_label), n=8, steps=20).result)


def main() -> None:
    print(run_python("-m", "benchmarks.scaling"), end="")
    print_row("Python (what grows tenfold)", "Base size", "Tenfold", "Peak memory, MB")
    for name in FEATURES:
        base_seconds, base_memory, large_seconds, large_memory = map(
            float, run_python("-m", "benchmarks.scaling", name).split()
        )
        print_row(
            name,
            f"{base_seconds:.2f} s",
            f"{large_seconds / base_seconds:.1f}x",
            f"{base_memory:.0f} → {large_memory:.0f}",
        )


if __name__ == "__main__":
    measure_feature(sys.argv[1]) if sys.argv[1:] else benchmark_loop()
