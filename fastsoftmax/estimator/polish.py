"""Every digit of a tiny fit.

A gap of 1e-6 fixes only three or four digits of a probability, but scikit-learn requires a weighted row and a
repeated one to agree in seven.
"""

from collections.abc import Generator
from dataclasses import dataclass

from fastsoftmax.solvers.base import Iterate, Outcome, Steps, Task
from fastsoftmax.solvers.exact import Exact
from fastsoftmax.solvers.exact.schedule import LEAST_TOL

# Up to this many rows × features × classes the rest cost next to nothing.
_POLISHED_SIZE = 10_000
_POLISH = Exact(tol=LEAST_TOL[8], max_iter=20)
# Even the least gap shows only half the digits. Each restart takes one more step, and gains about another.
_POLISH_ROUNDS = 3


def _with_last(steps: Steps) -> Generator[Iterate, None, tuple[Outcome, Iterate]]:
    """The same steps, whose outcome comes with the last of them."""
    step = next(steps)
    while True:
        yield step
        try:
            step = next(steps)
        except StopIteration as end:
            return end.value, step


@dataclass(frozen=True)
class Polished(Exact):
    def _minimise(self, task: Task) -> Steps:
        outcome, last = yield from _with_last(super()._minimise(task))
        objective = last.objective
        small = objective.rows * objective.layout.features * objective.layout.classes <= _POLISHED_SIZE
        if outcome.converged and small and objective.model_dtype.itemsize == 8:
            for _ in range(_POLISH_ROUNDS):
                _, last = yield from _with_last(
                    _POLISH._minimise(task._replace(start=task.objective.adopt(*last[:2])))
                )
        return outcome
