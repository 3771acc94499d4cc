"""Newton's method with a dense Hessian in float64: slow, plain, and the solvers' reference."""

from typing import NamedTuple

import numpy as np
import problems
from reference import dense
from scipy import linalg, special


class Optimum(NamedTuple):
    objective: float
    weights: np.ndarray
    bias: np.ndarray


def _hessian(X, p, shares, ridge):
    """Return the Hessian for parameters of shape (classes, columns), made definite."""
    classes, columns = p.shape[1], X.shape[1]
    outer = (np.sqrt(shares)[:, None, None] * p[:, :, None] * X[:, None, :]).reshape(len(X), -1)
    blocks = -(outer.T @ outer).reshape(classes, columns, classes, columns)
    for k in range(classes):
        blocks[k, :, k] = X.T @ (X * (shares * p[:, k] * (1 - p[:, k]))[:, None]) + np.diag(ridge)
    # The loss is flat when all classes move together. No step goes that way, so any curvature will do.
    each = np.arange(columns)
    blocks[:, each, :, each] += np.einsum("kjkj->kj", blocks).min(axis=0)[:, None, None]
    hessian = blocks.reshape(classes * columns, -1)
    # Large duplicated columns leave only the penalty's curvature, which rounding can swamp.
    hessian[np.diag_indices_from(hessian)] *= 1 + 1e-13
    return hessian


def solve(X, y, *, C=1.0, sample_weight=None, fit_bias=True, start=None):
    """Return the optimum under L2. `start`, a model, saves steps and does not change the answer."""
    X = dense(X)
    targets = np.eye(y.max() + 1)[y] if y.ndim == 1 else y
    sample_weight = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, float)
    shares = sample_weight / sample_weight.sum()
    centre = shares @ X * fit_bias
    centred = X - centre
    # Without a bias its column is zero, and a unit of curvature keeps the Hessian definite.
    design = np.column_stack([centred, np.full(len(X), float(fit_bias))])
    ridge = np.append(np.full(X.shape[1], 1 / (C * sample_weight.sum())), float(not fit_bias))

    def value(point):
        weights, bias = point[:, :-1].T, point[:, -1]
        return problems.objective(centred, targets, weights, bias, C=C, sample_weight=sample_weight)

    point = np.zeros((targets.shape[1], design.shape[1]))
    if start is not None:
        point[:] = np.column_stack([start.weights.T, start.bias + centre @ start.weights])
    for _ in range(500):
        point -= point.mean(axis=0)
        p, current = special.softmax(design @ point.T, axis=1), value(point)
        gradient = ((p - targets).T * shares) @ design + ridge * point
        factor = linalg.cho_factor(_hessian(design, p, shares, ridge), overwrite_a=True)
        step = linalg.cho_solve(factor, gradient.ravel()).reshape(point.shape)
        decrement = np.vdot(gradient, step)
        if decrement <= 1e-12 * current + 1e-15:
            point -= step
            weights = point[:, :-1].T
            return Optimum(value(point), weights, point[:, -1] - centre @ weights)
        length = 1.0
        while value(point - length * step) > current - 1e-4 * length * decrement and length > 1e-12:
            length /= 2
        point -= length * step
    raise AssertionError("The Newton reference did not converge.")
