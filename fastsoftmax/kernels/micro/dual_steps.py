"""Dual variables for one vector of rows: each row's probabilities q, kept as residuals q - t.

A step of dual ascent solves q = softmax(scores - stiffness * (q - old q)), where the stiffness is how far the
weights that go with a change of q move the row's own scores. Here log q is replaced by its chord between the
old q and p = softmax(scores). That gives each class a closed form, which is exact to first order.
"""

from typing import NamedTuple

from fastsoftmax.kernels.micro.sigmoid import lesser_odds
from fastsoftmax.kernels.runtime.compiler import Floats, Labels, Vector, inlined
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.simd.elementary import UNIT, log1p, rough_log_ratio, scaled_exp
from fastsoftmax.kernels.simd.vectors import (
    lanes,
    load,
    load_beside,
    magnitude,
    maximum,
    minimum,
    splat,
    store,
    where,
)

# Smaller ones count as this, so that their squares are not subnormal, which is slow on many CPUs.
LEAST_PROBABILITY = 1e-15


class DualRows(NamedTuple):
    """Matrices have one vector for each class, `pitch` apart. A sigmoid has the second class's alone."""

    residuals: Floats
    soft: Floats  # targets; null to use the labels
    labels: Labels
    smoothing: float
    classes: int
    pitch: int


class DualStep(NamedTuple):
    divergence: Vector  # about KL(old q ‖ p)
    curvature: Vector  # Σ q (1 - q)


@inlined
def _target(rows: DualRows, c: int) -> Vector:
    if present(rows.soft):
        target = load(rows.soft + c * rows.pitch)
    else:
        target = where(load_beside(rows.residuals, rows.labels) == c, 1.0, splat(rows.residuals, 0.0))
    return target * (1 - rows.smoothing) + rows.smoothing / rows.classes


@inlined
def _positive(q: Vector) -> Vector:
    return maximum(q, splat(q, LEAST_PROBABILITY))


@inlined
def _chord(p: Vector, q: Vector) -> Vector:
    """About (p - q) / log(p / q), but at least half of a larger p: q must not leap up from nearly zero."""
    fall = rough_log_ratio(q, p)
    return maximum(p, q) / maximum(1.0 + minimum(0.5 * magnitude(fall), 1.0), fall)


@inlined
def softmax_step(rows: DualRows, scores: Floats, stiffness: Vector, room: Floats) -> DualStep:
    """Update the residuals, and overwrite the scores with their change. `room` is a vector a class."""
    zero, pitch, width = splat(scores, 0.0), rows.pitch, lanes(scores)
    peak = load(scores)
    for c in range(1, rows.classes):
        peak = maximum(load(scores + c * pitch), peak)
    total, mass = zero, zero
    for c in range(rows.classes):
        odds = _positive(scaled_exp(load(scores + c * pitch) - peak, zero) * (1 / UNIT))
        store(scores + c * pitch, odds)
        total += odds
        mass += _target(rows, c)
    scale = mass / total  # soft targets sum to 1 only roughly
    divergence, excess, movable = zero, zero, zero
    for c in range(rows.classes):
        residual = load(rows.residuals + c * pitch)
        p, q = load(scores + c * pitch) * scale, _positive(residual + _target(rows, c))
        share = 1.0 / (1.0 + stiffness * _chord(p, q))
        store(room + c * width, share)
        divergence += (p - q) * (p - q) / (p + q)
        excess += residual + (p - q) * share
        movable += p * share
    shrink = minimum(excess / movable, 1.0)  # of p, so that the new residuals sum to zero
    curvature = zero
    for c in range(rows.classes):
        residual, share = load(rows.residuals + c * pitch), load(room + c * width)
        p, q = load(scores + c * pitch) * scale, _positive(residual + _target(rows, c))
        distance = (p - q) - p * shrink
        change = where(magnitude(distance) > LEAST_PROBABILITY, distance * share, 0.0)
        store(rows.residuals + c * pitch, residual + change)
        store(scores + c * pitch, change)
        curvature += (q + change) * (mass - (q + change))
    return DualStep(divergence, curvature)


@inlined
def _sigmoid_sides(rows: DualRows) -> tuple[Vector, Vector]:
    """The sign of the residuals, and q for the class that is not the label."""
    sign = where(load_beside(rows.residuals, rows.labels) == 1, -1.0, splat(rows.residuals, 1.0))
    return sign, sign * load(rows.residuals)


@inlined
def sigmoid_step(rows: DualRows, scores: Floats, stiffness: Vector) -> DualStep:
    """The same for a sigmoid, where the two classes' chords act in series."""
    sign, q = _sigmoid_sides(rows)
    miss = sign * load(scores)
    odds = _positive(lesser_odds(miss))
    p, right = where(miss > 0.0, 1.0, odds) / (1.0 + odds), where(miss > 0.0, odds, 1.0) / (1.0 + odds)
    chord = 1.0 / (1.0 / _chord(p, _positive(q)) + 1.0 / _chord(right, _positive(1.0 - q)))
    change = (p - q) / (1.0 + stiffness * chord)
    store(rows.residuals, sign * (q + change))
    store(scores, sign * change)
    divergence = (p - q) * (p - q) * (1.0 / (p + q) + 1.0 / (right + _positive(1.0 - q)))
    return DualStep(divergence, (q + change) * (1.0 - (q + change)))


@inlined
def _entropy_term(q: Vector, others: Vector) -> Vector:
    """-q log(q / (q + others)). Both are given, so that nothing cancels where either is tiny."""
    return maximum(q, 0.0) * log1p(maximum(others, 0.0) / _positive(q))


@inlined
def entropy(rows: DualRows) -> Vector:
    if rows.classes == 1:
        q = _sigmoid_sides(rows)[1]
        return _entropy_term(q, 1.0 - q) + _entropy_term(1.0 - q, q)
    total = mass = minority = splat(rows.residuals, 0.0)
    for c in range(rows.classes):
        mass += _target(rows, c)
    majority = mass * 0.75  # what such a class leaves to the others is summed, for subtracting would cancel
    for c in range(rows.classes):
        q = _target(rows, c) + load(rows.residuals + c * rows.pitch)
        minority += where(q > majority, 0.0, q)
    for c in range(rows.classes):
        q = _target(rows, c) + load(rows.residuals + c * rows.pitch)
        total += _entropy_term(q, where(q > majority, minority, mass - q))
    return total
