"""The minimum of a quadratic model plus L1, by coordinate descent on sparse columns.

It is the inner loop of newGLMNET (Yuan, Ho and Lin, 2012). Between sweeps comes Nesterov's momentum, which
restarts when the model rises (O'Donoghue and Candès, 2015).
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.algebra import TINY, run_combine
from fastsoftmax.kernels.fitting.column_model import (
    ColumnModel,
    Transposed,
    add_column,
    bias_move,
    column_model,
    model_value,
    slope_of,
)
from fastsoftmax.kernels.fitting.matrix_lasso import CLOSENESS, LEAST_SWEEPS, MOST_SWEEPS, Lasso
from fastsoftmax.kernels.fitting.penalty import OBJECTIVE, Point
from fastsoftmax.kernels.fitting.points import Fitting, find_roots
from fastsoftmax.kernels.fitting.supports import Support
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import Floats, inlined, serial
from fastsoftmax.kernels.runtime.pointers import null
from fastsoftmax.kernels.simd.elementary import soft_threshold
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    clear,
    magnitude,
    maximum,
    minimum,
    release,
    sqrt,
    where,
)

_combine = run_combine.function

# A weight is damped by this share of a typical pseudo-gradient, for a rare column has little curvature.
DAMPING = 0.1
# Near the end, plain sweeps and those that mend only steep slopes take turns of this many.
TURN_SWEEPS = 32
# The sweeps of one solve visit at most this many values, so that Ctrl-C is noticed.
MOST_VISITS = costs.CALL_WORK / (2 * costs.MEMORY_WORK)


class Swept(NamedTuple):
    energy: float  # Σ curvature * move²
    slack: float  # Σ |weight * its pseudo-gradient|
    excess: float  # the most that a slope has over its penalty, as a share of that


@serial
def _sweep(team: int, model: ColumnModel, moves: Floats, everything: bool, only_steep: bool) -> Swept:
    values, bias, energy, slack, excess = model.lasso.values, bias_move(model), 0.0, 0.0, 0.0
    for a in range(model.length):
        value, curvature, l1 = values[a], model.curvatures[a], model.lasso.kinks[a]
        if not (curvature > TINY and (value or everything)):
            continue
        slope = slope_of(team, model, a, bias, moves)
        slack += magnitude(value * slope + magnitude(value) * l1)
        excess = maximum(magnitude(slope) / l1 - 1, excess) if l1 else excess
        if only_steep and magnitude(slope) <= l1:
            continue
        values[a] = soft_threshold(value * curvature - slope, l1) / curvature
        move = values[a] - value
        if move:
            add_column(team, model.X, a, move, moves)
            bias -= move * model.couplings[a] * model.compliance
            energy += move * move * curvature
    return Swept(energy, slack, excess)


@serial
def _extrapolate(team: int, model: ColumnModel, momentum: float, moves: Floats) -> None:
    """The moves have already gone ahead. A weight stops at zero, and takes back its part of them."""
    values = model.lasso.values
    for a in range(model.length):
        ahead, model.previous[a] = values[a] + momentum * (values[a] - model.previous[a]), values[a]
        if ahead and ahead * values[a] <= 0:
            add_column(team, model.X, a, -ahead, moves)
            ahead = 0.0
        values[a] = ahead


@inlined
def _typical_slope(lasso: Lasso) -> float:
    """The root mean square of the pseudo-gradient."""
    squares = 0.0
    for a in range(lasso.length):
        value, slope, l1 = lasso.values[a], lasso.slopes[a], lasso.kinks[a]
        squares += (slope + where(value > 0, l1, -l1) if value else soft_threshold(slope, l1)) ** 2
    return sqrt(squares / lasso.length)


@serial
def solve_on_columns(
    team: int, fitting: Fitting, X: Transposed, support: Support, lasso: Lasso, here: Point, allowed: float
) -> int:
    """Return the number of sweeps.

    Under L1 alone the gap is the slack, plus the steepest slope's excess times all the weights' norm. So once
    the slack is well within the `allowed` gap, only that excess is worked on, which takes far fewer sweeps.
    """
    roots, objective = find_roots(team, fitting, here.parameters), here.figures[OBJECTIVE]
    model = column_model(team, fitting, X, support, lasso, roots, DAMPING * _typical_slope(lasso))
    size = (model.classes + 1) * model.pitch
    room = allocate(model.origins, 2 * size)
    clear(room, 2 * size)
    moves, before = room, room + size
    enough, everything, only_steep, run, sweeps, value = 0.0, True, False, 0, 0, 0.0
    has_neared = False
    affordable = int(MOST_VISITS / (model.X.starts[model.length] + size))
    most_sweeps = maximum(minimum(affordable, MOST_SWEEPS), LEAST_SWEEPS)
    for sweeps in range(1, most_sweeps + 1):
        swept = _sweep(team, model, moves, everything, only_steep)
        enough = swept.energy * CLOSENESS * CLOSENESS if sweeps == 1 else enough
        if only_steep and swept.excess < allowed / 2:
            break
        is_near = not fitting.penalty.l2 and swept.energy + swept.slack < allowed * objective / 3
        has_neared, only_steep = (
            has_neared or is_near,
            (only_steep or is_near) and sweeps // TURN_SWEEPS % 2 == 0,
        )
        if only_steep:
            everything, run = True, 0
            continue
        if (everything and not (has_neared or swept.energy > enough)) or sweeps == most_sweeps:
            break
        everything = not swept.energy > enough or sweeps % LEAST_SWEEPS == 1
        value, last_value = model_value(team, model, moves), value
        run = run if value < last_value else 0
        momentum, run = run / (run + 3), run + 1
        _combine(team, size, before, 1 + momentum, moves, -momentum, before, null(moves))
        moves, before = before, moves
        _extrapolate(team, model, momentum, moves)
    if model.compliance:
        lasso.values[model.length] += bias_move(model)
    release(model.X.values)
    release(model.origins)
    release(room)
    return sweeps
