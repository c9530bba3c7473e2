import diffusers
import pytest
import torch

import explorer as ex

MIXTURE = ex.GaussianMixture([[-1.0, 0.5], [1.5, -0.5]], 0.3)
SCHEDULERS = {
    "dpm++3m": lambda: diffusers.DPMSolverMultistepScheduler(solver_order=3),
    "unipc": diffusers.UniPCMultistepScheduler,
}


@pytest.mark.parametrize("steps", [3, 8, 14, 15, 20])
@pytest.mark.parametrize("sampler", SCHEDULERS)
def test_every_step_equals_diffusers(sampler, steps):
    scheduler, x = SCHEDULERS[sampler](), ex.prior_noise(MIXTURE, 16, 0)
    scheduler.set_timesteps(steps)
    plan = ex.trajectory(MIXTURE, sampler, x=x, timesteps=[*(scheduler.timesteps + 1).tolist(), 0])
    for index, step in zip(scheduler.timesteps, plan, strict=True):
        x = scheduler.step(MIXTURE.predict_eps(x, int(index) + 1), index, x).prev_sample
        torch.testing.assert_close(step.x_u, x, atol=2e-4, rtol=0)


@pytest.mark.parametrize("sampler", ["dpm++2m", *SCHEDULERS])
def test_interleaved_iterations_of_one_plan_share_no_history(sampler):
    plan = ex.trajectory(MIXTURE, sampler, steps=6, n=3)
    *_, (first, second) = zip(plan, plan, strict=True)
    assert first.x_u.equal(second.x_u)
    assert first.x_u.equal(plan.run().result)
