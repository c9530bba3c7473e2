"""PSNR of inpainting on a directory of photos, against mean-colour and biharmonic baselines."""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy import sparse
from scipy.sparse.linalg import spsolve
from torch import Tensor

import explorer as ex
from benchmarks.timing import print_row

METHODS = {"resample": {}, "replace": {"steps": 52}, "paper": {"steps": 52}}  # NFE is 52 for each.


def create_scratch_mask(shape: torch.Size, seed: int) -> Tensor:
    return ex.mask_of_strokes(np.random.default_rng(seed).random((4, 3, 2)).tolist(), shape, 0.012)


def create_text_mask(shape: torch.Size, _: int) -> Tensor:
    mask = Image.new("1", (shape[1], shape[0]), 1)
    lines = "\n".join(["The quick brown fox jumps over the lazy dog"] * 7)
    ImageDraw.Draw(mask).text((2, 4), lines, 0, ImageFont.load_default(18), spacing=18)
    return torch.from_numpy(np.array(mask.convert("L")) > 0)


def inpaint_biharmonic(x: Tensor, known: Tensor) -> Tensor:
    """Return the masked values that minimise the squared Laplacian, of shape (1, C, masked)."""
    differences = [sparse.eye(n - 1, n, 1) - sparse.eye(n - 1, n) for n in reversed(known.shape)]
    laplacian = sparse.kronsum(*(difference.T @ difference for difference in differences))
    is_known, values = known.flatten().numpy(), x[0].flatten(1).T.double().numpy()
    rows = (laplacian @ laplacian).tocsr()[~is_known].tocsc()
    return torch.from_numpy(
        spsolve(rows[:, ~is_known], -rows[:, is_known] @ values[is_known]).T[None]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--every", type=int, default=6, help="use every n-th photo")
    args = parser.parse_args()
    model, paths = ex.load_model("photo"), sorted(args.directory.iterdir())[:: args.every]
    print_row(
        f"dB over the mean colour, inside the mask, {len(paths)} photos", *METHODS, "biharmonic"
    )
    for create_mask in (create_scratch_mask, create_text_mask):
        gains = defaultdict(list)
        for seed, path in enumerate(paths):
            x = ex.load_image(path)[None]
            known = create_mask(x.shape[2:], seed)
            fills = {
                method: ex.inpaint(model, x, known, method=method, **settings)[..., ~known]
                for method, settings in METHODS.items()
            }
            baseline_psnr = ex.psnr(x[..., known].mean(2, keepdim=True), x[..., ~known])
            for name, fill in (fills | {"biharmonic": inpaint_biharmonic(x, known)}).items():
                gains[name].append(float(ex.psnr(fill, x[..., ~known]) - baseline_psnr))
        print_row(create_mask.__name__, *(f"{fmean(values):.1f}" for values in gains.values()))


if __name__ == "__main__":
    main()
