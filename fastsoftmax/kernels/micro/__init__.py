"""Serial kernels, each on one tile of rows."""
