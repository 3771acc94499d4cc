"""What `partial_fit` carries from one call to the next."""

from dataclasses import dataclass, replace
from typing import Any, cast

from fastsoftmax.kernels.layout import Array
from fastsoftmax.kernels.updates import Rule
from fastsoftmax.objective import Figures, Objective
from fastsoftmax.solvers.base import Solver, Steps
from fastsoftmax.solvers.minibatch import MiniBatchSolver


@dataclass
class Stream:
    weight: float = 0.0  # of all the rows so far
    calls: int = 0
    steps: int = 0  # those behind the rule's running averages
    rule: Rule | None = None
    form: object = None  # what the averages were made for


class NextEpoch(Solver):
    """One epoch of a solver that takes up the stream's momentum, and leaves its own there."""

    def __init__(self, solver: MiniBatchSolver, stream: Stream) -> None:
        if solver.schedule != "constant":
            raise ValueError(
                f"partial_fit cannot follow schedule={solver.schedule!r}, because a stream has no known end. "
                "Change the solver's learning_rate between calls instead."
            )
        seed = None if solver.seed is None else solver.seed + stream.calls
        self._solver, self._stream = replace(solver, epochs=1, seed=seed), stream

    def _minimise(self, objective: Objective, parameters: Array) -> Steps:
        return self._solver._minimise(cast(Objective, _Resumed(objective, self._stream)), parameters)


class _Resumed:
    """An objective whose epoch starts from the stream's running averages."""

    def __init__(self, objective: Objective, stream: Stream) -> None:
        self._objective, self._stream = objective, stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._objective, name)

    def descend(
        self, parameters: Array, batch_size: int, rates: Array, steps_before: int, rule: Rule, random: Any
    ) -> Figures:
        stream, form = self._stream, (self._objective.layout, parameters.dtype, rule.squares is None)
        if stream.rule is not None and stream.form == form:
            steps_before = stream.steps
            for fresh, kept in (rule.velocity, stream.rule.velocity), (rule.squares, stream.rule.squares):
                if fresh is not None and kept is not None:
                    fresh[:] = kept
        stream.rule, stream.form, stream.steps = rule, form, steps_before + len(rates)
        return self._objective.descend(parameters, batch_size, rates, steps_before, rule, random)
