"""The ELBO of cifar10 on CIFAR-10 test images, and the 32-call estimate against the full sum."""

import argparse
from pathlib import Path

import numpy as np
import torch

import explorer as ex
from explorer.images import normalize_pixels

PAPER_TIMESTEPS = (1, 101, 301, 501, 901)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a .npy file of uint8, (N, 32, 32, 3)")
    parser.add_argument("--full", type=int, default=3, help="image count for the full sum")
    args = parser.parse_args()
    model = ex.load_model("cifar10")
    images = normalize_pixels(torch.from_numpy(np.load(args.images)).permute(0, 3, 1, 2))

    bound = ex.elbo(model, images)
    for part in ("total", "prior", "steps", "decoder"):
        values = getattr(bound, part)
        print(f"| {part} | {values.mean():.4g} ± {values.std() / len(values) ** 0.5:.2g} |")
    for t in PAPER_TIMESTEPS:
        mse = ex.bound_term(model, images, t).squared_error.flatten(1).mean(1)
        rate, error = bound.rate[:, t - 1].mean(), 127.5 * mse.sqrt().mean()
        print(f"| t = {t} | {rate:.3f} bits/dim | RMSE {error:.2f} |", flush=True)

    if args.full:
        full = ex.elbo(model, images[: args.full], calls=model.schedule.T).total
        differences = bound.total[: args.full] - full
        print("32 calls minus the full sum:", *(f"{difference:+.4f}" for difference in differences))
        print(f"Their mean: {differences.mean():+.4f} bits/dim")


if __name__ == "__main__":
    main()
