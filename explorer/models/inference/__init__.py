"""Device selection, inference backends, and their CPU and GPU kernels."""
