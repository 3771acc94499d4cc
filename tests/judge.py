"""An independent float64 opinion on a dirty problem: the least objective it can reach, and separation.

It is Newton's method by QR, which outliers do not upset, with L1 smoothed less and less.
"""

import numpy as np
from scipy import linalg, optimize, sparse, special

# Of a wide problem, this many columns move at a time.
MOST_COLUMNS = 40
# A few linear programs never end. SciPy gives the second number as the status of one that it has stopped.
MOST_SECONDS, OUT_OF_TIME = 60, 1


class Objective:
    """Points are (features + 1, classes), with the bias last."""

    def __init__(
        self,
        X,
        y,
        C=1.0,
        l1_ratio=0.0,
        sample_weight=None,
        penalty_factor=1.0,
        offset=None,
        grouped=False,
        features=None,
    ):
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        self.design, self.y, self.shares = np.column_stack([X, np.ones(len(y))]), y, weights / weights.sum()
        strength = np.append(np.ones(features or X.shape[1]) * penalty_factor / (C * weights.sum()), 0)[
            :, None
        ]
        self.grouped = grouped
        self.offsets = 0 if offset is None else offset - offset[np.arange(len(y)), y, None]
        self.l1, self.l2 = l1_ratio * strength, (1 - l1_ratio) * strength

    def sizes(self, point):
        return np.linalg.norm(point, axis=1, keepdims=True) if self.grouped else abs(point)

    def penalty(self, point):
        return (self.l2 * point**2 / 2).sum() + (self.l1 * self.sizes(point)).sum()

    def scores(self, point):
        return self.moves(point) + self.offsets

    def moves(self, point):
        """Against each row's label. Weights are subtracted first, so that a huge value swamps nothing."""
        scores = np.empty((len(self.y), point.shape[1]))
        for label in range(point.shape[1]):
            scores[self.y == label] = self.design[self.y == label] @ (point - point[:, [label]])
        return scores

    def loss(self, scores):
        peaks = scores.max(axis=1)
        return self.shares @ (peaks + np.log(np.exp(scores - peaks[:, None]).sum(axis=1)))

    def __call__(self, point):
        return self.loss(self.scores(point)) + self.penalty(point)

    def _newton_step(self, point, columns, smoothing):
        classes, x, w = point.shape[1], self.design[:, columns], point[columns]
        p = special.softmax(self.scores(point), axis=1)
        residuals = p * (np.arange(classes) != self.y[:, None])
        residuals[np.arange(len(p)), self.y] = -residuals.sum(axis=1)
        lengths = np.hypot(self.sizes(w), smoothing[columns]) + 0 * w
        gradient = (
            x.T @ (self.shares[:, None] * residuals) + self.l2[columns] * w + self.l1[columns] * w / lengths
        )
        roots = np.sqrt(self.shares[:, None] * p)[:, :, None] * (np.eye(classes) - p[:, None])
        stacked = (x[:, None, :, None] * roots[:, :, None]).reshape(-1, w.size)
        # Against 1 / |w|, which bounds the smoothed L1 from above, a step cannot overshoot zero.
        ridge = (self.l2[columns] + self.l1[columns] / lengths).ravel()
        sizes = np.sqrt((stacked**2).sum(axis=0) + ridge) + 1e-150
        damped = np.vstack([stacked / sizes, np.diag(np.sqrt(ridge / sizes**2 + 1e-19))])
        factor = linalg.qr(damped, mode="r", check_finite=False)[0][: w.size]
        step = np.zeros_like(point)
        step[columns] = (-linalg.cho_solve((factor, False), gradient.ravel() / sizes) / sizes).reshape(
            w.shape
        )
        return step

    def _moving(self, point, turn):
        if len(point) <= MOST_COLUMNS:
            return np.arange(len(point))
        p = special.softmax(self.scores(point), axis=1)
        slopes = self.design.T @ (self.shares[:, None] * (p - np.eye(p.shape[1])[self.y])) + self.l2 * point
        excess = np.where(point == 0, np.maximum(abs(slopes) - self.l1, 0), slopes + self.l1 * np.sign(point))
        curvatures = (self.design**2).T @ (self.shares[:, None] * p * (1 - p)) + self.l2 + 1e-300
        gains = (excess**2 / curvatures).sum(axis=1)
        first = np.argsort(-abs(point * self.design.std(axis=0)[:, None]).sum(axis=1))[
            : MOST_COLUMNS // 2 * (turn % 2)
        ]
        gains[first] = gains[-1] = np.inf
        return np.argsort(-gains)[:MOST_COLUMNS]

    def improve(self, point, steps):
        """The best point found from a start, by steps that are stretched or shrunk while that helps."""
        value, idle = self(point), 0
        scales = 1 / (np.median(abs(self.design), axis=0) + self.design.std(axis=0) / 1e9 + 1e-3)[:, None]
        for turn in range(steps):
            step = self._newton_step(point, self._moving(point, turn), scales * 0.1 ** (2 + turn % 12))
            scores, moves, lengths = self.scores(point), self.moves(step), 4.0 ** np.arange(-6, 6)
            trials = [point + length * step for length in lengths]
            values = [
                self.loss(scores + length * moves) + self.penalty(each)
                for length, each in zip(lengths, trials, strict=True)
            ]
            found = trials[np.nanargmin([*values[:-1], np.fmin(values[-1], np.inf)])]
            reached = self(found)
            idle = 0 if reached < value * (1 - 1e-9) else idle + 1
            if reached < value:
                point, value = found, reached
            if idle > (6 if self.l1.any() else 1) or value < 1e-12:
                break
        return point


def conflicts(X, y):
    """Columns with values past float64's digits in rows of several labels but not all, and those labels."""
    labels = {
        column: np.unique(y[abs(X[:, column]) > 1e16]) for column in np.flatnonzero(abs(X).max(axis=0) > 1e16)
    }
    return {column: each for column, each in labels.items() if 1 < len(each) <= y.max()}


def least_objective(X, y, options, points):
    """From the best of some points; from zero; and with huge values clipped, or their rows left out."""
    objective, zero = Objective(X, y, **options), np.zeros_like(points[0])
    found = [objective.improve(min(points, key=objective), 12)]
    if len(zero) <= MOST_COLUMNS:
        found.append(objective.improve(zero, 40))
        if (huge := (abs(X) > 1e7).any(axis=1)).any() and not huge.all():
            weights = options.get("sample_weight", np.ones(len(y))) * ~huge
            clipped = Objective(np.clip(X, -1e10, 1e10), y, **options).improve(zero, 40)
            tied = clipped.copy()
            for column, labels in conflicts(X, y).items():
                tied[column, labels] = tied[column, labels].mean()
            found += [clipped, tied]
            found.append(
                Objective(X * ~huge[:, None], y, **options | {"sample_weight": weights}).improve(zero, 20)
            )
    return np.nanmin([objective(point) for point in found])


def with_fills_as_flags(X, y):
    """A fill value in every class leaves its column's weights too small for other values to count."""
    X = X.copy()
    for column in X.T:
        if len(np.unique(y[filled := abs(column) > 1e16])) == y.max() + 1 and np.ptp(column[filled]) == 0:
            column[:] = filled
    return X


def is_separable(X, y):
    """Whether some direction lowers a wrong class's score in some row and raises none: a linear program.

    None if that takes too long to tell.
    """
    classes, X = y.max() + 1, with_fills_as_flags(X[:, np.ptp(X, axis=0) > 0], y)
    design = X - np.array(
        [np.median(np.unique(column)) if np.unique(column).size > 2 else column.min() for column in X.T]
    )
    sizes = [np.quantile(np.unique(abs(column[column != 0])), 0.25, method="lower") for column in design.T]
    design = np.column_stack([design / sizes, np.ones(len(y))])
    design /= np.sqrt(abs(design).max(axis=1, keepdims=True).clip(max=1e8)) * (
        abs(design).max(axis=1, keepdims=True) / 1e8
    ).clip(min=1)
    rows, wrong = np.nonzero(np.arange(classes) != y[:, None])
    ones = sparse.eye_array(classes, format="csr")
    signs = (ones[y[rows]] - ones[wrong])[:, 1:]
    margins = sparse.hstack([signs * column[rows, None] for column in design.T], "csr")
    limits = optimize.LinearConstraint(margins, 0, 1)
    box, options = optimize.Bounds(-1e6, 1e6), {"time_limit": MOST_SECONDS}
    best = optimize.milp(-margins.sum(axis=0), constraints=limits, bounds=box, options=options)
    if best.status == OUT_OF_TIME:
        return None
    if best.fun is None or best.fun > -0.5:
        return False
    if (margins @ best.x).min() > -1e-10:
        return True
    # Within the default tolerance of 1e-7, one row with a large code can seem to be separated.
    both_sides = sparse.vstack([-margins, margins]), np.repeat([0, 1], margins.shape[0])
    options = {"primal_feasibility_tolerance": 1e-10, "time_limit": MOST_SECONDS}
    strict = optimize.linprog(-margins.sum(axis=0), *both_sides, bounds=(-1e6, 1e6), options=options)
    return None if strict.status == OUT_OF_TIME else bool(not strict.success or strict.fun < -0.5)
