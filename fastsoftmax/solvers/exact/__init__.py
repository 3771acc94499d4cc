"""The solver that finds the optimum without tuning. `loop.py` runs it, as `plan` says."""

from dataclasses import KW_ONLY, dataclass

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.problem.objective import Objective
from fastsoftmax.problem.scaled_objective import ScaledObjective, prepare
from fastsoftmax.solvers.base import Iterate, Solver, Steps, Task
from fastsoftmax.solvers.exact.carried import Carried
from fastsoftmax.solvers.exact.loop import descend
from fastsoftmax.solvers.exact.unfinished import gap_at


@dataclass(frozen=True)
class Exact(Solver):
    """The solver that runs to the optimum, and proves that it has arrived. It is the default.

    Parameters
    ----------
    tol : float, default 1e-6
        The relative gap (f - f*) / f* to aim at, where f is the objective and f* its minimum. A fit that has
        converged is within ten times that.
    max_iter : int, default 1000
        The most iterations.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> fs.train(X, y, solver=fs.Exact(tol=1e-10)).gap < 1e-9
    True
    """

    _: KW_ONLY
    tol: float = 1e-6
    max_iter: int = 1000

    _finds_optimum = _takes_groups = True

    def __post_init__(self) -> None:
        checks.in_range("tol", self.tol, 0, 1)
        checks.whole_number("max_iter", self.max_iter, 1)

    def _prepare(self, objective: Objective) -> ScaledObjective:
        return prepare(objective)

    def _begin_path(self) -> Carried:
        return Carried()

    def _minimise(self, task: Task) -> Steps:
        return descend(task, self.tol, self.max_iter)

    def _gap_at(self, last: Iterate, penalty: Penalty) -> float | None:
        return gap_at(last, penalty)
