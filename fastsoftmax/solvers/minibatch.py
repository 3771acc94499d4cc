"""Stochastic gradient descent and Adam: a fixed number of epochs of mini-batch steps."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.update import ADAM_MOMENTUM, Rule
from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.problem.objective import Objective
from fastsoftmax.solvers.base import Iterate, Outcome, Solver, Steps, Task
from fastsoftmax.support.arrays import Array

SCHEDULES = ("constant", "cosine", "step")
# A loss this many times the start's is divergence: at a run's end, and earlier, when it may recover.
_LOST, _HOPELESS = 200, 1e5


def _schedule(name: str, done: Array) -> Array:
    """The learning rate's factor when the given fractions of the run are done."""
    if name == "cosine":
        return np.asarray((1 + np.cos(np.pi * done)) / 2)
    if name == "step":
        return np.where(done < 0.5, 1.0, np.where(done < 0.75, 0.1, 0.01))
    return np.ones_like(done)


def _computable(penalty: Penalty, dtype: np.dtype[Any]) -> Penalty:
    """The penalty, weakened only if Adam could not square its gradient. The weights are then all but zero."""
    most = 1e-3 * math.sqrt(np.finfo(dtype).max)
    return penalty._replace(l1=min(penalty.l1, most), l2=min(penalty.l2, most))


@dataclass(frozen=True)
class MiniBatchSolver(Solver):
    learning_rate: float
    _: KW_ONLY
    batch_size: int | None = 256
    epochs: int = 10
    schedule: str = "constant"
    shuffle: bool = True
    seed: int | None = 0

    def __post_init__(self) -> None:
        checks.in_range("learning_rate", self.learning_rate, 0, ends="()")
        checks.whole_number("epochs", self.epochs, 1)
        checks.one_of("schedule", self.schedule, SCHEDULES)
        if self.batch_size is not None:
            checks.whole_number("batch_size", self.batch_size, 1)
        if self.seed is not None:
            checks.whole_number("seed", self.seed, 0)

    def _rule(self, objective: Objective) -> Rule:
        raise NotImplementedError

    @property
    def _epochs(self) -> int:
        return self.epochs

    def _minimise(self, task: Task) -> Steps:
        objective, penalty, parameters, state, *_ = task
        penalty = _computable(penalty, objective.dtype)
        size = int(min(self.batch_size or objective.rows, objective.rows))
        steps, rule = math.ceil(objective.rows / size), self._rule(objective)
        random = np.random.default_rng(self.seed) if self.shuffle and steps > 1 else None
        averages = {name: each for name, each in rule._asdict().items() if isinstance(each, np.ndarray)}
        for name in averages.keys() & state.keys():
            averages[name][:] = state[name]
        if random is not None and "random" in state:
            random.bit_generator.state = state["random"]
        is_blank = not parameters.any() and objective.data.targets.offsets is None
        start = max(math.log(objective.layout.classes), 0 if is_blank else objective.sample_loss(parameters))
        for epoch in range(state.get("epoch", 0) + 1, self.epochs + 1):
            done = np.arange((epoch - 1) * steps, epoch * steps) / (self.epochs * steps)
            rates = self.learning_rate * _schedule(self.schedule, done)
            figures = objective.run_epoch(
                parameters, penalty, size, rates, state.get("steps", 0), rule, random
            )
            # The running figures come before their steps, so the last steps need a look of their own.
            last = epoch == self.epochs and math.isfinite(figures.objective)
            loss, limit = (objective.sample_loss(parameters), _LOST) if last else (figures.loss, _HOPELESS)
            if not (
                loss < limit * start and math.isfinite(figures.objective) and np.isfinite(parameters).all()
            ):
                raise FloatingPointError(
                    f"The fit diverged in epoch {epoch}: the loss reached {loss:.3g}. "
                    f"Lower learning_rate (now {self.learning_rate:g}), scale the features, or use Exact()."
                )
            state.update(averages, epoch=epoch, steps=state.get("steps", 0) + steps)
            if random is not None:
                state["random"] = random.bit_generator.state
            yield Iterate(objective, parameters, figures, running=True)
        return Outcome(False)


@dataclass(frozen=True)
class SGD(MiniBatchSolver):
    """Stochastic gradient descent, for a fixed number of epochs.

    Parameters
    ----------
    learning_rate : float, default 0.1
        A step is this times the batch's mean gradient.
    batch_size : int or None, default 256
        The rows of one step: 1 for a sample at a time, None for all at once.
    epochs : int, default 10
        The passes over the rows.
    schedule : {"constant", "cosine", "step"}, default "constant"
        "cosine" lets the learning rate fall to 0 over the run. "step" takes a tenth of it from halfway, and a
        hundredth from three quarters.
    shuffle : bool, default True
        Take the rows in a new order in each epoch.
    seed : int or None, default 0
        Fixes the shuffles.
    momentum : float, default 0
        The share of the last direction that is added to the next.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> fs.train(X, y, solver=fs.SGD(0.5, batch_size=1, epochs=20, schedule="cosine")).evaluate(X, y).error
    0.0
    """

    learning_rate: float = 0.1
    _: KW_ONLY
    momentum: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.in_range("momentum", self.momentum, 0, 1)

    def _rule(self, objective: Objective) -> Rule:
        velocity = objective.zeros() if self.momentum else None
        return Rule(momentum=self.momentum, velocity=velocity, damped=True)


@dataclass(frozen=True)
class Adam(MiniBatchSolver):
    """Adam, with betas 0.9 and 0.999 and epsilon 1e-8, for a fixed number of epochs.

    Parameters
    ----------
    learning_rate : float, default 0.001
        About how far a step moves each weight.
    batch_size : int or None, default 256
        The rows of one step: 1 for a sample at a time, None for all at once.
    epochs : int, default 10
        The passes over the rows.
    schedule : {"constant", "cosine", "step"}, default "constant"
        "cosine" lets the learning rate fall to 0 over the run. "step" takes a tenth of it from halfway, and a
        hundredth from three quarters.
    shuffle : bool, default True
        Take the rows in a new order in each epoch.
    seed : int or None, default 0
        Fixes the shuffles.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> fs.train(X, y, solver=fs.Adam(0.1, epochs=50)).evaluate(X, y).error
    0.0
    """

    learning_rate: float = 1e-3

    def _rule(self, objective: Objective) -> Rule:
        return Rule(
            momentum=ADAM_MOMENTUM, velocity=objective.zeros(), squares=objective.zeros(), damped=True
        )
