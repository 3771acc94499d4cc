"""Two classes with one line of scores, which are the second class's log odds: logistic regression."""

from fastsoftmax.kernels.micro.cross_entropy import RowStats
from fastsoftmax.kernels.runtime.compiler import Floats, Vector, inlined
from fastsoftmax.kernels.simd.elementary import UNIT, log1p, negligible, scaled_exp
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    lane_sum,
    lanes,
    load,
    load_beside,
    magnitude,
    maximum,
    splat,
    store,
    where,
    widen,
)


@inlined
def lesser_odds(scores: Vector) -> Vector:
    """exp(-|score|): the odds of the less likely class."""
    odds = scaled_exp(-magnitude(scores), splat(scores, 0.0)) * (1 / UNIT)
    return where(odds < negligible(odds), 0.0, odds)


@inlined
def logistic_loss(scores: Floats, count: int, stats: RowStats, scale: float) -> tuple[float, float]:
    """Turn scores into scale * weight * (p - t), and return the weighted sums of loss and errors.

    With m the score of the wrong class against the right one, the loss is log(1 + exp(m)).
    """
    loss = errors = widen(splat(scores, 0.0))
    for v in range(ceil_div(count, lanes(scores))):
        r = v * lanes(scores)
        score, weight = load(scores + r), load(stats.weights + r)
        second = load_beside(scores, stats.labels + r) == 1
        miss, odds = where(second, -score, score), lesser_odds(score)
        loss += widen((maximum(0.0, miss) + log1p(odds)) * weight)
        errors += widen(where(score > 0.0, where(second, 0.0, weight), where(second, weight, 0.0)))
        likelier = 1.0 / (odds + 1.0)
        wrong = where(miss > 0.0, 1.0, odds) * likelier * (weight * scale)
        store(scores + r, where(second, -wrong, wrong))
    return lane_sum(loss), lane_sum(errors)


@inlined
def logistic_curvature(scores: Vector) -> Vector:
    """p (1 - p)."""
    odds = lesser_odds(scores)
    return odds / ((odds + 1.0) * (odds + 1.0))
