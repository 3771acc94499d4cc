"""The public kernels, and the checks on their input."""
