"""The minimum of a quadratic plus L1, whose Hessian is a dense matrix.

Coordinate descent finds which weights are zero. Where it is slow, a Cholesky factor solves for the rest.
"""

from typing import NamedTuple

from fastsoftmax.kernels.runtime.compiler import Floats, inlined, serial
from fastsoftmax.kernels.runtime.pointers import as_indices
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
from fastsoftmax.kernels.solver.algebra import TINY, add_multiple
from fastsoftmax.kernels.solver.cholesky import factorise_scaled, solve


class Lasso(NamedTuple):
    """A quadratic model over a support. Each line has the support's pitch."""

    length: int
    pitch: int
    values: Floats  # of the parameters, which a solve moves
    slopes: Floats  # of the quadratic, at those values
    kinks: Floats  # the L1 penalty of each


class SolveRules(NamedTuple):
    """A solve ends when its slopes have shrunk by the root of the relative fall, within a range."""

    closest: float
    loosest: float
    most_sweeps: int
    least_sweeps: int  # between two factors, and one more for each so many parameters:
    parameters_per_sweep: int
    cut: float  # of a refused step along the factor's direction
    jitter: float


@inlined
def enough(rules: SolveRules, first: float, objective: float) -> float:
    """The Σ curvature * move² of a last sweep, given that of the first."""
    closeness = minimum(maximum(sqrt(first / objective), rules.closest), rules.loosest)
    return first * closeness * closeness


@serial
def _sweep(lasso: Lasso, hessian: Floats) -> float:
    energy = 0.0
    for a in range(lasso.length):
        line, value = hessian + a * lasso.pitch, lasso.values[a]
        if line[a] > TINY and (value or magnitude(lasso.slopes[a]) > lasso.kinks[a]):
            lasso.values[a] = soft_threshold(value * line[a] - lasso.slopes[a], lasso.kinks[a]) / line[a]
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


@serial
def _solve_face(team: int, lasso: Lasso, hessian: Floats, rules: SolveRules) -> None:
    """Newton's step on the parameters that are not at a kink."""
    free, size = allocate(as_indices(hessian), lasso.length + 1), 0
    for a in range(lasso.length):
        free[size] = a
        size += lasso.values[a] != 0 or lasso.kinks[a] == 0
    pitch = round_up(size, lanes(hessian))
    factor = allocate(hessian, (size + 4) * pitch + 3 * lasso.pitch)
    scales, direction = factor + (size + 1) * pitch, factor + (size + 4) * pitch
    given, result, safe, length = scales + pitch, scales + 2 * pitch, 1.0, 1.0
    clear(factor, (size + 4) * pitch + lasso.pitch)
    for i in range(size):
        for j in range(i, size):
            factor[i * pitch + j] = hessian[free[i] * lasso.pitch + free[j]]
    factorise_scaled(team, factor, size, pitch, rules.jitter, scales)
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
    release(factor)
    release(free)


@serial
def solve_on_matrix(team: int, lasso: Lasso, hessian: Floats, rules: SolveRules, objective: float) -> None:
    energy = _sweep(lasso, hessian)
    last, period = (
        enough(rules, energy, objective),
        rules.least_sweeps + lasso.length // rules.parameters_per_sweep,
    )
    for sweeps in range(1, rules.most_sweeps):
        if not energy > last:
            return
        if sweeps % period == 0:
            _solve_face(team, lasso, hessian, rules)
        energy = _sweep(lasso, hessian)
