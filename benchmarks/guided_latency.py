"""Time eight guided samples from each conditional model, with its default sampler and decoding."""

import argparse
import statistics
import time

import explorer as ex

SAMPLE_COUNT, STEPS, REPEAT_COUNT = 8, 20, 3


def measure_seconds(model: ex.Model, steps: int) -> float:
    start_time = time.perf_counter()
    model.decode(ex.sample(model, steps=steps, n=SAMPLE_COUNT).result).cpu()
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["faces", "faces-latent", "animals"])
    for name in parser.parse_args().models:
        model = ex.load_model(name)
        guided = model.given(next(iter(model.words.values()))[0])
        measure_seconds(guided, 2)  # Warm-up.
        seconds = statistics.median(measure_seconds(guided, STEPS) for _ in range(REPEAT_COUNT))
        print(f"{name} on {model.device}: {seconds:.2f} s for {STEPS} steps", flush=True)


if __name__ == "__main__":
    main()
