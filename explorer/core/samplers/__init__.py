"""Time grids, step rules, the sampling loop, and the algorithms that run on that loop."""
