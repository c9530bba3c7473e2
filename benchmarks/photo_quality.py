"""How well a model denoises a directory of photos, such as CBSD68."""

import argparse
from pathlib import Path
from statistics import fmean

import torch
from torch.nn.functional import avg_pool2d

import explorer as ex
from explorer.core.samplers.metrics import compute_rmse_8bit

SIGMAS = (15, 25, 50)  # On the scale 0..255; the noise is not clipped.
DEEP_TIMES = (300, 600)
BLOCK = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", default="photo")
    args = parser.parse_args()
    model = ex.load_model(args.model)
    paths = sorted(args.directory.iterdir())

    for sigma in SIGMAS:
        t, scores = model.schedule.time_of(sigma / 127.5), []
        for seed, path in enumerate(paths):
            x0 = ex.load_image(path, None)[None]
            x0_hat = model.predict_x0(ex.add_noise(x0, t, model.schedule, seed), t)
            scores.append(float(ex.psnr(x0_hat, x0)))
        print(f"σ {sigma} (t = {t:.0f}), one call: {fmean(scores):.2f} dB", flush=True)

    print(f"At 256 px, every fourth photo. Colour error: RMS over means of {BLOCK} px blocks.")
    for t in DEEP_TIMES:
        rows = []
        for seed, path in enumerate(paths[::4]):
            x0 = ex.load_image(path)[None]
            x_t = ex.add_noise(x0, t, model.schedule, seed)
            sample = ex.sample(model, "ddpm", steps=20, x=x_t, t=t, seed=seed).result
            estimates = (x_t / model.schedule.at(t).a, model.predict_x0(x_t, t), sample)
            colours = [
                compute_rmse_8bit(avg_pool2d(x, BLOCK), avg_pool2d(x0, BLOCK)) for x in estimates
            ]
            shift = 127.5 * (sample - x0).mean((0, 2, 3))
            rows.append([float(ex.psnr(estimates[1], x0)), *colours, *shift.tolist()])
        db, noisy, mean, sampled, *shifts = torch.tensor(rows).mean(0).tolist()
        print(
            f"t = {t}: one call {db:.1f} dB; colour error {noisy:.1f} in x_t/a, {mean:.1f} after "
            f"it, {sampled:.1f} after DDPM-20; mean RGB shift {[round(s, 1) for s in shifts]}"
        )


if __name__ == "__main__":
    main()
