"""The minimum of a quadratic plus the lengths of groups of its variables (Yuan and Lin, 2006).

Every class lists the same `width` columns, so group j is the variables j, j + width and so on. Block
coordinate descent finds which groups are zero. The rest is smooth, and takes Newton's steps.
"""

from fastsoftmax.kernels.fitting.algebra import TINY, add_multiple
from fastsoftmax.kernels.fitting.cholesky import factorise_scaled, solve
from fastsoftmax.kernels.fitting.matrix_lasso import Lasso, Matrices, SolveRules, enough, relaxation
from fastsoftmax.kernels.runtime.compiler import Floats, float64_entry, inlined, serial
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    clear,
    lanes,
    magnitude,
    maximum,
    release,
    round_up,
    sqrt,
)

# A step on the face is cut at most this often.
MOST_CUTS = 6


@serial
def group_dot(a: Floats, b: Floats, count: int, step: int) -> float:
    total = 0.0
    for c in range(count):
        total += a[c * step] * b[c * step]
    return total


@serial
def group_length(values: Floats, count: int, step: int) -> float:
    return sqrt(group_dot(values, values, count, step))


@inlined
def _set(lasso: Lasso, hessian: Floats, a: int, value: float) -> float:
    """Move one variable, and return its curvature times the move squared."""
    line, move = hessian + a * lasso.pitch, value - lasso.values[a]
    if move:
        lasso.values[a] = value
        add_multiple(lasso.slopes, move, line, 0, lasso.length)
    return move * move * line[a]


@serial
def _sweep(lasso: Lasso, width: int, hessian: Floats, over: float, targets: Floats) -> float:
    """A group goes to zero if that is its minimum, or else takes a proximal step under Gershgorin's bound."""
    classes, energy = lasso.length // width, 0.0
    for j in range(width):
        values, slopes, kink = lasso.values + j, lasso.slopes + j, lasso.kinks[j]
        if not kink:
            for c in range(classes):
                a = c * width + j
                if hessian[a * lasso.pitch + a] > TINY:
                    step = over * lasso.slopes[a] / hessian[a * lasso.pitch + a]
                    energy += _set(lasso, hessian, a, lasso.values[a] - step)
        elif group_length(values, classes, width) or group_length(slopes, classes, width) > kink:
            bound, at_zero = TINY, 0.0
            for c in range(classes):
                line, reach = hessian + (c * width + j) * lasso.pitch + j, 0.0
                for k in range(classes):
                    reach += magnitude(line[k * width])
                slope = slopes[c * width] - group_dot(line, values, classes, width)
                bound, at_zero = maximum(reach / over, bound), at_zero + slope * slope
            for c in range(classes):
                targets[c] = values[c * width] * bound - slopes[c * width]
            length = group_length(targets, classes, 1)
            shrink = (1 - kink / length) / bound if length > kink and at_zero > kink * kink else 0.0
            for c in range(classes):
                energy += _set(lasso, hessian, c * width + j, targets[c] * shrink)
    return energy


@float64_entry
def run_group_sweep(lasso: Lasso, width: int, hessian: Floats, room: Floats) -> float:
    """One sweep, with room for a number for each class. Return Σ curvature * move²."""
    return _sweep(lasso, width, hessian, 1.0, room)


@serial
def _move_if_lower(
    lasso: Lasso, width: int, hessian: Floats, direction: Floats, length: float, room: Floats
) -> bool:
    """Go along a direction if that lowers the model. A group that would turn about stops at zero."""
    moves, products, classes, change = room, room + lasso.pitch, lasso.length // width, 0.0
    clear(products, lasso.pitch)
    for j in range(width):
        values = lasso.values + j
        before = group_length(values, classes, width)
        turns = (
            lasso.kinks[j] > 0
            and before * before + length * group_dot(values, direction + j, classes, width) <= 0
        )
        for c in range(classes):
            a = c * width + j
            moves[a] = -lasso.values[a] if turns else length * direction[a]
            if moves[a]:
                add_multiple(products, moves[a], hessian + a * lasso.pitch, 0, lasso.length)
        growth = 2 * group_dot(values, moves + j, classes, width) + group_dot(
            moves + j, moves + j, classes, width
        )
        after = 0.0 if turns else sqrt(maximum(before * before + growth, 0.0))
        change += lasso.kinks[j] * growth / maximum(before + after, TINY)
    for a in range(lasso.length):
        change += moves[a] * (lasso.slopes[a] + products[a] / 2)
    for a in range(lasso.length if change < 0 else 0):
        lasso.values[a] += moves[a]
        lasso.slopes[a] += products[a]
    return change < 0


@inlined
def _factorise_face(
    team: int, lasso: Lasso, width: int, matrices: Matrices, jitter: float, lengths: Floats
) -> None:
    """For the groups that are not at zero, with their lengths' curvature, unless they are last time's."""
    hessian, factor, free, size, same = matrices.hessian, matrices.factor, matrices.free + 1, 0, True
    classes = lasso.length // width
    for a in range(lasso.length):
        if lengths[a % width] or not lasso.kinks[a]:
            same, free[size], size = same and size < matrices.free[0] and free[size] == a, a, size + 1
    if same and size == matrices.free[0]:
        return
    matrices.free[0], pitch, groups = size, round_up(size, lanes(hessian)), size // classes
    for i in range(size):
        a, line = free[i], factor + i * pitch
        for j in range(i - i % lanes(hessian), pitch):
            line[j] = hessian[a * lasso.pitch + free[j]] if j < size else 0.0
        length = lengths[a % width]
        for c in range(classes - i // groups if lasso.kinks[a] else 0):
            along = lasso.values[a] / length * (lasso.values[a + c * width] / length)
            line[i + c * groups] += lasso.kinks[a] / length * ((c == 0) - along)
    factorise_scaled(team, factor, size, pitch, jitter, factor + (size + 1) * pitch)


@serial
def _solve_face(team: int, lasso: Lasso, width: int, matrices: Matrices, rules: SolveRules) -> None:
    hessian, factor, free = matrices.hessian, matrices.factor, matrices.free + 1
    direction = allocate(hessian, 3 * lasso.pitch)
    lengths = direction + lasso.pitch
    for j in range(width):
        lengths[j] = group_length(lasso.values + j, lasso.length // width, width)
    _factorise_face(team, lasso, width, matrices, rules.jitter, lengths)
    size, length = matrices.free[0], 1.0
    pitch = round_up(size, lanes(hessian))
    scales = factor + (size + 1) * pitch
    given, result = scales + pitch, scales + 2 * pitch
    clear(given, pitch)
    clear(direction, lasso.pitch)
    for i in range(size):
        a = free[i]
        given[i] = (
            -(lasso.slopes[a] + lasso.kinks[a] * lasso.values[a] / maximum(lengths[a % width], TINY))
            * scales[i]
        )
    solve(factor, size, pitch, given, result)
    for i in range(size):
        direction[free[i]] = result[i] * scales[i]
    for _ in range(MOST_CUTS):
        if _move_if_lower(lasso, width, hessian, direction, length, direction + lasso.pitch):
            break
        length, matrices.free[0] = length * rules.cut, 0  # the lengths have changed since the factor
    release(direction)


@serial
def solve_on_groups(
    team: int, lasso: Lasso, width: int, matrices: Matrices, rules: SolveRules, objective: float
) -> int:
    """Return the number of sweeps."""
    room = allocate(lasso.values, lasso.pitch)
    energy, sweeps = _sweep(lasso, width, matrices.hessian, 1.0, room), 1
    last = enough(rules, energy, objective)
    period = rules.least_sweeps + lasso.length // rules.parameters_per_sweep
    since = period - rules.least_sweeps if matrices.free[0] else 1
    while energy > last and sweeps < rules.most_sweeps:
        if since >= period:
            _solve_face(team, lasso, width, matrices, rules)
            since = 0
        energy = _sweep(lasso, width, matrices.hessian, relaxation(rules, since), room)
        since, sweeps = since + 1, sweeps + 1
    release(room)
    return sweeps
