"""What `partial_fit` carries from one call to the next."""

from dataclasses import dataclass, field, replace

from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.objective import Objective
from fastsoftmax.solvers.base import Solver, State, Steps
from fastsoftmax.solvers.minibatch import MiniBatchSolver


@dataclass
class Stream:
    weight: float = 0.0  # of all the rows so far
    calls: int = 0
    averages: State = field(default_factory=dict)  # the solver's, and the steps behind them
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

    def _minimise(self, objective: Objective, parameters: Array, state: State) -> Steps:
        stream, form = self._stream, (objective.layout, parameters.dtype, type(self._solver))
        state.update(stream.averages if stream.form == form else {})
        outcome = yield from self._solver._minimise(objective, parameters, state)
        stream.averages = {name: state[name] for name in state.keys() - {"epoch", "random"}}
        stream.form = form
        return outcome
