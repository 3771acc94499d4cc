"""The penalty made smooth by a log barrier, for a primal-dual interior-point method.

With λ the L1 part's strength, λ‖w‖ is the least λt with ‖w‖ ≤ t. The barrier -μ log(t² - ‖w‖²) keeps t above
‖w‖, at t = a + √(a² + ‖w‖²) for the width a = μ / λ (Koh, Kim and Boyd, 2007). The slope is then λ w / t.
Newton's method converges from much further if w / t in the curvature is an unknown of its own, the dual
(Chan, Golub and Mulet, 1999).

A group is one weight, or a feature's weights under the grouped penalty. Arrays are (features, classes).
"""

from typing import NamedTuple

import numpy as np

from fastsoftmax.solvers.exact.plan.newton_cg import DUAL_SLACK, LEAST_SLACK
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.support.arrays import Array


class PenaltyModel(NamedTuple):
    """Slopes, and the curvature: a diagonal, less (a bᵀ + b aᵀ) / 2 within each group for a pair (a, b)."""

    slopes: Array
    diagonal: Array  # it may have one column for all classes
    pair: tuple[Array, ...] = ()


def _feature_dots(a: Array, b: Array) -> Array:
    return np.einsum("jc,jc->j", a, b)[:, None]


class Barrier:
    """The L1 part of a penalty, smoothed. It adds about `gap` to f - f*, which is μ for each group."""

    def __init__(self, here: Point, gap: float) -> None:
        objective, penalty = here.objective, here.penalty
        self._grouped = penalty.grouped or not penalty.l1
        self._l1, self._l2 = (objective.per_feature(each)[:, None] for each in (penalty.l1, penalty.l2))
        self._kinked = self._l1 > 0
        self.groups = int(self._kinked.sum()) * (1 if self._grouped else objective.layout.classes)
        self.gap = gap if self.groups else 0.0
        pulls = -objective.layout.weights(here.gradient) / np.where(self._kinked, self._l1, np.inf)
        self._duals = self._confined(pulls, objective.layout.weights(here.parameters))

    @property
    def _mu(self) -> float:
        return self.gap / self.groups if self.groups else 1.0

    def _dots(self, a: Array, b: Array) -> Array:
        return _feature_dots(a, b) if self._grouped else a * b

    def _shape(self, weights: Array) -> tuple[Array, Array, Array]:
        """For each group: ‖w‖, √(a² + ‖w‖²), and t - ‖w‖ without cancellation."""
        widths, squares = self._mu / np.where(self._kinked, self._l1, self._mu), self._dots(weights, weights)
        lengths, roots = np.sqrt(squares), np.sqrt(widths**2 + squares)
        return lengths, roots, widths + widths**2 / (roots + lengths)

    def _confined(self, duals: Array, weights: Array) -> Array:
        """Duals that are not much nearer the unit sphere than w / t is."""
        lengths, _, spare = self._shape(weights)
        slack = np.maximum(spare / (lengths + spare) * DUAL_SLACK, LEAST_SLACK)
        return duals / np.maximum(np.sqrt(self._dots(duals, duals)) / (1 - slack), 1)

    def excess(self, weights: Array, step: Array) -> tuple[float, float]:
        """What smoothing adds to the penalty, up to a constant; and the L1 part's slope along a step."""
        if not self.groups:
            return 0.0, 0.0
        lengths, _, spare = self._shape(weights)
        heights = lengths + spare
        added = self._l1 * spare - self._mu * np.log(heights * self._l1 / self._mu + ~self._kinked)
        return float(added.sum()), float((self._dots(weights, step) * self._l1 / heights).sum())

    def model(self, weights: Array) -> PenaltyModel:
        """Of the whole penalty."""
        lengths, roots, spare = self._shape(weights)
        across = self._l1 / (lengths + spare)
        slopes = (across + self._l2) * weights
        if not self.groups:
            return PenaltyModel(slopes, self._l2)
        if self._grouped:
            return PenaltyModel(slopes, across + self._l2, (across * self._duals, weights / roots))
        return PenaltyModel(slopes, across * (1 - self._duals * weights / roots) + self._l2)

    def follow(self, weights: Array, step: Array, reached: Array) -> None:
        """Give the duals their share of Newton's step from some weights, of which a part has been taken."""
        lengths, roots, spare = self._shape(weights)
        duals = (weights + step - self._duals * self._dots(weights, step) / roots) / (lengths + spare)
        self._duals = self._confined(duals, reached)

    def prune(self, weights: Array, curvatures: Array, cost: float) -> None:
        """Set to zero the groups whose curvature on the way there is under μ, or under some cost."""
        weights *= ~(self._kinked & (self._dots(weights * curvatures, weights) < max(self._mu, cost)))
