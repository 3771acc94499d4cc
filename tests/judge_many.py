"""An independent float64 opinion on a problem of `dirty_many`: a lower objective, and separation.

It takes Newton steps of two kinds from a given point: exact ones on a few of the table's columns, along their
principal axes, and ones on all the weights by SciPy's conjugate gradients.
"""

import judge
import numpy as np
from scipy import linalg, optimize, sparse, special
from scipy.sparse.linalg import LinearOperator, cg

# An exact step moves at most this many parameters, or three columns and the bias.
MOST_PARAMETERS = 400


class Objective(judge.Objective):
    def __init__(self, X, y, table, **options):
        labels = y if y.ndim == 1 else y.argmax(axis=1)
        super().__init__(X[:, :table].toarray(), labels, features=X.shape[1], **options)
        self.table, self.rest = table, X[:, table:]
        self.whole = sparse.hstack([X, np.ones((len(y), 1))], "csr")
        if self.whole.nnz > np.prod(self.whole.shape) / 4:
            self.whole, self.rest = self.whole.toarray(), self.rest.toarray()
        self.targets = np.eye(labels.max() + 1)[y] if y.ndim == 1 else y

    def moves(self, point):
        rest = self.rest @ point[self.table : -1]
        rest -= rest[np.arange(len(rest)), self.y, None]
        return super().moves(np.vstack([point[: self.table], point[-1]])) + rest

    def loss(self, scores):
        return super().loss(scores) - self.shares @ (self.targets * scores).sum(axis=1)

    def _model(self, point):
        """Probabilities, the shortest subgradient, the weights that may move, and L1's curvature."""
        p = special.softmax(self.scores(point), axis=1)
        slopes = self.whole.T @ (self.shares[:, None] * (p - self.targets)) + self.l2 * point
        sizes, steepness = self.sizes(point) + 0 * point, self.sizes(slopes) + 1e-300
        excess = slopes * np.maximum(1 - self.l1 / steepness, 0)
        slopes = np.where(sizes > 0, slopes + self.l1 * point / (sizes + 1e-300), excess)
        free = (sizes > 0) | (excess != 0)
        return p, slopes, free, np.where(sizes > 0, self.l1 / (sizes + 1e-300), 0)

    def _table_step(self, point, columns):
        p, slopes, free, bends = self._model(point)
        x, classes = self.design[:, columns], point.shape[1]
        root = np.sqrt(self.shares * (1 - p.max(axis=1)) + 1e-300)[:, None]
        ridges = (self.l2 + bends / 100 + 1e30 * ~free)[columns]
        sizes = np.linalg.norm(root * x, axis=0) + 1e-150
        stacked = np.vstack([root * x / sizes, np.diag(np.sqrt(ridges.min(axis=1)) / sizes + 1e-14)])
        axes = np.linalg.inv(linalg.qr(stacked, mode="r")[0][: len(columns)]) / sizes[:, None]
        x = x @ axes * np.sqrt(self.shares)[:, None]
        across = (p[:, :, None] * x[:, None]).reshape(len(x), -1)
        within = (across.T @ x).reshape(classes, len(columns), -1) + np.einsum(
            "ja,jc,jb->cab", axes, ridges, axes
        )
        hessian = linalg.block_diag(*within) - across.T @ across
        scales = np.sqrt(abs(hessian.diagonal())) + 1e-150
        hessian = hessian / scales / scales[:, None] + 1e-11 * np.eye(len(scales))
        solved = np.linalg.solve(hessian, -(slopes[columns].T @ axes).ravel() / scales) / scales
        step = np.zeros_like(point)
        step[columns] = axes @ solved.reshape(classes, -1).T
        return step * free

    def _whole_step(self, point):
        p, slopes, free, bends = self._model(point)
        ridges = self.l2 + bends * (1 if self.grouped else 0.01)
        diagonal = (self.whole**2).T @ (self.shares[:, None] * p * (1 - p)) + ridges
        scales = free / np.sqrt(diagonal + 1e-30)

        def multiply(vector):
            step = vector.reshape(point.shape) * scales
            moves = self.whole @ step
            moves = p * (moves - (p * moves).sum(axis=1, keepdims=True)) * self.shares[:, None]
            return ((self.whole.T @ moves + ridges * step) * scales).ravel() + 1e-9 * vector

        operator = LinearOperator((point.size, point.size), multiply, dtype=float)
        return (
            cg(operator, -(slopes * scales).ravel(), rtol=1e-3, maxiter=50)[0].reshape(point.shape) * scales
        )

    def _searched(self, point, step):
        """The best of some lengths, with and without weights stopping at zero."""
        if not np.isfinite(step).all():
            return point
        lengths, scores, moves = 4.0 ** np.arange(-4, 3), self.scores(point), self.moves(step)
        values = [self.loss(scores + each * moves) + self.penalty(point + each * step) for each in lengths]
        trials = [point + lengths[np.argmin(np.nan_to_num(values, nan=np.inf))] * step]
        if self.l1.any():
            trials.append(np.where((self.l1 > 0) & (point * (point + step) < 0), 0, point + step))
        return min([point, *trials], key=self)

    def least(self, point):
        """The table's columns go in overlapping runs from the last, where the faults are."""
        width = max(MOST_PARAMETERS // point.shape[1], 3)
        for end in (self.table, self.table - width + 1, self.table):
            columns = np.append(np.arange(max(end - width, 0), end), -1)
            point = self._searched(point, self._table_step(point, columns))
            point = self._searched(point, self._whole_step(point))
        return self(point)


def _has_outlying_class(X, y):
    """Whether a hyperplane has one of the smallest classes on one side, and the rest on the other."""
    design = np.column_stack([(X - np.median(X, axis=0)) / (X.std(axis=0) + 1e-300), np.ones(len(y))])
    for label in np.argsort(np.bincount(y))[:3]:
        margins = design * np.where(y == label, 1, -1)[:, None]
        if optimize.linprog(
            np.zeros(design.shape[1]), -margins, -np.ones(len(y)), bounds=(None, None)
        ).success:
            return True
    return False


def is_separable(problem, free):
    """By the columns without a penalty. None if the linear program would be too large."""
    _, X, y, _, table, anchors = problem
    if y.ndim == 2 or not free.any():
        return False
    if anchors is not None:
        columns = judge.with_fills_as_flags(X[:, :table].toarray(), y)
        return judge.is_separable(columns - columns[anchors], y)
    if not free.all():
        return judge.is_separable(X[:, free].toarray(), y)
    return _has_outlying_class(X.toarray(), y) or None
