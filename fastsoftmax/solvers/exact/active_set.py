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

from fastsoftmax.hessian.dense import Cholesky, multiply
from fastsoftmax.hessian.exact import Listed
from fastsoftmax.kernels.operands.layout import Array


class QuadraticModel(NamedTuple):
    """In the step s: gradient · s + s hessian s / 2 + Σ l2 (x + s)² / 2 + Σ l1 |x + s|."""

    listed: Listed
    hessian: Array
    gradient: Array
    x: Array
    l1: Array
    l2: Array
    scales: Array  # curvature is judged against at least the square of this
    noise: Array  # a slope below this may be rounding


class ActiveSetRules(NamedTuple):
    flat: float  # the share of a variable's curvature below which it is rounding
    most_rounds: int


class Solution(NamedTuple):
    step: Array
    decrease: float  # by the loss's tangent and the penalty itself
    curvature: float  # step hessian step
    exact: bool  # whether no slope above the noise is left
    flat: Array  # variables along which the model has no curvature of its own
    rounds: int


class _Problem:
    def __init__(self, model: QuadraticModel, classes: int) -> None:
        self.model, columns = model, model.listed.columns
        # Each parameter's reference; one that is not in a whole column has none, and its own number.
        order = np.lexsort((-model.hessian.diagonal(), columns))
        first = np.searchsorted(columns[order], columns)
        self.whole = np.searchsorted(columns[order], columns, "right") - first == classes
        self.reference = np.where(self.whole, order[first], np.arange(len(columns)))
        self.is_reference = self.whole & (self.reference == np.arange(len(columns)))
        self.follows = self.whole & ~self.is_reference

    def relative(self, step: Array) -> Array:
        return step - self.whole * step[self.reference]

    def _by_reference(self, values: Array, among: Array) -> Array:
        return np.bincount(self.reference, values * among, len(values))

    def loss_slopes(self, step: Array) -> Array:
        slopes = self.model.gradient + multiply(self.model.hessian, self.relative(step))
        return np.where(self.is_reference, -self._by_reference(slopes, self.follows), slopes)

    def changes(self, step: Array) -> tuple[float, float]:
        """The model's change without the loss's curvature, and that curvature."""
        (_, hessian, gradient, x, l1, l2, *_), relative = self.model, self.relative(step)
        lengths = np.where(x * (x + step) > 0, np.sign(x) * step, abs(x + step) - abs(x))
        change = gradient * relative + l2 * step * (x + step / 2) + l1 * lengths
        return float(change.sum()), float((relative * multiply(hessian, relative)).sum())

    def value(self, step: Array) -> float:
        change, curvature = self.changes(step)
        return change + curvature / 2

    def _to_basis(self, lines: Array, free: Array) -> Array:
        """A free reference moves all its column's free classes, which to the loss is the others moving back."""
        result = lines[free]
        result[self.is_reference[free]] = 0
        if len(fixed := np.flatnonzero(~free & self.follows & free[self.reference])):
            places = np.cumsum(free) - 1
            for c in np.unique(classes := self.model.listed.classes[fixed]):
                result[places[self.reference[fixed[classes == c]]]] -= lines[fixed[classes == c]]
        return result

    def newton(
        self, free: Array, loss_slopes: Array, penalty_slopes: Array, flat: float
    ) -> tuple[Array, bool, Array]:
        """The direction among the free variables, whether it is exact, and which of them are flat."""
        model, members = self.model, free & self.follows & free[self.reference]
        matrix = self._to_basis(self._to_basis(model.hessian, free).T, free)
        places = np.cumsum(free) - 1
        own, theirs = places[members], places[self.reference[members]]
        matrix[own, theirs] += model.l2[members]
        matrix[theirs, own] += model.l2[members]
        diagonal = matrix.diagonal() + (model.l2 + self._by_reference(model.l2, members))[free]
        np.fill_diagonal(matrix, diagonal)
        target = (
            -self._to_basis(loss_slopes, free)
            - (penalty_slopes + self._by_reference(penalty_slopes, members))[free]
        )
        factor = Cholesky(matrix, np.maximum(np.sqrt(abs(diagonal)), model.scales[free]), flat)
        solved, exact = factor.solve(target), True
        if factor.flat.any():
            sloping = factor.flat & (abs(target - multiply(matrix, solved)) > model.noise[free])
            if sloping.any():
                factor.release(sloping)
                solved, exact = factor.solve(target), False
        direction, flats = np.zeros(len(free)), np.zeros(len(free), bool)
        direction[free], flats[free] = solved, factor.flat
        direction[members] += solved[theirs]
        return direction, exact, flats & ~self.is_reference


def _advance(problem: _Problem, step: Array, direction: Array, sides: Array) -> tuple[Array, bool]:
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


def minimise(model: QuadraticModel, classes: int, rules: ActiveSetRules) -> Solution:
    problem, smooth = _Problem(model, classes), model.l1 == 0
    step, flat = np.zeros(len(smooth)), np.zeros(len(smooth), bool)
    arrived, exact, rounds, admitted = not len(step), True, 0, len(step)
    lengths = np.maximum(np.sqrt(model.hessian.diagonal() + model.l2), model.scales)
    while True:
        at, loss_slopes = model.x + step, problem.loss_slopes(step)
        excess = np.where(~smooth & (at == 0), abs(loss_slopes) - model.l1 - model.noise, 0)
        if (arrived and not (excess > 0).any()) or rounds >= rules.most_rounds:
            break
        entering = np.zeros(len(step), bool)
        if arrived or not rounds:  # the steepest first
            wanting = np.flatnonzero(excess > 0)
            entering[wanting[np.argsort(lengths[wanting] / excess[wanting], kind="stable")[:admitted]]] = True
        sides = np.sign(np.where(entering, -loss_slopes, at)) * ~smooth
        while True:
            free, rounds = smooth | (sides != 0), rounds + 1
            direction, exact, flat = problem.newton(
                free, loss_slopes, model.l2 * at + model.l1 * sides, rules.flat
            )
            # Those that would turn back stay out. So do those that repeat others, unless they come alone.
            refused = entering & ((direction * sides < 0) | (flat & (not exact and entering.sum() > 1)))
            if not refused.any():
                break
            admitted = max(int(entering.sum()) // 2, 1) if (refused == entering).all() else admitted
            sides[refused], entering = 0, entering & ~refused
        step, arrived = _advance(problem, step, direction, sides)
        if smooth.all():
            break
    change, curvature = problem.changes(step)
    return Solution(
        step, -change, max(curvature, 0.0), exact and arrived and not (excess > 0).any(), flat, rounds
    )
