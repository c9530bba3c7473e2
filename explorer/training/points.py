"""Training on 2-D points: by L_simple, or by the 2015 paper's bound K, optionally with its β."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from explorer.core.likelihood.chain import Chain
from explorer.core.noise import create_rng
from explorer.core.posterior import LEARNED
from explorer.core.schedule import Schedule, validate_schedule
from explorer.core.schedule import schedule as create_schedule
from explorer.core.validation import convert_to_tensor, validate_batch
from explorer.errors import InputError, validate_choice, validate_integer
from explorer.models.analytic.mixture import GaussianMixture
from explorer.models.networks.points import PointModel, PointNetwork
from explorer.progress import track_progress
from explorer.training.flow import FLOW_OBJECTIVES, FlowTraining, plan_reflow_pairs
from explorer.training.labels import encode_class_labels
from explorer.training.trainer import Budget, Progress, Trainer

OBJECTIVES = ("simple", "bound", "bound_and_beta")
CHAIN_LENGTH, UPDATES = 40, 800
BATCH_SIZE, LEARNING_RATE, DATA_SIZE = 640, 6e-3, 50_000
BETA_RATE_MULTIPLIER = 6  # The learning rate of log β, relative to the weights'.


class Learner(nn.Module):
    """The network, and the logarithms of the factors by which steps 2..T have grown."""

    def __init__(self, start: Schedule, learns_beta: bool, seed: int, class_count: int = 0) -> None:
        super().__init__()
        self.start, self.network = start, PointNetwork(seed, class_count)
        self.growth = nn.Parameter(torch.zeros(start.T - 1)) if learns_beta else None

    @property
    def schedule(self) -> Schedule:
        """β₁ stays fixed, as in the paper, where shrinking it let the model overfit."""
        if self.growth is None:
            return self.start
        decays = self.start.log_alpha_bar.diff()
        log_decays = torch.cat(
            [
                decays.new_zeros(1),
                decays[:1],
                decays[1:] * (BETA_RATE_MULTIPLIER * self.growth).exp(),
            ]
        )
        return Schedule(log_decays.cumsum(0), self.start.scale)


class PointTraining:
    """Iterating it trains. The chain has T steps, evenly spread over the data's own schedule."""

    def __init__(
        self,
        data: GaussianMixture | Tensor,
        objective: str = "simple",
        T: int = CHAIN_LENGTH,
        updates: int = UPDATES,
        seed: int = 0,
        schedule: Schedule | None = None,
        labels: object = None,
    ) -> None:
        self.objective, self.seed = validate_choice("objective", objective, OBJECTIVES), seed
        self.points, self.updates = (
            _prepare_points(data, seed),
            validate_integer("updates", updates, 1, 10**7),
        )
        default_schedule = data.schedule if isinstance(data, GaussianMixture) else create_schedule()
        schedule = default_schedule if schedule is None else validate_schedule(schedule)
        times = np.linspace(1, schedule.T, validate_integer("T", T, 2, schedule.T))
        self.labels = encode_class_labels(labels, len(self.points))
        learner = Learner(
            schedule.through(times), objective == "bound_and_beta", seed, self.labels.class_count
        )
        self.trainer = Trainer(learner, self._compute_loss, LEARNING_RATE)

    def __iter__(self) -> Iterator[Progress]:
        return self.trainer.run_steps(Budget(steps=self.updates))

    @property
    def model(self) -> PointModel:
        """A copy of the current averaged network, as a model."""
        learner = copy.deepcopy(self.trainer.average)
        assert isinstance(learner, Learner)
        return PointModel(
            learner.network, learner.schedule, self.objective != "simple", self.labels.table
        )

    def _compute_loss(self, learner: nn.Module, step: int) -> Tensor:
        """Each t has equally many examples. Reparameterised noise makes β differentiable."""
        assert isinstance(learner, Learner)
        chain, rng = Chain(learner.schedule, LEARNED), create_rng(self.seed, "train", step)
        count_per_t = max(2, BATCH_SIZE // chain.T)
        t = torch.arange(1, chain.T + 1).repeat_interleave(count_per_t)[:, None]
        indices = torch.from_numpy(rng.integers(len(self.points), size=len(t)))
        x0 = self.points[indices]
        x_t = chain.compute_marginal(t, x0).draw(torch.from_numpy(rng.standard_normal(x0.shape)))
        noise_level = chain.level[t - 1]
        y, labels = x_t / chain.a[t - 1], self.labels.sample_vectors(indices, rng)
        x0_hat, x0_variance = learner.network(y.float(), noise_level.float(), labels)
        if self.objective == "simple":
            return ((x0_hat - x0) / noise_level).square().mean()
        first, later = slice(count_per_t), slice(count_per_t, None)
        decoder = -chain.compute_reverse_step(
            1, x_t[first], x0_hat[first], x0_variance[first]
        ).log_density(x0[first])
        steps = chain.compute_posterior(t[later], x_t[later], x0[later]).kl(
            chain.compute_reverse_step(t[later], x_t[later], x0_hat[later], x0_variance[later])
        )
        prior = chain.compute_marginal(chain.T, x0).kl(chain.prior)
        return (decoder.sum() + steps.sum()) / count_per_t + prior.sum(1).mean()


def _prepare_points(data: object, seed: int) -> Tensor:
    points = data.draw(DATA_SIZE, seed) if isinstance(data, GaussianMixture) else data
    points = convert_to_tensor(points, InputError("not_points"), torch.float32).detach()
    if points.shape[1:] != (2,):
        raise InputError("not_points")
    return validate_batch(points, "data")


def train_points(
    data: GaussianMixture | Tensor, objective: str = "simple", **settings: Any
) -> PointModel:
    """Train an MLP on points (N, 2), or on samples of a mixture, and return its model.

    The settings are `T`, `updates`, `seed`, `labels` and `schedule`. The default schedule is the
    mixture's, or linear, and it is flow for "flow" and "reflow". `labels` holds one string or
    integer for each point, and the model then takes `given(label, guidance=...)`.
    """
    has_labels = settings.get("labels") is not None
    if has_labels and (isinstance(data, GaussianMixture) or objective == "reflow"):
        raise InputError("point_labels_unsupported")
    training: PointTraining | FlowTraining
    seed = settings.get("seed", 0)
    if validate_choice("objective", objective, (*OBJECTIVES, *FLOW_OBJECTIVES)) in OBJECTIVES:
        training = PointTraining(data, objective, **settings)
    elif objective == "flow":
        training = FlowTraining(_prepare_points(data, seed), **settings)
    else:
        first = (
            data if isinstance(data, GaussianMixture) else train_points(data, "flow", **settings)
        )
        pairs = plan_reflow_pairs(first, seed)
        training = FlowTraining(pairs.run().result, pairs.start, **settings)
    for _ in track_progress(training, training.updates, objective):
        pass
    return training.model
