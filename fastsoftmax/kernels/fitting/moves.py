"""How far a step moves the scores of a row against each other."""

import math

from fastsoftmax.kernels.runtime.compiler import Floats, entry
from fastsoftmax.kernels.simd.vectors import maximum, minimum, where

# A class that lags the likeliest by this much has no probability worth the name.
_LOG_LEAST = -345.0


@entry
def run_largest_move(count: int, classes: int, scores: Floats, moves: Floats) -> float:
    """The widest range of a row's moves, among its classes that have any probability before or after."""
    widest = 0.0
    for r in range(count):
        z, move, anchor, low, high = scores + r * classes, moves + r * classes, 0, 0.0, 0.0
        for c in range(classes):
            anchor = where(z[c] > z[anchor], c, anchor)
        for c in range(classes):
            change = move[c] - move[anchor]
            if not z[c] - z[anchor] + maximum(change, 0.0) < _LOG_LEAST:
                low, high = minimum(change, low), maximum(change, high) if change == change else math.inf
        widest = maximum(high - low, widest)
    return widest
