"""RMSE against NFE on cifar10, compared with diffusers' DDIM and DPM-Solver++."""

import argparse
from collections.abc import Callable

from torch import Tensor

import explorer as ex
from benchmarks.peer import SOLVERS, Peer
from explorer.core.samplers.metrics import compute_rmse_8bit, plan_converged_run
from explorer.core.samplers.registry import SAMPLERS
from explorer.core.samplers.sampling import prior_noise

NFE_BUDGETS = (10, 20, 50)
# The counterparts of diffusers' solvers. The other samplers skip the largest budget.
COMPARED_SAMPLERS = ("ddim", "dpm++2m")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=4)
    args = parser.parse_args()
    model = ex.load_model("cifar10", precision="float32")
    peer = Peer("cifar10", model.device)
    noise = prior_noise(model, args.samples, seed=0).to(model.device)
    reference = plan_converged_run(model, noise, 1000).run().result

    def print_row(
        name: str, solve: Callable[[int], Tensor], budgets: tuple[int, ...] = NFE_BUDGETS
    ) -> None:
        errors = (f"{compute_rmse_8bit(solve(calls), reference):.1f}" for calls in budgets)
        print(f"| {name} |", " | ".join(errors), "|", flush=True)

    print("| 8-bit RMSE, by NFE |", " | ".join(map(str, NFE_BUDGETS)), "|")
    for name in SOLVERS:
        print_row(
            f"diffusers `{name}`", lambda nfe, name=name: peer.create_sampler(name, nfe)(noise)
        )
    for name, sampler in SAMPLERS.items():
        if not sampler.adds_noise and name != "dpm1":  # dpm1 equals ddim.
            print_row(
                f"`{name}`, {sampler.grid}",
                lambda calls, name=name: ex.sample(model, name, x=noise, calls=calls).result,
                NFE_BUDGETS if name in COMPARED_SAMPLERS else NFE_BUDGETS[:-1],
            )


if __name__ == "__main__":
    main()
