"""Training the binomial chain, by maximising its bound K on samples of the data."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from explorer.core import bits
from explorer.core.noise import create_rng
from explorer.errors import InputError, validate_integer
from explorer.models import binomial
from explorer.models.loaders.checkpoint import CONFIG, WEIGHTS
from explorer.training.output_directory import RESUME_FILE, check_files_absent
from explorer.training.trainer import Budget, Progress, Trainer

STEPS, BATCH_SIZE, LEARNING_RATE = 4000, 1000, 3e-3


def train_chain(directory: Path, steps: int = STEPS, seed: int = 0) -> Iterator[Progress]:
    """Trains a new chain, and then saves it in `directory`."""
    if (directory / CONFIG).exists():
        raise InputError("folder_holds_model", folder=directory)
    check_files_absent(directory, (CONFIG, WEIGHTS, RESUME_FILE))

    def compute_negative_bound(network: nn.Module, step: int) -> Tensor:
        """T times one term, KL(q(x_{t−1} | x_t, x₀) ‖ p_θ), with t spread evenly over the batch."""
        rng = create_rng(seed, "train", step)
        quantiles = (np.arange(BATCH_SIZE) + rng.random(BATCH_SIZE)) / BATCH_SIZE
        t, x0 = (
            torch.from_numpy(quantiles * bits.T).long()[:, None] + 1,
            bits.sample_heartbeats(BATCH_SIZE, rng),
        )
        x_t = bits.sample_bernoulli(bits.compute_marginal(t, x0), rng)
        terms = bits.compute_kl_bits(
            bits.compute_posterior(t, x_t, x0), bits.compute_posterior(t, x_t, network(t, x_t))
        )
        return bits.T * terms.sum(1).mean()

    trainer = Trainer(binomial.BitPredictor(seed=seed), compute_negative_bound, LEARNING_RATE)
    yield from trainer.run_steps(Budget(steps=validate_integer("steps", steps, 1, 10**9)))
    assert isinstance(trainer.average, binomial.BitPredictor)
    binomial.save_chain(directory, trainer.average, {"steps": steps, "seed": seed})
