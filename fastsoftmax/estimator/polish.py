"""Every digit of a tiny fit.

A gap of 1e-6 fixes only three or four digits of a probability, but scikit-learn requires a weighted row and a
repeated one to agree in seven.
"""

from collections.abc import Generator
from dataclasses import dataclass

from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.solvers.base import Iterate, Outcome, Steps, Task
from fastsoftmax.solvers.exact import Exact
from fastsoftmax.solvers.exact.compiled_descent import CompiledDescent
from fastsoftmax.solvers.exact.schedule import LEAST_TOL, Verdict
from fastsoftmax.solvers.exact.trace import Trace

# Up to this many rows × features × classes the rest cost next to nothing.
_POLISHED_SIZE = 10_000
_POLISH = Exact(tol=LEAST_TOL[8], max_iter=20)
# Even the least gap shows only half the digits. Each restart takes one more step, and gains about another.
_POLISH_ROUNDS = 3
# The compiled descent's bound rests on the gradient, which has every digit. Under L1 it is of first order.
_SMOOTH_TOL, _L1_TOL = 1e-21, 1e-12


def _with_last(steps: Steps) -> Generator[Iterate, None, tuple[Outcome, Iterate]]:
    """The same steps, whose outcome comes with the last of them."""
    step = next(steps)
    while True:
        yield step
        try:
            step = next(steps)
        except StopIteration as end:
            return end.value, step


def _polish(task: Task, last: Iterate) -> Generator[Iterate, None, None]:
    def resumed() -> Task:
        return task._replace(start=aligned_copy(task.objective.adopt(*last[:2])))

    if CompiledDescent.suits(task):
        descent, verdict = (
            CompiledDescent(resumed(), _SMOOTH_TOL if task.penalty.l2 else _L1_TOL, Trace()),
            None,
        )
        while verdict is None:
            verdict = descent.iterate()
            yield (last := descent.best)
        if verdict is Verdict.PROVED:
            return
    for _ in range(_POLISH_ROUNDS):
        _, last = yield from _with_last(_POLISH._minimise(resumed()._replace(carried={"stepper": None})))


def _polished(task: Task, steps: Steps) -> Steps:
    outcome, last = yield from _with_last(steps)
    if outcome.converged:
        yield from _polish(task, last)
    return outcome


@dataclass(frozen=True)
class Polished(Exact):
    def _minimise(self, task: Task) -> Steps:
        objective, steps = task.objective, super()._minimise(task)
        size = objective.rows * objective.layout.features * len(task.names.classes)
        return (
            _polished(task, steps)
            if size <= _POLISHED_SIZE and objective.model_dtype.itemsize == 8
            else steps
        )
