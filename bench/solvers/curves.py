"""What a race records: each solver's objective against time."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tests.problems import Problem, objective

# A solver has arrived when (f − f*)/f* is no more than this.
TARGET_GAP = 1e-4
OURS = "fastsoftmax"
OUR_DEFAULT = "fastsoftmax default"


class Iterate(NamedTuple):
    """Weights (features, classes) and bias, and what it took to get them."""

    seconds: float
    steps: int
    weights: np.ndarray
    bias: np.ndarray


class Point(NamedTuple):
    """An iterate's score. `setting` is the argument that makes a call end there."""

    seconds: float
    objective: float
    accuracy: float | None
    setting: str

    def gap(self, optimum: float) -> float:
        return self.objective / optimum - 1


@dataclass
class Curve:
    """One solver's points, and why there are no more."""

    points: list[Point] = field(default_factory=list)
    # The time that the solver is known to have spent, which may be past its last point.
    spent: float = 0.0
    note: str = ""

    def add(self, point: Point) -> None:
        """Keep the fastest point for each setting, in order of time."""
        same = [each for each in self.points if each.setting == point.setting]
        others = [each for each in self.points if each.setting != point.setting]
        self.points = sorted([*others, min([point, *same])])
        self.spent = max(self.spent, point.seconds)

    def arrival(self, optimum: float) -> Point | None:
        return next((point for point in self.points if point.gap(optimum) <= TARGET_GAP), None)


def score(problem: Problem, iterate: Iterate, setting: str) -> Point:
    """Judge every solver's weights by the same float64 code."""
    accuracy = None
    if problem.test is not None:
        X, y = problem.test
        accuracy = float(np.mean(np.argmax(X @ iterate.weights + iterate.bias, axis=1) == y))
    value = objective(problem.X, problem.y, iterate.weights, iterate.bias, C=problem.C)
    return Point(iterate.seconds, value, accuracy, setting)
