"""The exact minimum of a quadratic model plus an L1 penalty, by a primal active-set method.

It is feature-sign search (Lee, Battle, Raina and Ng, 2007), with many weights entering or leaving at once.
Without L1 it is one solve.

Adding the same to a column's weight for every class changes no probability. So where a column is listed for
all classes, its weights are measured against those of its most curved class, the reference. An outlier that
ties some classes together then gives a large diagonal entry, and not a nearly singular matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.fitting.supports import Support
from fastsoftmax.problem.hessian.cholesky import Cholesky, multiply
from fastsoftmax.support.arrays import Array

# One model is factorised at most this many times.
_MOST_ROUNDS = 100


class QuadraticModel(NamedTuple):
    """In the step s: gradient · s + s hessian s / 2 + Σ l2 (x + s)² / 2 + Σ l1 |x + s|."""

    support: Support
    hessian: Array
    gradient: Array
    x: Array
    l1: Array
    l2: Array
    scales: Array  # curvature is judged against at least the square of this
    noise: Array  # a slope below this may be rounding


class Solution(NamedTuple):
    step: Array
    decrease: float  # by the loss's tangent and the penalty itself
    exact: bool  # whether no slope above the noise is left
    sloping: Array  # whether each variable has no curvature left, if the step is not exact
    rounds: int


class _Referenced:
    def __init__(self, model: QuadraticModel, classes: int) -> None:
        self.model, columns = model, model.support.columns
        # Each parameter's reference; one that is not in a whole column has none, and its own number.
        order = np.lexsort((-model.hessian.diagonal(), columns))
        first = np.searchsorted(columns[order], columns)
        self.whole = np.searchsorted(columns[order], columns, "right") - first == classes
        self.reference = np.where(self.whole, order[first], np.arange(len(columns)))
        self.is_reference = self.whole & (self.reference == np.arange(len(columns)))
        self.follows = self.whole & ~self.is_reference

    def relative(self, step: Array) -> Array:
        return step - self.whole * step[self.reference]

    def by_reference(self, values: Array, among: Array) -> Array:
        return np.bincount(self.reference, values * among, len(values))

    def loss_slopes(self, step: Array) -> Array:
        slopes = self.model.gradient + multiply(self.model.hessian, self.relative(step))
        return np.where(self.is_reference, -self.by_reference(slopes, self.follows), slopes)

    def changes(self, step: Array) -> tuple[float, float]:
        """The model's change without the loss's curvature, and that curvature."""
        (_, hessian, gradient, x, l1, l2, *_), relative = self.model, self.relative(step)
        change = gradient * relative + l2 * step * (x + step / 2)
        if l1.any():
            change += l1 * np.where(x * (x + step) > 0, np.sign(x) * step, abs(x + step) - abs(x))
        return float(change.sum()), float((relative * multiply(hessian, relative)).sum())

    def value(self, step: Array) -> float:
        change, curvature = self.changes(step)
        return change + curvature / 2


class Face:
    """The model with only some variables free, factorised.

    A free reference moves all its column's free classes. To the loss, that is the others moving back.
    """

    def __init__(self, problem: _Referenced, free: Array, flat: float) -> None:
        model, reference, places = problem.model, problem.reference, np.cumsum(free) - 1
        self._problem, self._free, led = problem, free, problem.follows & free[reference]
        self._members, fixed = led & free, np.flatnonzero(led & ~free)
        self._leaders = places[reference[self._members]]
        classes = model.support.classes[fixed]
        by_class = (fixed[classes == c] for c in sorted({*classes.tolist()}))
        self._fixed = [(each, places[reference[each]]) for each in by_class]
        self._matrix = matrix = self._of_loss(self._of_loss(model.hessian).T)
        matrix[places[self._members], self._leaders] += model.l2[self._members]
        matrix[self._leaders, places[self._members]] += model.l2[self._members]
        diagonal = matrix.diagonal() + self._of_penalty(model.l2)
        np.fill_diagonal(matrix, diagonal)
        self._factor = Cholesky.of(matrix, np.maximum(np.sqrt(abs(diagonal)), model.scales[free]), flat)
        self.flat = np.zeros(len(free), bool)
        self.flat[free] = self._factor.flat & ~problem.is_reference[free]

    def _of_loss(self, lines: Array) -> Array:
        result = lines[self._free]
        result[self._problem.is_reference[self._free]] = 0
        for fixed, leaders in self._fixed:
            result[leaders] -= lines[fixed]
        return result

    def _of_penalty(self, values: Array) -> Array:
        return (values + self._problem.by_reference(values, self._members))[self._free]

    def _direction(self, solved: Array) -> Array:
        direction = np.zeros(len(self._free))
        direction[self._free] = solved
        direction[self._members] += solved[self._leaders]
        return direction

    def newton(self, loss_slopes: Array, penalty_slopes: Array) -> tuple[Array, bool]:
        """The direction to the minimum, and whether it is exact: no flat variable has a slope."""
        factor, target = self._factor, -self._of_loss(loss_slopes) - self._of_penalty(penalty_slopes)
        solved = factor.solve(target)
        if factor.flat.any():
            residuals = abs(target - multiply(self._matrix, solved))
            if (sloping := factor.flat & (residuals > self._problem.model.noise[self._free])).any():
                factor.release(sloping)
                return self._direction(factor.solve(target)), False
        return self._direction(solved), True


def _advance(problem: _Referenced, step: Array, direction: Array, sides: Array) -> tuple[Array, bool]:
    """Go along a direction, with weights stopping at zero. Say whether none had to."""
    x = problem.model.x
    crossing = sides * (x + step + direction) < 0
    if not crossing.any():
        return step + direction, True
    stops = np.full(len(x), np.inf)
    stops[crossing] = -(x + step)[crossing] / direction[crossing]
    # Up to the first crossing the model is sure to fall. Then try twice as many each time.
    lengths, best = np.append(np.sort(stops[crossing]), 1.0), (math.inf, step)
    for passed in np.minimum(2 ** np.arange(len(lengths).bit_length() + 1), len(lengths)):
        trial = np.where(stops <= lengths[passed - 1], -x, step + lengths[passed - 1] * direction)
        if not (value := problem.value(trial)) < best[0]:
            break
        best = value, trial
    return best[1], False


def _search_signs(problem: _Referenced, flat: float) -> tuple[Array, bool, Face | None, int]:
    """The step, whether it is exact, its face, and the rounds that it took."""
    model, smooth = problem.model, problem.model.l1 == 0
    step, face = np.zeros(len(smooth)), None
    arrived, exact, rounds, admitted = not len(step), True, 0, len(step)
    lengths = np.maximum(np.sqrt(model.hessian.diagonal() + model.l2), model.scales)
    while True:
        at, loss_slopes = model.x + step, problem.loss_slopes(step)
        excess = abs(loss_slopes) - model.l1 - model.noise
        wanting = np.flatnonzero(~smooth & (at == 0) & (excess > 0))
        if (arrived and not len(wanting)) or rounds >= _MOST_ROUNDS:
            return step, exact and arrived and not len(wanting), face, rounds
        entering = np.zeros(len(step), bool)
        if arrived or not rounds:  # the steepest first
            entering[wanting[np.argsort(lengths[wanting] / excess[wanting], kind="stable")[:admitted]]] = True
        sides = np.sign(np.where(entering, -loss_slopes, at)) * ~smooth
        while True:
            free, rounds = smooth | (sides != 0), rounds + 1
            face = Face(problem, free, flat)
            direction, exact = face.newton(loss_slopes, model.l2 * at + model.l1 * sides)
            # Those that would turn back stay out. So do those that repeat others, unless they come alone.
            refused = entering & ((direction * sides < 0) | (face.flat & (not exact and entering.sum() > 1)))
            if not refused.any():
                break
            admitted = max(int(entering.sum()) // 2, 1) if (refused == entering).all() else admitted
            sides[refused], entering = 0, entering & ~refused
        step, arrived = _advance(problem, step, direction, sides)


@np.errstate(over="ignore", invalid="ignore")  # a step that overflows has no decrease, and is not taken
def minimise(model: QuadraticModel, classes: int, flat: float) -> Solution:
    """A variable is flat if rounding leaves it under that share of its curvature."""
    problem, rounds = _Referenced(model, classes), 1
    if model.l1.any():
        step, exact, face, rounds = _search_signs(problem, flat)
    else:
        face = Face(problem, model.l1 == 0, flat)
        step, exact = face.newton(model.gradient, model.l2 * model.x)
    sloping = np.zeros(len(step), bool) if exact or face is None else face.flat
    return Solution(step, -problem.changes(step)[0], exact, sloping, rounds)
