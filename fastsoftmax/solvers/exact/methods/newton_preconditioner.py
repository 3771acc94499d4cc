"""An inverse for a `NewtonSystem`: an exact one on the stiffest columns, plus a rough one on all."""

import numpy as np

from fastsoftmax.kernels.fitting.supports import whole_columns
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.problem.hessian.among_rows import RowsInverse, rank_terms
from fastsoftmax.problem.hessian.cholesky import Cholesky
from fastsoftmax.problem.hessian.preconditioner import Operator
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.methods.newton_system import NewtonSystem
from fastsoftmax.solvers.exact.plan import newton_cg
from fastsoftmax.support.arrays import Array


def _factorise_block(system: NewtonSystem, columns: Array) -> tuple[Array, Cholesky]:
    """The places of some columns' parameters but the references, and a factor of their equations."""
    objective, layout = system.here.objective, system.here.objective.layout
    support, features = whole_columns(layout, columns), columns[columns < layout.features]
    own = np.broadcast_to(system.penalty.diagonal, layout[:2])[features]
    blocks = (own + system.damping[features, None])[:, :, None] * np.eye(layout.classes)
    blocks -= own[:, :, None] * (own * system.level_inverses[features, None])[:, None]
    for a, b in zip(system.penalty.pair, reversed(system.penalty.pair), strict=True):
        blocks -= a[features, :, None] * b[features, None] / 2
    matrix = objective.exact_hessian(system.here.parameters, support, system.cushion)
    within = np.arange(len(features))
    matrix.reshape(layout.classes, len(columns), layout.classes, len(columns))[:, within, :, within] += blocks
    places = support.places
    kept = np.flatnonzero(places != system.references[support.columns])
    matrix, jitter = matrix[np.ix_(kept, kept)], 10 * plan.FLAT_PIVOT
    sizes = matrix.diagonal() + system.bias_damping * (support.columns[kept] == layout.features)
    np.fill_diagonal(matrix, sizes * (1 + jitter))
    return places[kept], Cholesky.of(matrix, np.sqrt(np.maximum(sizes, 0)), jitter / 4)


def _among_rows(system: NewtonSystem) -> Operator | None:
    """If the rows are few, and few of their terms matter."""
    objective, layout = system.here.objective, system.here.objective.layout
    if not newton_cg.has_few_rows(objective):
        return None
    own = system.penalty.diagonal + system.damping[:, None]
    losses = np.append(layout.weights(system.diagonal).max(axis=1), layout.bias(system.diagonal).max())
    diagonal = np.vstack([own, np.full(own.shape[1], system.bias_damping)])
    diagonal += newton_cg.LEAST_DIAGONAL_SHARE * losses[:, None]
    terms = rank_terms(objective.data, system.here.parameters, system.cushion, diagonal)
    count = newton_cg.terms_to_keep(terms.leverages)
    return RowsInverse(layout, terms, count, diagonal).apply if count else None


def _by_class(system: NewtonSystem) -> Operator:
    """A block for each class, from a sample.

    Under L1 that misses one direction of each feature: all its free weights moving together, against those
    that the barrier holds at zero. It gets the inverse that it would have if every row had the same
    probabilities, by Sherman and Morrison's formula.
    """
    objective, diagonal = system.here.objective, system.penalty.diagonal
    objective.layout.bias(ridge := aligned_copy(system.ridge))[:] = max(
        system.bias_damping, plan.LEAST_CURVATURE
    )
    system.curvature.renew_for_solve(system.here, ridge, system.moments, system.cushion)
    inverse = system.curvature.inverse
    if diagonal.shape[1] == 1:
        return inverse
    losses = objective.layout.weights(system.diagonal) + system.damping[:, None]
    held = diagonal / (diagonal + losses)
    curvatures, held = np.einsum("jc,jc->j", held, losses), objective.vector_of(held)
    inverses = 1 / np.where(curvatures > 0, curvatures, np.inf)

    def apply(residual: Array, out: Array) -> None:
        inverse(residual, out)
        objective.feature_combine(out, None, out, objective.feature_dots(held, residual) * inverses, held)

    return apply


class NewtonPreconditioner:
    def __init__(self, system: NewtonSystem) -> None:
        objective, timed = system.here.objective, system.curvature.trace.timed
        self._system = system
        self.columns = newton_cg.stiff_columns(
            objective, objective.layout.weights(system.diagonal).max(axis=1)
        )
        self._places, self._factor = timed("Hessian", _factorise_block, system, self.columns)
        self._rough = timed("factorise", _among_rows, system) or _by_class(system)

    def add_block_step(self, residual: Array, step: Array) -> None:
        """Add the step on the stiffest columns alone that removes their part of a residual."""
        step[self._places] += self._factor.solve(residual[self._places])

    def apply(self, residual: Array, out: Array) -> None:
        objective, system = self._system.here.objective, self._system
        system.curvature.trace.timed("precondition", self._rough, residual, out)
        references, bias = out[system.references], objective.layout.bias(out)
        objective.feature_combine(out, None, out, -references[:-1], system.ones)
        bias -= references[-1]
        self.add_block_step(residual, out)
        bias[objective.fixed_biases] = 0
