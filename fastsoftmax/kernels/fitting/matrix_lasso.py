"""The minimum of a quadratic plus L1, whose Hessian is a dense matrix.

Coordinate descent finds which weights are zero. Where it is slow, a Cholesky factor solves for the rest.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.algebra import TINY, add_multiple
from fastsoftmax.kernels.fitting.cholesky import factorise_scaled, solve
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, inlined, serial
from fastsoftmax.kernels.simd.elementary import soft_threshold
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    clear,
    lanes,
    magnitude,
    maximum,
    minimum,
    release,
    round_up,
    sqrt,
)


class Lasso(NamedTuple):
    """A quadratic model over a support. Each line has the support's pitch."""

    length: int
    pitch: int
    values: Floats  # of the parameters, which a solve moves
    slopes: Floats  # of the quadratic, at those values
    kinks: Floats  # the L1 penalty of each


class Matrices(NamedTuple):
    """A Hessian over the support, and the last factor of a part of it, which later solves may use again."""

    hessian: Floats
    factor: Floats  # with room for four more lines
    free: Indices  # how many parameters the factor has, and then which


class SolveRules(NamedTuple):
    """A solve ends when its slopes have shrunk by the root of the relative fall, within a range."""

    closest: float
    loosest: float
    most_sweeps: int
    least_sweeps: int  # between two factors, and one more for each so many parameters:
    parameters_per_sweep: int
    cut: float  # of a refused step along the factor's direction
    jitter: float
    damping: float  # of sparse columns, by their largest value and the typical pseudo-gradient
    dropped: float  # their curvature that may be left out, as a share of the L1 penalty
    most_listed: int  # of their values, in memory at once
    most_values: float  # that the sweeps of one solve visit
    most_common: int  # such columns that are solved for together
    outward: float  # the over-relaxation of their last sweeps
    relaxation: float  # which steps approach, having gone half way after so many sweeps:
    relaxing_sweeps: float


@inlined
def relaxation(rules: SolveRules, sweeps: int) -> float:
    """Successive over-relaxation, which grows as sweeps go on and only slow directions are left."""
    return 1 + (rules.relaxation - 1) * sweeps / (sweeps + rules.relaxing_sweeps)


@inlined
def enough(rules: SolveRules, first: float, objective: float) -> float:
    """The Σ curvature * move² of a last sweep, given that of the first."""
    closeness = minimum(maximum(sqrt(first / objective), rules.closest), rules.loosest)
    return first * closeness * closeness


@serial
def sweep_matrix(lasso: Lasso, hessian: Floats, over: float) -> float:
    energy = 0.0
    for a in range(lasso.length):
        line, value = hessian + a * lasso.pitch, lasso.values[a]
        if line[a] > TINY and (value or magnitude(lasso.slopes[a]) > lasso.kinks[a]):
            lasso.values[a] = soft_threshold(value * (line[a] / over) - lasso.slopes[a], lasso.kinks[a]) * (
                over / line[a]
            )
            move = lasso.values[a] - value
            energy += move * move * line[a]
            add_multiple(lasso.slopes, move, line, 0, lasso.length)
    return energy


@serial
def _move_if_lower(lasso: Lasso, hessian: Floats, direction: Floats, length: float, room: Floats) -> bool:
    """Go along a direction, with weights stopping at zero, if that lowers the model."""
    moves, products, change = room, room + lasso.pitch, 0.0
    clear(products, lasso.pitch)
    for a in range(lasso.length):
        value, moves[a] = lasso.values[a], length * direction[a]
        if lasso.kinks[a] and value * (value + moves[a]) <= 0:
            moves[a] = -value
        if moves[a]:
            add_multiple(products, moves[a], hessian + a * lasso.pitch, 0, lasso.length)
    for a in range(lasso.length):
        kink = lasso.kinks[a] if lasso.values[a] > 0 else -lasso.kinks[a]
        change += moves[a] * (lasso.slopes[a] + kink + products[a] / 2)
    for a in range(lasso.length if change < 0 else 0):
        lasso.values[a] += moves[a]
        lasso.slopes[a] += products[a]
    return change < 0


@inlined
def _factorise_face(team: int, lasso: Lasso, matrices: Matrices, jitter: float) -> None:
    """For the parameters that are not at a kink, unless they are the same as last time."""
    hessian, factor, free, size, same = matrices.hessian, matrices.factor, matrices.free + 1, 0, True
    for a in range(lasso.length):
        if lasso.values[a] or not lasso.kinks[a]:
            same, free[size], size = same and size < matrices.free[0] and free[size] == a, a, size + 1
    if same and size == matrices.free[0]:
        return
    matrices.free[0], pitch = size, round_up(size, lanes(hessian))
    for i in range(size):
        for j in range(i - i % lanes(hessian), pitch):
            factor[i * pitch + j] = hessian[free[i] * lasso.pitch + free[j]] if j < size else 0.0
    factorise_scaled(team, factor, size, pitch, jitter, factor + (size + 1) * pitch)


@serial
def solve_face(team: int, lasso: Lasso, matrices: Matrices, rules: SolveRules) -> None:
    """Newton's step on the parameters that are not at a kink."""
    _factorise_face(team, lasso, matrices, rules.jitter)
    hessian, factor, free, size = matrices.hessian, matrices.factor, matrices.free + 1, matrices.free[0]
    pitch, direction = round_up(size, lanes(hessian)), allocate(hessian, 3 * lasso.pitch)
    scales = factor + (size + 1) * pitch
    given, result, safe, length = scales + pitch, scales + 2 * pitch, 1.0, 1.0
    clear(given, pitch)
    clear(direction, lasso.pitch)
    for i in range(size):
        a = free[i]
        given[i] = (
            -(lasso.slopes[a] + (lasso.kinks[a] if lasso.values[a] > 0 else -lasso.kinks[a])) * scales[i]
        )
    solve(factor, size, pitch, given, result)
    for i in range(size):
        a = free[i]
        direction[a] = result[i] * scales[i]
        if lasso.kinks[a] and lasso.values[a] * direction[a] < 0:  # up to the first zero, the model must fall
            safe = minimum(safe, -lasso.values[a] / direction[a])
    while not _move_if_lower(lasso, hessian, direction, length, direction + lasso.pitch) and length > safe:
        length = maximum(length * rules.cut, safe)
    release(direction)


@serial
def solve_on_matrix(team: int, lasso: Lasso, matrices: Matrices, rules: SolveRules, objective: float) -> int:
    """Return the number of sweeps."""
    energy = sweep_matrix(lasso, matrices.hessian, 1.0)
    last = enough(rules, energy, objective)
    period = rules.least_sweeps + lasso.length // rules.parameters_per_sweep
    since = period - rules.least_sweeps if matrices.free[0] else 1  # a factor from before may still fit
    for sweeps in range(1, rules.most_sweeps):
        if not energy > last:
            return sweeps
        if since >= period:
            solve_face(team, lasso, matrices, rules)
            since = 0
        energy, since = sweep_matrix(lasso, matrices.hessian, relaxation(rules, since)), since + 1
    return rules.most_sweeps
