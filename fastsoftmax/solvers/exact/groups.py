"""The grouped penalty, on whole vectors of parameters and in the exact Hessian's quadratic model.

It is smooth wherever a feature's weights are not all zero. There it has the slope λ u along their direction
u, no curvature along u, and the curvature λ / length across it. The half-space of u takes the place of L1's
orthant.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.fitting.algebra import TINY, combine
from fastsoftmax.kernels.fitting.matrix_lasso import Lasso, run_sweep_matrix
from fastsoftmax.kernels.operands.layout import aligned_copy, aligned_zeros, lay_out
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.problem.hessian.dense import multiply
from fastsoftmax.problem.hessian.exact import Listed
from fastsoftmax.problem.objective import Objective
from fastsoftmax.solvers.exact.active_set import ActiveSetRules, QuadraticModel, Solution, minimise
from fastsoftmax.support.arrays import Array


def _over(top: Array | float, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(bottom.shape), where=bottom > 0)


class Sides:
    """At a point: each penalised feature's direction, or the one in which it would leave zero."""

    def __init__(
        self, objective: Objective, l1: float, x: Array, gradient: Array, pseudo_gradient: Array
    ) -> None:
        """It fills the pseudo-gradient."""
        self._objective, self._kinks = objective, (kinks := objective.per_feature(l1))
        self.lengths, slopes = objective.feature_lengths(x), objective.feature_lengths(gradient)
        self._at_zero = at_zero = (self.lengths == 0) & (kinks > 0)
        self.excess = np.maximum(slopes - kinks, 0) * at_zero
        self.units = objective.zeros()
        objective.feature_combine(
            self.units, _over(kinks > 0, self.lengths), x, -_over(self.excess > 0, slopes), gradient
        )
        pseudo_gradient[:] = gradient
        objective.feature_combine(pseudo_gradient, ~at_zero | (self.excess > 0), gradient, kinks, self.units)

    def confine(self, moved: Array) -> None:
        """A feature that would turn about stops at zero, and one leaves zero only straight downhill."""
        along = self._objective.feature_dots(moved, self.units)
        kept = (self._kinks == 0) | ((along > 0) & ~self._at_zero)
        self._objective.feature_combine(moved, kept, moved, np.maximum(along, 0) * self._at_zero, self.units)

    def add_turn(self, other: "Sides", change: Array, step: Array) -> float:
        """Add the penalty's share to a change of gradient, and return that share's product with the step."""
        objective, kinks = self._objective, self._kinks * (self.lengths > 0) * (other.lengths > 0)
        turn = objective.zeros()
        objective.feature_combine(turn, kinks, other.units, -kinks, self.units)
        combine(change, 1.0, change, 1.0, turn)
        return combine(None, 1.0, turn, z=step)


class Bend:
    """The penalty's curvature at a point. `own` is about that of the loss in each feature's weights."""

    def __init__(self, objective: Objective, l1: float, sides: Sides, own: Array) -> None:
        self._objective, self._units = objective, sides.units
        across = _over(objective.per_feature(l1), sides.lengths + _over(sides.excess, own))
        self._shrink = np.sqrt(_over(own, own + across))
        self._shrink[across == 0] = 1

    def shrunk(self, vector: Array, out: Array) -> Array:
        """On both sides of the loss's preconditioner, this makes it one for the loss and the penalty."""
        along = self._objective.feature_dots(vector, self._units)
        out[self._objective.layout.bias_start :] = vector[self._objective.layout.bias_start :]
        self._objective.feature_combine(out, self._shrink, vector, (1 - self._shrink) * along, self._units)
        return out


class GroupRules(NamedTuple):
    dampings: tuple[float, ...]  # to try in turn, while the model promises more than the whole objective
    most_rounds: int
    sweeps: int  # before each step on the face
    lengths: tuple[float, ...]  # of that step, to try in turn
    settled: float  # the share of the fall so far that a last step may promise
    rounding: float  # a fall counts as at least this share of the objective
    most_pinned: int  # groups, one after another, after a step that turns some about
    turn: float  # the share of its length that a last step may move a group by


class _GroupedModel:
    """A `QuadraticModel` over whole columns, whose L1 part is grouped. Arrays are (classes, columns)."""

    def __init__(self, model: QuadraticModel, classes: int) -> None:
        self.model, self.shape = model, (classes, len(model.x) // classes)
        self.x, self.kinks = model.x.reshape(self.shape), model.l1[: self.shape[1]]
        size, pitch = len(model.x), lay_out(len(model.x), 1, False, 8).pitch
        self._matrix = aligned_zeros((size + 3) * pitch, FLOAT64).reshape(-1, pitch)
        self._matrix[:size, :size] = model.hessian + np.diag(model.l2)
        self._lasso = Lasso(size, self.shape[1], pitch, *self._matrix[size : size + 3])
        self._lasso.kinks[:size] = model.l1

    def loss_slopes(self, values: Array) -> Array:
        return self.model.gradient + multiply(self.model.hessian, (values - self.x).ravel())

    def changes(self, values: Array) -> tuple[float, float]:
        """From x: the change without the loss's curvature, and that curvature."""
        model, step = self.model, (values - self.x).ravel()
        lengths = np.linalg.norm(values, axis=0) + np.linalg.norm(self.x, axis=0)
        growth = ((values - self.x) * (values + self.x)).sum(axis=0) / np.maximum(lengths, TINY)
        change = (step * (model.gradient + model.l2 * (model.x + step / 2))).sum() + (
            self.kinks * growth
        ).sum()
        return float(change), float((step * multiply(model.hessian, step)).sum())

    def value(self, values: Array) -> float:
        change, curvature = self.changes(values)
        return change + curvature / 2

    def swept(self, values: Array, sweeps: int) -> Array:
        lasso = self._lasso
        lasso.values[: lasso.length] = values.ravel()
        lasso.slopes[: lasso.length] = self.loss_slopes(values) + self.model.l2 * values.ravel()
        for _ in range(sweeps):
            run_sweep_matrix[FLOAT64](lasso, self._matrix)
        return self.levelled(aligned_copy(lasso.values[: lasso.length]).reshape(self.shape))

    def levelled(self, values: Array) -> Array:
        return values - values.mean(axis=0) * (self.kinks > 0)

    def face_step(self, values: Array, rules: ActiveSetRules) -> tuple[Array, Solution]:
        """Newton's step on the groups that are not zero, and its solution."""
        model, (classes, _), lengths = self.model, self.shape, np.linalg.norm(values, axis=0)
        moving = (lengths > 0) | (self.kinks == 0)
        free, count = np.tile(moving, classes), np.count_nonzero(moving)
        units, kinks = (values * _over(1, lengths))[:, moving], self.kinks[moving]
        hessian = model.hessian[np.ix_(free, free)]
        # Without the direction that is level across the classes, along which the loss is flat too.
        across = np.eye(classes) - 1 / classes - units.T[:, :, None] * units.T[:, None]
        groups = np.arange(count)
        hessian.reshape(classes, count, classes, count)[:, groups, :, groups] += (
            _over(kinks, lengths[moving])[:, None, None] * across
        )
        face = QuadraticModel(
            Listed(model.listed.columns[free], model.listed.classes[free]),
            hessian,
            self.loss_slopes(values)[free] + (kinks * units).ravel(),
            values.ravel()[free],
            np.zeros(free.sum()),
            model.l2[free],
            model.scales[free],
            model.noise[free],
        )
        solution, step = minimise(face, classes, rules), np.zeros(self.shape)
        step[:, moving] = solution.step.reshape(classes, count)
        return self.levelled(step), solution

    def _moved(self, values: Array, step: Array) -> Array:
        """A group that would turn about stops at zero."""
        return (values + step) * ((self.kinks == 0) | (((values + step) * values).sum(axis=0) > 0))

    def trials(
        self, values: Array, step: Array, rules: ActiveSetRules, groups: GroupRules
    ) -> Iterator[Array]:
        """Points to try in turn. Where columns nearly repeat, the rest make up for a group that stops."""
        yield self._moved(values, step)
        face, onward = values, step
        for _ in range(groups.most_pinned):
            rates = _over(-(face * onward).sum(axis=0) * (self.kinks > 0), (face**2).sum(axis=0))
            if not rates.max() >= 1:
                break
            face = (face + onward / rates.max()) * (np.arange(len(rates)) != rates.argmax())
            onward = self.face_step(face, rules)[0] if face.any() else face
            yield self._moved(face, onward)
        for length in groups.lengths:
            yield self._moved(values, length * step)
            yield self._moved(face, length * onward)


@np.errstate(over="ignore", invalid="ignore")  # a step that overflows has no decrease, and is not taken
def _minimise(
    model: QuadraticModel, classes: int, rules: ActiveSetRules, groups: GroupRules, most: float
) -> Solution:
    """Sweeps choose the groups, and Newton's steps settle them. A fall of twice `most` ends it."""
    problem = _GroupedModel(model, classes)
    values, value, exact, rounds = problem.x, 0.0, not len(model.x), 0
    while not exact and rounds < groups.most_rounds and -value < 2 * most:
        rounds, before = rounds + 1, value
        if (reached := problem.value(swept := problem.swept(values, groups.sweeps))) < value:
            values, value = swept, reached
        lengths, step, solution = np.linalg.norm(values, axis=0), np.zeros(problem.shape), None
        if lengths.any() or not problem.kinks.all():
            step, solution = problem.face_step(values, rules)
        slopes = problem.loss_slopes(values).reshape(problem.shape)
        noise = np.linalg.norm(model.noise.reshape(problem.shape), axis=0)
        steady = np.where(
            lengths > 0,
            np.linalg.norm(step, axis=0) <= groups.turn * lengths,
            np.linalg.norm(slopes, axis=0) <= problem.kinks + noise,
        )
        whole = values + step
        for trial in problem.trials(values, step, rules, groups):
            if (reached := problem.value(trial)) < value:
                values, value = trial, reached
                break
        promised, solved = (0.0, True) if solution is None else (solution.decrease, solution.exact)
        done = promised <= groups.settled * max(-value, groups.rounding * most) or not value < before
        exact = bool(solved and done and steady[problem.kinks > 0].all())
        if exact:  # rounding may hide this step's gain, but the proof must see how far it moves the scores
            values = whole
        elif not value < before:
            break
    change, curvature = problem.changes(values)
    left = promised if rounds else 0.0
    return Solution(
        (values - problem.x).ravel(), abs(left) - change, max(curvature, 0.0), exact, None, rounds
    )


def minimise_groups(
    model: QuadraticModel, classes: int, rules: ActiveSetRules, groups: GroupRules, value: float
) -> Solution:
    """Saturated rows make the model all but linear. Levenberg–Marquardt damping then keeps it in reach."""
    solution = _minimise(model, classes, rules, groups, value)
    for damping in groups.dampings:
        if solution.decrease <= 2 * value:
            break
        squares = np.diag(damping * model.scales[: len(model.x) // classes] ** 2)
        damped = model._replace(hessian=model.hessian + np.kron(np.eye(classes) - 1 / classes, squares))
        solution = _minimise(damped, classes, rules, groups, value)._replace(exact=False)
    return solution
