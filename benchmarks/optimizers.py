"""Compare SOAP and Muon on the patch U-Net at 64 px, by validation loss after equal CPU time."""

import argparse
import copy
import statistics
import time
from dataclasses import replace

import torch

from explorer.core.schedule import schedule
from explorer.training.data import load_dataset
from explorer.training.recipes import RECIPES, create_loss
from explorer.training.trainer import Budget, Trainer

NETWORK, IMAGE_SIZE, CROP_MARGIN = "patch-unet", 64, 4
WARMUP_STEPS, VALIDATION_BATCH_COUNT = 10, 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", help="photos, of which every tenth is held out")
    parser.add_argument("--seconds", type=float, default=100, help="CPU time of each run")
    parser.add_argument("--rates", type=float, nargs="+", default=[1.5e-3])
    args = parser.parse_args()
    dataset, recipe = (
        load_dataset(args.directory, IMAGE_SIZE, [], margin=CROP_MARGIN),
        RECIPES[NETWORK],
    )
    torch.manual_seed(0)
    initial = recipe.create_denoiser(dataset).to(memory_format=torch.channels_last)
    training_loss, validation_loss = (
        create_loss(
            NETWORK, initial, replace(dataset, images=images), schedule(), "edm",
            recipe.batch_size, seed=0, dtype=torch.float32, augment=True,
        )
        for images in ([x for i, x in enumerate(dataset.images) if i % 10], dataset.images[::10])
    )  # fmt: skip
    for rate in args.rates:
        for optimizer in ("soap", "muon"):
            optimization = replace(
                recipe.optimization, optimizer=optimizer, warmup_steps=WARMUP_STEPS
            )
            trainer = Trainer(copy.deepcopy(initial), training_loss, rate, optimization)
            start_time = time.process_time()
            for _ in trainer.run_steps(Budget(seconds=args.seconds)):
                trainer.seconds = time.process_time() - start_time
            network = trainer.average.eval()
            losses = [float(validation_loss(network, i)) for i in range(VALIDATION_BATCH_COUNT)]
            result = f"{trainer.step} steps, validation loss {statistics.mean(losses):.4f}"
            print(f"{optimizer} at learning rate {rate}: {result}", flush=True)


if __name__ == "__main__":
    main()
