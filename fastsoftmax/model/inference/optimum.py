"""The maximum of the likelihood against a reference class, and the inverse of its information.

Coefficients here are (columns, other classes), for centred features, with the bias last. A vector
or a matrix over them is in order of class.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting.supports import support_of
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.problem.hessian.cholesky import Cholesky
from fastsoftmax.problem.hessian.matrix import exact_hessian
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact.separation import separates
from fastsoftmax.support.arrays import Array

# A column is redundant if the earlier ones leave under this share of its spread, or only float32's rounding.
_REDUNDANT, _FLOAT32_ROUNDING = 1e-12, 2.0**-44
# A direction is flat with under this much information in all the rows, on whitened columns; or under this
# share of the most curved one's, which is rounding.
_FLAT_INFORMATION, _FLAT_SHARE = 1e-7, 1e-13
# The last step moves no score by more than this, so the Hessian is right to this share.
_SETTLED = 1e-6
_MOST_STEPS, _MOST_TRIALS = 100, 30
# A step that moves a score this far is on an exponential tail, where it is worth stretching.
_TAIL_MOVE = 0.5


class NotOptimalError(ValueError):
    """The likelihood has risen by more than a converged fit leaves."""


class Independent(NamedTuple):
    """Those that say something new, and the Gram matrix of all."""

    kept: Array
    gram: Array
    has_constant: bool  # whether they span the bias
    rounded: int  # of the others, how many differ from them by no more than float32's rounding
    bases: list[int]  # the levels that stand for their categories


def _inexact_columns(block: Block) -> tuple[Array]:
    """How many values of each column are not whole numbers that float32 holds exactly."""
    counts = np.zeros(block.layout.features)
    for _, values in block.copied_runs(block.layout.features):
        values = values.toarray() if is_sparse(values) else values
        counts += ((values % 1 != 0) | (abs(values) > 2**24)).sum(axis=0)
    return (counts,)


def independent_columns(
    objective: ScaledObjective, fit_bias: bool, categories: Sequence[range]
) -> Independent:
    """Of columns that repeat each other the first is kept, as in R and Stata.

    But of each category's features, the commonest is the one to go, for a rare base makes every level unsure.
    """
    features, classes, *_ = objective.layout
    every = np.arange(features + 1)
    # At zero scores, a class's Hessian is the Gram matrix times p (1 - p).
    gram = exact_hessian(
        objective.data.without_offsets(), objective.zeros(), support_of(objective.layout, every, 0 * every)
    )
    gram = gram * classes**2 / (classes - 1)
    order, squares = every.copy(), gram.diagonal().copy()
    means = gram[-1, :-1] + (0 if objective.center is None else objective.center)
    bases = [levels[means[levels].round(12).argmax()] for levels in categories]
    for levels, base in zip(categories, bases, strict=True):
        order[levels] = [*(level for level in levels if level != base), base]
    order = np.roll(order, 1) if fit_bias else order
    floors = np.zeros(features + 1)
    if objective.data.X.dtype == np.float32:
        raw = squares[:-1] + (0 if objective.center is None else objective.center**2)
        floors[:-1] = raw * _FLOAT32_ROUNDING * (objective.data.total(_inexact_columns)[0] > 0)
    flat, scales = np.empty(features + 1, bool), np.sqrt(np.maximum(squares, floors / _REDUNDANT))
    flat[order] = Cholesky.of(gram[np.ix_(order, order)], scales[order], _REDUNDANT).flat
    kept = np.flatnonzero(~flat & ((every < features) | fit_bias))
    return Independent(
        kept,
        gram,
        fit_bias or bool(flat[-1]),
        int((flat & (floors > 0)).sum()),
        [base for base in bases if flat[base]],
    )


def without_redundant(columns: Independent, coefficients: Array) -> Array:
    """Coefficients that give the same scores from the kept columns alone."""
    kept, gram, *_ = columns
    others, result = np.setdiff1d(np.arange(len(gram)), kept), np.zeros_like(coefficients)
    scales = np.sqrt(gram.diagonal()[kept])[:, None]
    shared = gram[np.ix_(kept, others)] @ coefficients[others] / scales
    result[kept] = (
        coefficients[kept] + np.linalg.solve(gram[np.ix_(kept, kept)] / scales / scales.T, shared) / scales
    )
    return result


class Optimum(NamedTuple):
    """The covariance is root @ root.T, for a total weight of 1. `flat` spans the directions that run away."""

    coefficients: Array
    parameters: Array
    loss: float
    root: Array
    flat: Array
    basis: Array  # all the directions, scaled as `flat`'s are


class Likelihood:
    """As a function of some columns' coefficients. The others are zero."""

    def __init__(self, objective: ScaledObjective, reference: int, kept: Array, gram: Array) -> None:
        self._objective, self._kept, layout = objective, kept, objective.layout
        others = np.delete(np.arange(layout.classes), reference)
        self._support = support_of(layout, np.tile(kept, len(others)), np.repeat(others, len(kept)))
        self._places, self._shape = self._support.places, (layout.features + 1, len(others))
        # An outlier would set the scale of its column, though its row may have no curvature.
        gram, far = gram.copy(), objective.far
        gram[far] = gram[:, far] = 0
        gram[far, far] = objective.typical[far] ** 2
        scales = np.sqrt(gram.diagonal()[kept])
        factor = np.linalg.cholesky(gram[np.ix_(kept, kept)] / scales / scales[:, None])
        self._whitening = np.linalg.inv(factor).T / scales[:, None]

    def _parameters(self, values: Array) -> Array:
        parameters = self._objective.zeros()
        parameters[self._places] = values
        return parameters

    def _whitened(self, matrix: Array, *, back: bool = False) -> Array:
        by_class = matrix.reshape(self._shape[1], len(self._kept), -1)
        return ((self._whitening if back else self._whitening.T) @ by_class).reshape(matrix.shape)

    def _spread(self, matrix: Array) -> Array:
        """With zero rows for the columns that are not kept."""
        whole = np.zeros((*self._shape[::-1], matrix.shape[1]))
        whole[:, self._kept] = matrix.reshape(self._shape[1], len(self._kept), matrix.shape[1])
        return whole.reshape(math.prod(self._shape), matrix.shape[1])

    def _search(self, values: Array, step: Array, loss: float, move: float) -> Array:
        def loss_at(length: float) -> float:
            return self._objective.data.sums(self._parameters(values + length * step)).loss

        length, reached = 1.0, loss_at(1.0) if move > _TAIL_MOVE else loss
        for _ in range(_MOST_TRIALS):
            if not reached <= loss * (1 + 1e-14):
                reached = loss_at(length := length / 2)
            elif move > _TAIL_MOVE and 1 <= length < 8 and (further := loss_at(2 * length)) < reached:
                length, reached = 2 * length, further
            else:
                break
        return values + length * step

    def maximise(self, start: Array, least_loss: float = -math.inf) -> Optimum | None:
        """Newton's method, in the directions that have any curvature. None if it does not settle."""
        objective, values, gradient = self._objective, start[self._kept].T.ravel(), self._objective.zeros()
        for _ in range(_MOST_STEPS):
            parameters = self._parameters(values)
            if (loss := objective.data.sums(parameters, gradient).loss) < least_loss:
                raise NotOptimalError
            hessian = self._whitened(self._whitened(objective.exact_hessian(parameters, self._support)).T)
            if not np.isfinite(hessian).all():
                return None
            curvatures, axes = np.linalg.eigh(hessian)
            curved = curvatures > max(_FLAT_INFORMATION / objective.rows, _FLAT_SHARE * curvatures[-1])
            directions = self._whitened(axes, back=True)
            root, flat = directions[:, curved] / np.sqrt(curvatures[curved]), directions[:, ~curved]
            step = -root @ (gradient[self._places] @ root)
            if (move := objective.largest_move(parameters, self._parameters(step))) <= _SETTLED:
                break
            values = self._search(values, step, loss, move)
        else:
            return None
        if flat.size:
            whitened = np.linalg.solve(self._whitening, values.reshape(self._shape[1], -1).T).T.ravel()
            if not separates(objective, self._parameters(flat @ (whitened @ axes[:, ~curved]))):
                return None
        coefficients = self._spread((values + step)[:, None]).reshape(self._shape[::-1]).T
        return Optimum(
            coefficients, parameters, loss, self._spread(root), self._spread(flat), self._spread(directions)
        )
