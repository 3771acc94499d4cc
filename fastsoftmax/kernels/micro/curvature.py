"""A row's Hessian, diag(p) - p pᵀ, times the moves that a step gives its scores."""

from fastsoftmax.kernels.runtime.compiler import Floats, Vector, inlined
from fastsoftmax.kernels.simd.elementary import UNIT, negligible, scaled_exp
from fastsoftmax.kernels.simd.vectors import fma, load, maximum, splat, store, where


@inlined
def cushioned_odds(lag: Vector, cushion: float) -> Vector:
    """Of a class whose score is the peak's plus `lag`. The cushion adds cushion / (1 - lag)².

    An unlikely class has next to no curvature, so Newton's step may raise its score far too much. The cushion
    is a log barrier's curvature, which keeps each move in proportion to its lag.
    """
    odds = scaled_exp(lag, splat(lag, 0.0)) * (1 / UNIT)
    if cushion:
        odds += cushion / ((1.0 - lag) * (1.0 - lag))
    return where(odds < negligible(odds), 0.0, odds)


@inlined
def multiply_moves(
    scores: Floats, moves: Floats, classes: int, pitch: int, gain: Vector, cushion: float
) -> None:
    """For one vector of rows, overwrite the scores with gain * p * (move - p · move).

    Moves are measured against the likeliest class's, so that nothing cancels where its p is nearly 1.
    """
    peak, anchor = load(scores), load(moves)
    for c in range(1, classes):
        score = load(scores + c * pitch)
        anchor = where(score > peak, load(moves + c * pitch), anchor)
        peak = maximum(score, peak)
    zero = splat(scores, 0.0)
    total, moved = zero, zero
    for c in range(classes):
        odds = cushioned_odds(load(scores + c * pitch) - peak, cushion)
        store(scores + c * pitch, odds)
        total += odds
        moved = fma(odds, load(moves + c * pitch) - anchor, moved)
    mean, gain = moved / total, gain / total
    for c in range(classes):
        store(
            scores + c * pitch, load(scores + c * pitch) * gain * ((load(moves + c * pitch) - anchor) - mean)
        )
