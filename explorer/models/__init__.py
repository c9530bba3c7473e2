"""Networks, the exact mixture, checkpoints, devices and precision."""
