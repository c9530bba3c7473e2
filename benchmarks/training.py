"""The trainer beside a plain eager float32 loop on the same network: its speed, and its loss."""

import copy
import statistics
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path

import torch
from PIL import Image
from torch import nn

import explorer as ex
from benchmarks.timing import print_row, run_python, time_once
from explorer.training.objective import DenoisingLoss
from explorer.training.session import TrainingConfig, TrainingSession
from explorer.training.trainer import Budget

SECONDS, SCORED_BATCHES = 30, 20
RATE, ADAM_RATES = 3e-3, (1e-3, 3e-3)


def run_baseline_loop(network: nn.Module, compute_loss: DenoisingLoss, rate: float) -> int:
    """Adam with its rate falling to zero. Returns the number of steps."""
    network.to(memory_format=torch.contiguous_format)
    adam, start, step = torch.optim.Adam(network.parameters()), time.perf_counter(), 0
    while (left := 1 - (time.perf_counter() - start) / SECONDS) > 0:
        adam.param_groups[0]["lr"] = rate * left
        adam.zero_grad()
        compute_loss(network, step).backward()
        adam.step()
        step += 1
    return step


def compare_trainers(directory: Path, size: int | None, description: str) -> None:
    config = TrainingConfig(str(directory / "photos"), size, None, 0)
    trainer = TrainingSession(directory / description, config, None, RATE, None, None).trainer
    compute_loss = replace(trainer.compute_loss, dtype=torch.float32)
    baselines = [copy.deepcopy(trainer.module) for _ in ADAM_RATES]

    @torch.no_grad()
    def compute_validation_loss(network: nn.Module) -> float:
        validation_loss = replace(compute_loss, seed=1)
        return statistics.mean(
            float(validation_loss(network, step)) for step in range(SCORED_BATCHES)
        )

    *_, last = trainer.run_steps(Budget(seconds=SECONDS))
    steps = max(map(run_baseline_loop, baselines, repeat(compute_loss), ADAM_RATES))
    trainer_rate, baseline_rate = (
        count * compute_loss.batch_size / SECONDS for count in (last.step, steps)
    )
    print_row(
        f"Training on {description}",
        f"{trainer_rate:.0f} images/s, against {baseline_rate:.0f} with plain Adam",
        f"loss after {SECONDS} s: {compute_validation_loss(trainer.average):.4f}, "
        f"against {min(map(compute_validation_loss, baselines)):.4f}",
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "photos").mkdir()
        for example in ("cat", "coffee", "rocket"):
            Image.open(ex.example_file(example)).save(directory / "photos" / f"{example}.jpg")
        compare_trainers(directory, None, "photo patches")
        compare_trainers(directory, 28, "whole 28 px images")
        train = ("app.py", "train", str(directory / "photos"), "--out")
        short_seconds, long_seconds = (
            time_once(partial(run_python, *train, str(directory / str(n)), "--steps", str(n)))
            for n in (20, 200)
        )
        print_row(
            "`train` on the command line, 20 and 200 steps",
            f"{short_seconds:.1f} s and {long_seconds:.1f} s",
        )
