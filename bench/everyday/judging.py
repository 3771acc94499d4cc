"""What every everyday race shares: the objective, the target gap, and a line of results."""

from typing import Any, NamedTuple

import numpy as np

from tests.problems import objective

GAP = 1e-4
# Long enough for the last contender's idle threads to stop spinning.
PAUSE_SECONDS = 0.2


class Result(NamedTuple):
    name: str
    shape: tuple[int, ...]
    seconds: float
    gap: float
    peer: str
    peer_seconds: float

    @property
    def lead(self) -> float:
        return self.peer_seconds / self.seconds


def shape_of(X: Any, y: np.ndarray) -> tuple[int, ...]:
    return *X.shape, y.max() + 1


def sklearn_objective(
    X: Any, y: np.ndarray, coef: np.ndarray, intercept: np.ndarray, C: float, l1_ratio: float = 0.0
) -> float:
    """In float64. With two classes there is one line of coefficients."""
    if len(coef) == 1:
        coef, intercept = np.vstack([0 * coef, coef]), np.append(0, intercept)
    return objective(X, y, coef.T, intercept, C=C, l1_ratio=l1_ratio)
