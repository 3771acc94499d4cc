"""The public kernels as a user's own @njit function calls them, serially.

Each overload gets its arguments' Numba types and returns the function to compile for them. Numba cannot
declare an option keyword-only, so here they follow in the order of the Python signature.
"""

# Numba takes the first overload that fits, so those for a single row come first.
from fastsoftmax.kernels.api.njit import rows  # noqa: F401

# isort: split
from fastsoftmax.kernels.api.njit import cross_entropy, gradient, softmax, update  # noqa: F401
