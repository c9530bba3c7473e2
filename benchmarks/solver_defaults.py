"""Rank each sampler's grids and clipping by error, to choose its defaults."""

import argparse
import itertools
import statistics

import explorer as ex
from explorer.core.samplers.grids import GRIDS
from explorer.core.samplers.metrics import (
    compute_rmse_8bit,
    compute_wasserstein,
    plan_converged_run,
)
from explorer.core.samplers.registry import SAMPLERS
from explorer.core.samplers.sampling import prior_noise
from explorer.paths import ASSETS
from explorer.views.toy import create_toy_mixture

NFE_BUDGETS = (10, 20, 40)
POINT_COUNT = 50_000
SEED = 7  # Not the seed of any figure that the docs report.


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    fashion, photo = ex.load_model("fashion"), ex.load_model("photo")
    image = ex.load_image(ASSETS / "examples" / "coffee.png", 64)[None]
    tasks = [
        (fashion, prior_noise(fashion, 16, SEED), 1000),
        (photo, ex.add_noise(image, 400, photo.schedule, SEED), 400),
    ]
    references = [plan_converged_run(*task).run().result for task in tasks]

    def compute_mean_rmse(name: str, grid: str, clip: bool) -> float:
        return statistics.geometric_mean(
            compute_rmse_8bit(
                ex.sample(model, name, x=x, t=t, calls=calls, grid=grid, clip=clip).result,
                reference,
            )
            for (model, x, t), reference in zip(tasks, references, strict=True)
            for calls in NFE_BUDGETS
        )

    print("Geometric mean of the 8-bit RMSE, clipped / unclipped")
    print("| sampler |", " | ".join(GRIDS), "|")
    for name in (
        name for name, sampler in SAMPLERS.items() if not sampler.adds_noise and name != "dpm1"
    ):
        cells = {
            choice: compute_mean_rmse(name, *choice)
            for choice in itertools.product(GRIDS, (True, False))
        }
        row = " | ".join(f"{cells[grid, True]:.1f} / {cells[grid, False]:.1f}" for grid in GRIDS)
        print(f"| `{name}` | {row} |", flush=True)

    print("Geometric mean of the Wasserstein-1 distance, on the exact mixture")
    mixture = create_toy_mixture(ex.schedule())
    data = mixture.draw(POINT_COUNT, SEED)
    for name in (name for name, sampler in SAMPLERS.items() if sampler.adds_noise):
        distances = [
            statistics.geometric_mean(
                compute_wasserstein(
                    ex.sample(
                        mixture, name, calls=calls, grid=grid, n=POINT_COUNT, seed=SEED
                    ).result,
                    data,
                )
                for calls in NFE_BUDGETS
            )
            for grid in GRIDS
        ]
        print(f"| `{name}` |", " | ".join(f"{distance:.3f}" for distance in distances), "|")


if __name__ == "__main__":
    main()
