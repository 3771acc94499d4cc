"""Evenly spread numbers, for choosing rows without a random generator."""

import math

import numpy as np

from fastsoftmax.support.arrays import Array


def spread_evenly(first: int, count: int) -> Array:
    """Numbers between 0 and 1 that have no short period, from the golden ratio."""
    multiples = np.arange(first + 1, first + count + 1) * ((math.sqrt(5) - 1) / 2)
    return multiples - np.floor(multiples)
