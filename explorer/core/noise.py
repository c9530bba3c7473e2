"""Random streams, keyed by seed, purpose and sample index."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from explorer.errors import validate_integer

MAX_SEED = 2**63 - 1
NUMBERS_PER_BLOCK = 1024


def create_rng(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    key = (zlib.crc32(purpose.encode()), index)
    entropy = np.random.SeedSequence(validate_integer("seed", seed, 0, MAX_SEED), spawn_key=key)
    return np.random.default_rng(entropy)


def resolve_seed(seed: int | None) -> int:
    """Return `seed`, or for None a new one from torch's global generator."""
    return int(torch.randint(MAX_SEED, (), device="cpu")) if seed is None else seed


class NoiseStream:
    """Samples of N(0, I) for a batch. Each row is independent of the batch size and the device."""

    def __init__(self, seed: int, purpose: str, shape: Sequence[int], first: int = 0) -> None:
        self._shape = tuple(shape)
        size = math.prod(shape[1:])
        # Tiny samples, such as 2-D points, share a generator for each fixed-size block.
        samples_per_block = max(1, NUMBERS_PER_BLOCK // size)
        self._block_size = samples_per_block * size
        self._skipped = first % samples_per_block * size
        blocks = range(
            first // samples_per_block, math.ceil((first + shape[0]) / samples_per_block)
        )
        self._generators = [create_rng(seed, purpose, block) for block in blocks]

    def sample_normal(self) -> Tensor:
        """Return the next batch, in float32 on the CPU."""
        blocks = np.empty((len(self._generators), self._block_size), np.float32)
        for generator, block in zip(self._generators, blocks, strict=True):
            generator.standard_normal(dtype=np.float32, out=block)
        values = blocks.ravel()[self._skipped :][: math.prod(self._shape)]
        return torch.from_numpy(values.reshape(self._shape))

    def sample_like(self, x: Tensor) -> Tensor:
        """Return the next batch in the dtype and on the device of `x`.

        A copy to CUDA starts from pinned memory, so that the host does not wait for the device.
        """
        noise = self.sample_normal().to(x.dtype)
        if x.is_cuda:
            return noise.pin_memory().to(x.device, non_blocking=True)
        return noise.to(x.device)
