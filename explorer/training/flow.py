"""Flow matching on 2-D points (Lipman et al. 2022), and reflow (Liu et al. 2022)."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from explorer.core.model import Model
from explorer.core.noise import NoiseStream, create_rng
from explorer.core.samplers.loop import Trajectory
from explorer.core.samplers.sampling import trajectory
from explorer.core.schedule import Schedule, validate_schedule
from explorer.core.schedule import schedule as create_schedule
from explorer.errors import InputError, validate_integer
from explorer.models.networks.points import PointModel, VelocityNetwork
from explorer.training.labels import encode_class_labels
from explorer.training.trainer import Budget, Progress, Trainer

FLOW_OBJECTIVES, FLOW = ("flow", "reflow"), create_schedule("flow")
UPDATES, BATCH_SIZE, LEARNING_RATE = 800, 384, 6e-3
PAIRS, PAIRING_STEPS = 12_000, 24


class FlowTraining:
    """Iterating it minimises E‖v̂(x, τ) − (ε − x₀)‖², at x = (1 − τ)·x₀ + τ·ε.

    Each x₀ is paired with fresh noise or, for reflow, with its row of `eps`.
    """

    def __init__(
        self,
        x0: Tensor,
        eps: Tensor | None = None,
        T: int | None = None,
        updates: int = UPDATES,
        seed: int = 0,
        schedule: Schedule | None = None,
        labels: object = None,
    ) -> None:
        if T is not None and schedule is not None:
            raise InputError("either_or", first="T", second="schedule")
        default_schedule = FLOW if T is None else create_schedule("flow", T)
        self.schedule = default_schedule if schedule is None else validate_schedule(schedule)
        self.x0, self.eps, self.seed = x0, eps, seed
        self.updates = validate_integer("updates", updates, 1, 10**7)
        self.labels = encode_class_labels(labels, len(x0))
        self.trainer = Trainer(
            VelocityNetwork(seed, self.labels.class_count), self._compute_loss, LEARNING_RATE
        )

    def __iter__(self) -> Iterator[Progress]:
        return self.trainer.run_steps(Budget(steps=self.updates))

    @property
    def model(self) -> PointModel:
        """A copy of the current averaged network, as a model."""
        model = PointModel(
            copy.deepcopy(self.trainer.average), self.schedule, False, self.labels.table
        )
        model.ode_only = self.eps is not None
        return model

    def _compute_loss(self, network: nn.Module, step: int) -> Tensor:
        assert isinstance(network, VelocityNetwork)
        rng = create_rng(self.seed, "train", step)
        indices = torch.from_numpy(rng.integers(len(self.x0), size=BATCH_SIZE))
        x0, tau = self.x0[indices], torch.from_numpy(rng.random((BATCH_SIZE, 1))).float()
        if self.eps is None:
            eps = torch.from_numpy(rng.standard_normal(x0.shape)).float()
        else:
            eps, tau = self.eps[indices], (1.3 * tau).clamp(max=1)  # A single step sees only τ = 1.
        labels = self.labels.sample_vectors(indices, rng)
        return (
            (network.predict_velocity(x0.lerp(eps, tau), tau, labels) - (eps - x0)).square().mean()
        )


def plan_reflow_pairs(model: Model, seed: int) -> Trajectory:
    """The ODE run whose starts and results reflow trains on. No sampler's seed gives its noise."""
    if model.sample_shape != (2,):
        raise InputError("not_points")
    eps = NoiseStream(seed, "pairs", (PAIRS, 2)).sample_normal()
    return trajectory(model.under(FLOW), "dpm++2m", x=eps, steps=PAIRING_STEPS, grid="quadratic")
