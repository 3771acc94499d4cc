"""What `partial_fit` carries from one call to the next."""

from dataclasses import dataclass, field
from typing import Any

from fastsoftmax.problem.objective import Objective
from fastsoftmax.solvers.base import Solver, State, Steps, Task, with_options


@dataclass
class Stream:
    weight: float = 0.0  # of all the rows so far
    calls: int = 0
    averages: State = field(default_factory=dict)  # the solver's, and the steps behind them
    form: object = None  # what the averages were made for


class NextEpoch(Solver):
    """One epoch of a solver that takes up the stream's momentum, and leaves its own there."""

    def __init__(self, solver: Any, stream: Stream) -> None:
        if getattr(solver, "schedule", "constant") != "constant":
            raise ValueError(
                f"partial_fit cannot follow schedule={solver.schedule!r}, because a stream has no known end. "
                "Change the solver's learning_rate between calls instead."
            )
        seed = getattr(solver, "seed", None)
        self._solver = with_options(solver, epochs=1, seed=None if seed is None else seed + stream.calls)
        self._stream = stream

    @property
    def _described(self) -> Solver:
        return self._solver

    def _prepare(self, objective: Objective) -> Objective:
        return self._solver._prepare(objective)

    def _minimise(self, task: Task) -> Steps:
        stream, state = self._stream, task.state
        form = (tuple(task.objective.layout), task.start.dtype, type(self._solver))
        state.update(stream.averages if stream.form == form else {})
        outcome = yield from self._solver._minimise(task)
        stream.averages = {name: state[name] for name in state.keys() - {"epoch", "random"}}
        stream.form = form
        return outcome
