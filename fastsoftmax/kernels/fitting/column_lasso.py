"""The minimum of a quadratic model plus L1, by coordinate descent on sparse columns.

It is the inner loop of newGLMNET (Yuan, Ho and Lin, 2012), with a sigmoid's commonest columns as one block.
Between sweeps comes Nesterov's momentum, which restarts when the model rises (O'Donoghue and Candès, 2015).
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.fitting.algebra import TINY, run_combine
from fastsoftmax.kernels.fitting.column_model import (
    ColumnModel,
    ColumnRules,
    Transposed,
    add_column,
    bias_move,
    column_model,
    model_value,
    slope_of,
)
from fastsoftmax.kernels.fitting.matrix_lasso import (
    Lasso,
    Matrices,
    SolveRules,
    enough,
    solve_face,
    sweep_matrix,
)
from fastsoftmax.kernels.fitting.pair_hessian import Support, pair_hessian
from fastsoftmax.kernels.fitting.pairs import Candidates, find_roots
from fastsoftmax.kernels.fitting.sites import OBJECTIVE, SLOPE_SQUARES, Fitting, Site
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, inlined, serial
from fastsoftmax.kernels.runtime.pointers import null, present
from fastsoftmax.kernels.runtime.pool import ALONE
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

_combine = run_combine.function


class Common(NamedTuple):
    """The columns that most rows store. They overlap most, so a matrix solves for them together."""

    members: Indices  # their places among the listed weights
    lasso: Lasso
    matrices: Matrices
    slopes: Floats  # before a solve


class Swept(NamedTuple):
    energy: float  # Σ curvature * move²
    slack: float  # Σ |weight * its pseudo-gradient|
    excess: float  # the most that a slope has over the penalty's


@inlined
def _slack(value: float, slope: float, l1: float) -> float:
    return magnitude(value * slope + magnitude(value) * l1)


@serial
def _sweep(model: ColumnModel, moves: Floats, everything: bool, outward: float) -> Swept:
    """Unless `outward` is 0, only slopes above the penalty's are mended, and so many times over."""
    values, bias, energy, slack, excess = model.lasso.values, bias_move(model), 0.0, 0.0, 0.0
    for a in range(model.length):
        value, curvature, l1 = values[a], model.curvatures[a], model.lasso.kinks[a]
        if not (curvature > TINY and (value or everything)):
            continue
        slope = slope_of(model, a, bias, moves)
        slack, excess = slack + _slack(value, slope, l1), maximum(magnitude(slope) - l1, excess)
        if outward and magnitude(slope) <= l1:
            continue
        stiffness = curvature / (outward or 1.0)
        values[a] = soft_threshold(value * stiffness - slope, l1) / stiffness
        move = values[a] - value
        if move:
            add_column(model.X, a, move, moves)
            bias -= move * model.couplings[a] * model.compliance
            energy += move * move * curvature
    return Swept(energy, slack, excess)


@serial
def _gather_common(
    team: int,
    fitting: Fitting,
    candidates: Candidates,
    here: Site,
    support: Support,
    model: ColumnModel,
    most: int,
) -> Common:
    """Take at most so many columns out of the sweeps. Release the members and the Hessian when done."""
    members, size, bar = allocate(support.columns, model.length + 2 * most + 4), most + 1, 0
    while size > most:
        size, bar = 0, bar + bar // 4 + 1
        for a in range(model.length):
            members[size] = a
            size += model.X.starts[a + 1] - model.X.starts[a] > bar
    columns, pitch = members + size, round_up(size, lanes(model.origins))
    starts, free = columns + size, columns + size + 3
    starts[0], starts[1], starts[2], free[0] = 0, size, size, 0
    for i in range(size):
        columns[i] = support.columns[members[i]]
    hessian = allocate(model.origins, (2 * size + 8) * pitch)
    chosen = Support(size, pitch, starts, columns, columns)
    if size:
        pair_hessian(team, fitting, candidates, here.parameters, chosen, math.inf, hessian)
    lines = hessian + (2 * size + 4) * pitch
    clear(lines, 4 * pitch)
    block = Lasso(size, size, pitch, lines, lines + pitch, lines + 2 * pitch)
    for i in range(size):
        a = members[i]
        for j in range(size):
            hessian[i * pitch + j] -= model.couplings[a] * model.couplings[members[j]] * model.compliance
        hessian[i * pitch + i], model.curvatures[a], block.kinks[i] = model.curvatures[a], 0.0, fitting.l1
    return Common(members, block, Matrices(hessian, hessian + size * pitch, free), lines + 3 * pitch)


@serial
def _solve_common(
    team: int, model: ColumnModel, common: Common, moves: Floats, rules: SolveRules, swept: Swept
) -> Swept:
    """Finish a sweep."""
    values, block, bias = model.lasso.values, common.lasso, bias_move(model)
    energy, slack, excess = swept
    for i in range(block.length):
        block.values[i] = values[common.members[i]]
        block.slopes[i] = common.slopes[i] = slope_of(model, common.members[i], bias, moves)
    sweep_matrix(block, common.matrices.hessian)
    solve_face(team, block, common.matrices, rules)
    for i in range(block.length):
        a, rise = common.members[i], block.slopes[i] - common.slopes[i]
        move, values[a] = block.values[i] - values[a], block.values[i]
        if move:
            add_column(model.X, a, move, moves)
        energy += move * rise
        slack += _slack(values[a], block.slopes[i], block.kinks[i])
        excess = maximum(magnitude(block.slopes[i]) - block.kinks[i], excess)
    return Swept(energy, slack, excess)


@serial
def _extrapolate(model: ColumnModel, momentum: float, moves: Floats) -> None:
    """The moves have already gone ahead. A weight stops at zero, and takes back its part of them."""
    values = model.lasso.values
    for a in range(model.length):
        ahead, model.previous[a] = values[a] + momentum * (values[a] - model.previous[a]), values[a]
        if ahead and ahead * values[a] <= 0:
            add_column(model.X, a, -ahead, moves)
            ahead = 0.0
        values[a] = ahead


@serial
def solve_on_columns(
    team: int,
    fitting: Fitting,
    candidates: Candidates,
    X: Transposed,
    support: Support,
    lasso: Lasso,
    rules: SolveRules,
    here: Site,
    allowed: float,
) -> int:
    """Return the number of sweeps, or 0 if the columns are too large. The candidates are all the rows.

    Under L1 alone the gap is the slack, plus the steepest slope's excess times all the weights' norm. So once
    the slack is well within the `allowed` gap, only that excess is worked on, which takes far fewer sweeps.
    """
    roots, objective = find_roots(team, fitting, candidates, here.parameters), here.figures[OBJECTIVE]
    damping = rules.damping * sqrt(here.figures[SLOPE_SQUARES] / support.length)
    listing = ColumnRules(damping, rules.jitter, rules.dropped * fitting.l1, rules.most_listed)
    model = column_model(team, fitting, X, support, lasso, roots, listing)
    release(roots.lines)
    if not present(model.X.values):
        release(model.origins)
        return 0
    common = _gather_common(team, fitting, candidates, here, support, model, rules.most_common)
    size = (model.classes + 1) * model.pitch
    room = allocate(model.origins, 2 * size)
    clear(room, 2 * size)
    moves, before = room, room + size
    last, everything, outward, run, sweeps, value = 0.0, True, 0.0, 0, 0, 0.0
    affordable = int(rules.most_values / (model.X.starts[model.length] + size))
    most_sweeps = maximum(minimum(affordable, rules.most_sweeps), rules.least_sweeps)
    for sweeps in range(1, most_sweeps + 1):
        swept = _solve_common(team, model, common, moves, rules, _sweep(model, moves, everything, outward))
        last = enough(rules, swept.energy, objective) if sweeps == 1 else last
        if outward or (not fitting.l2 and swept.energy + swept.slack < allowed * objective / 3):
            if outward and swept.excess < fitting.l1 * allowed / 2:
                break
            everything, outward = True, rules.outward
            continue
        if (everything and not swept.energy > last) or sweeps == most_sweeps:
            break
        everything = not swept.energy > last or sweeps % rules.least_sweeps == 1
        value, last_value = model_value(model, moves), value
        run = run if value < last_value else 0
        momentum, run = run / (run + 3), run + 1
        _combine(ALONE, size, before, 1 + momentum, moves, -momentum, before, null(moves))
        moves, before = before, moves
        _extrapolate(model, momentum, moves)
    if model.compliance:
        lasso.values[model.length] += bias_move(model)
    release(common.matrices.hessian)
    release(common.members)
    release(model.X.values)
    release(model.origins)
    release(room)
    return sweeps
