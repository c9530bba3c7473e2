"""Loading models from checkpoints, diffusers pipelines, the hub, Python files and modules."""
