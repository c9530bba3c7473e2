"""Sampling runs that must not synchronise with the host between their first and last step."""

import explorer as ex
from explorer.core.samplers.registry import SAMPLERS

# (model name, sampler name).
RUNS = [("fashion", name) for name in SAMPLERS] + [("faces", "ddim"), ("photo", "ddpm")]


def start_run(model_name, sampler, device):
    """Return the iterator of a run on `device`, after the steps that upload and capture."""
    model = ex.load_model(model_name, device)
    if model.words:
        model = model.given_each([["glasses"], ["sad"]], [2, 3])
    steps = ex.trajectory(model, sampler, n=2, steps=6).iterate_on_device()
    next(steps), next(steps)
    return steps
