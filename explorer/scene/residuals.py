"""Encodes an image as its residual from a prediction by images that the reader already has.

A small image is predicted by its track's previous frame. A large one gets a least-squares fit,
which finds that x_t, x̂₀ and ε̂ are linear combinations of each other. The fit has a fixed cost per
image, which only a large image repays. All arithmetic is in integers, so that
assets/player/residuals.js reconstructs the same pixels.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

WEIGHT_BITS = 12
MAX_WEIGHT = 64  # So that the sums fit 32 bits.
NEIGHBOUR_COUNT = 2  # The tracks on each side whose latest image is a predictor.
SAMPLE_COUNT = 600  # Pixels that the weights are fitted on.
MIN_FITTED_VALUES = 60_000  # C·H·W of the smallest image that gets a fit.

Source = tuple[str, int]  # A track, and 0 for its latest image or 1 for the one before.


@dataclass(frozen=True)
class Residual:
    """pixel = ((Σ weight·source + bias) >> WEIGHT_BITS) + step·value."""

    track: str
    sources: list[tuple[str, int, int]]  # Track, age and weight.
    bias: int
    step: int
    lags: list[int]  # For each lag in turn, values[i - lag] was subtracted from values[i].
    values: np.ndarray  # uint8, modulo 256.


class ResidualCoder:
    """Holds each track's last two images, as the reader reconstructs them."""

    def __init__(self) -> None:
        self._recent: dict[str, list[np.ndarray]] = {}

    def encode_image(self, track: str, image: np.ndarray, exact: bool) -> Residual:
        """Encode a uint8 `image`. Unless `exact`, each pixel is reconstructed to within ±1."""
        pixels, step = image.ravel(), 1 if exact else 3
        sources = self._select_sources(track, image.shape)
        if image.size < MIN_FITTED_VALUES and (track, 0) in sources:
            terms, bias = [(track, 0, 2**WEIGHT_BITS)], 0
            prediction = sources[track, 0].astype(np.int16)
        else:
            *weights, bias = _fit_weights(pixels, list(sources.values()))
            terms = [(*key, weight) for key, weight in zip(sources, weights, strict=True) if weight]
            sums = np.full(pixels.shape, bias, np.int32)
            for name, age, weight in terms:
                sums += np.multiply(sources[name, age], weight, dtype=np.int32)
            prediction = np.right_shift(sums, WEIGHT_BITS, out=sums).clip(0, 255).astype(np.int16)
        values = (pixels - prediction + step // 2) // step
        decoded = (prediction + step * values).clip(0, 255).astype(np.uint8).reshape(image.shape)
        self._recent[track] = [decoded, *self._recent.get(track, ())[:1]]
        lags, values = _apply_differencing(values, image.shape)
        return Residual(
            track, terms, bias, step, lags, values.astype(np.uint8).reshape(image.shape)
        )

    def _select_sources(self, track: str, shape: tuple[int, ...]) -> dict[Source, np.ndarray]:
        names = [name for name, (latest, *_) in self._recent.items() if latest.shape == shape]
        index = names.index(track) if track in names else len(names)
        return {
            (name, age): image.ravel()
            for name in names[max(0, index - NEIGHBOUR_COUNT) : index + NEIGHBOUR_COUNT + 1]
            for age, image in enumerate(self._recent[name])
            if image.shape == shape and (name == track or not age)
        }


@lru_cache
def _get_sample_indices(size: int) -> np.ndarray:
    """Return indices spread over an array. A uniform stride could hit only one image column."""
    return np.arange(SAMPLE_COUNT) * 1_000_003 % size


def _fit_weights(pixels: np.ndarray, sources: list[np.ndarray]) -> list[int]:
    """Return the least-squares weights of `sources` and the bias, in units of 2**-WEIGHT_BITS."""
    indices = _get_sample_indices(len(pixels))
    samples = np.array([image[indices] for image in (*sources, pixels)], float)
    design, target = np.vstack([samples[:-1], np.ones(SAMPLE_COUNT)]), samples[-1]
    # A clipped pixel does not follow the linear relation, so it gets a small weight.
    weighted = design * np.where((abs(samples - 127.5) < 127).all(0), 1, 0.02)
    solution = np.linalg.solve(weighted @ design.T + np.eye(len(design)) / 8, weighted @ target)
    weights = np.where(abs(solution[:-1]) < 0.01, 0, solution[:-1]).clip(-MAX_WEIGHT, MAX_WEIGHT)
    bias = np.sort(target - weights @ design[:-1])[SAMPLE_COUNT // 2] + 0.5
    return [round(value * 2**WEIGHT_BITS) for value in (*weights, bias)]


def _apply_differencing(values: np.ndarray, shape: tuple[int, ...]) -> tuple[list[int], np.ndarray]:
    """Subtract the previous channel, pixel and row, each if it lowers the estimated entropy."""
    lags, indices = [], _get_sample_indices(len(values))
    for lag in (shape[-1] * shape[-2], 1, shape[-1]):
        sample = values[indices]
        costs = np.log1p(np.abs([sample, sample - values[indices - lag]]), dtype=np.float32).sum(1)
        if lag < len(values) and costs[1] < 0.97 * costs[0]:
            values = np.concatenate([values[:lag], values[lag:] - values[:-lag]])
            lags.append(lag)
    return lags, values
