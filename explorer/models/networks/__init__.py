"""Network architectures. Their attribute names are the keys of saved checkpoints."""
