"""The trained binomial chain: `ex.binomial.load()`."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from explorer.core import bits
from explorer.core.noise import create_rng, resolve_seed
from explorer.errors import InputError, describe_type, validate_integer
from explorer.models.loaders.checkpoint import read_directory, write_directory
from explorer.models.networks.mlp import build_mlp
from explorer.paths import CHECKPOINTS

FORMAT, VERSION = "ddpm-explorer-binomial", 1
WIDTHS = (96, 96, 96)
MAX_SAMPLES = 100_000
DRAWS_PER_STEP = 25  # For the bound. Its standard error is then about 1e-4 bits.


class BitPredictor(nn.Module):
    """(t, x_t) -> P(x₀ = 1 | x_t) for each bit. The data's pattern is not built in."""

    def __init__(self, widths: tuple[int, ...] = WIDTHS, seed: int = 0) -> None:
        super().__init__()
        self.widths = widths
        self.layers = build_mlp([bits.BITS + 2, *widths, bits.BITS], seed)

    def forward(self, t: bits.Time, x_t: Tensor) -> Tensor:
        evidence = bits.compute_evidence(t, x_t)
        fraction = (torch.as_tensor(t) / bits.T).expand(len(x_t), 1)
        features = torch.cat(
            [evidence.clamp(-5, 5) / 2, 2 * fraction - 1, fraction.log() / 3], dim=1
        )
        return (evidence + 4 * self.layers(features.float())).sigmoid()


@dataclass(frozen=True)
class BinomialChain:
    network: BitPredictor

    def predict_x0(self, t: bits.Time, x_t: Tensor) -> Tensor:
        with torch.no_grad():
            return self.network(t, x_t)

    def forward(self, n: int, seed: int | None = None) -> Iterator[Tensor]:
        """Yield `n` heartbeats x₀, and then x₁..x_T. Without `seed`, each call gives new ones."""
        seed = resolve_seed(seed)
        rng = create_rng(seed, "bits forward")
        x = bits.sample_heartbeats(validate_integer("n", n, 1, MAX_SAMPLES), rng)
        yield x
        for t in range(1, bits.T + 1):
            x = bits.sample_bernoulli(
                bits.compute_forward_step(t, x), create_rng(seed, "bits forward", t)
            )
            yield x

    def reverse(self, n: int, seed: int = 0) -> Iterator[Tensor]:
        """n rows of noise x_T, and then x_{T−1}..x₀."""
        prior = torch.full((validate_integer("n", n, 1, MAX_SAMPLES), bits.BITS), bits.PI)
        x = bits.sample_bernoulli(prior, create_rng(seed, "bits reverse"))
        yield x
        for t in range(bits.T, 0, -1):
            x = bits.sample_bernoulli(
                bits.compute_posterior(t, x, self.predict_x0(t, x)),
                create_rng(seed, "bits reverse", t),
            )
            yield x

    def sample(self, n: int = 1, seed: int = 0) -> Tensor:
        """(n, 20) of 0 and 1."""
        return deque(self.reverse(n, seed), maxlen=1)[0].long()

    def bound(self, seed: int = 0) -> float:
        """K in bits, a lower bound on E log p_θ(x₀): K* − Σ_t E KL(best step ‖ this model's).

        Only the small KL term is sampled, so K has a far lower variance than a direct estimate.
        """
        rng, total_kl = create_rng(seed, "bits bound"), 0.0
        t = torch.arange(1, bits.T + 1)[:, None]
        for _ in range(DRAWS_PER_STEP):
            x_t = bits.sample_bernoulli(
                bits.compute_marginal(t, bits.sample_heartbeats(bits.T, rng)), rng
            )
            optimal_step, model_step = (
                bits.compute_posterior(t, x_t, predict(t, x_t))
                for predict in (bits.predict_exact_x0, self.predict_x0)
            )
            total_kl += float(bits.compute_kl_bits(optimal_step, model_step).sum())
        return bits.compute_optimal_bound() - total_kl / DRAWS_PER_STEP


def save_chain(directory: Path, network: BitPredictor, training: dict[str, Any]) -> None:
    config = {"format": FORMAT, "version": VERSION, "widths": network.widths, "training": training}
    write_directory(directory, config, network)


def load(folder: str | os.PathLike[str] = CHECKPOINTS / "heartbeat") -> BinomialChain:
    """Load the bundled chain, or a directory from `ddpm-explorer train-heartbeat`."""
    if not isinstance(folder, str | os.PathLike):
        raise InputError("not_a_path", value=describe_type(folder))
    with read_directory(Path(folder), FORMAT, VERSION) as (config, weights):
        network = BitPredictor(tuple(config["widths"]))
        network.load_state_dict(weights)
        return BinomialChain(network)
