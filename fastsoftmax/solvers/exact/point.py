"""A point of a descent, and the search along a line from it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fastsoftmax.kernels.fitting import penalty as compiled
from fastsoftmax.kernels.fitting.line_search import MOST_TRIALS, Probe, begin_search, next_trial
from fastsoftmax.kernels.fitting.penalty import FIGURES, OBJECTIVE, Penalty
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.problem.objective import Figures
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.base import Iterate
from fastsoftmax.support.arrays import Array


class Point(compiled.Point):
    """The kernels' point, which in Python also knows what it is a point of."""

    objective: ScaledObjective
    penalty: Penalty

    def __new__(
        cls, objective: ScaledObjective, penalty: Penalty, parameters: Array, *, sloped: bool = True
    ) -> Self:
        point = super().__new__(cls, parameters, objective.zeros() if sloped else None, np.zeros(FIGURES))
        point.objective, point.penalty = objective, penalty
        return point

    def another(self) -> "Point":
        """At zero, and not yet measured."""
        return Point(self.objective, self.penalty, self.objective.zeros())

    @property
    def value(self) -> float:
        return self.figures.item(OBJECTIVE)

    @property
    def iterate(self) -> Iterate:
        return Iterate(self.objective, self.parameters, Figures(*self.figures[:3].tolist()))

    def measure(self) -> None:
        self.objective.penalise(self, self.penalty, *self.objective.sums(self.parameters, self.gradient))

    def measure_start(self) -> None:
        """A start that is worse than zero weights is saturated, and is dropped."""
        is_cold = not self.parameters.any()
        self.objective.prepare_start(self.parameters, self.penalty)
        self.measure()
        if not (is_cold or self.value <= self.objective.saturated_value):
            self.parameters.fill(0)
            self.measure_start()

    def unpenalised_part(self, vector: Array) -> Array:
        """A copy, with zero in the weights that have a penalty."""
        part = aligned_copy(vector)
        self.objective.layout.weights(part)[~self.objective.unpenalised(self.penalty)] = 0
        return part

    def loss_slopes(self) -> Array:
        """The gradient of the loss alone."""
        objective, slopes = self.objective, aligned_copy(self.gradient)
        ridges = objective.per_feature(objective.own_penalty(self.penalty).l2)
        objective.feature_combine(slopes, None, slopes, -ridges, self.parameters)
        return slopes


class Accepted(NamedTuple):
    length: float
    found: Probe
    trials: int


def line_search(probe: Callable[[float], Probe | None], flatness: float, noise: float) -> Accepted | None:
    """Try lengths, from 1. The last that was probed is the one accepted.

    None means that no decrease was found, and `probe` returns it if the line does not lead down.
    """
    search = begin_search(flatness, noise)
    while search.trials < MOST_TRIALS and (found := probe(search.length)) is not None:
        search = next_trial(search, found)
        if search.accepted:
            return Accepted(search.length, found, search.trials)
    return None
