"""What the trainer asks of a solver."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.problem.objective import Figures, Objective
from fastsoftmax.support.arrays import Array


class ConvergenceWarning(UserWarning):
    """A fit ended before it reached the optimum. The message says what to change.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = fs.train([[0.0], [1.0]], ["low", "high"], C=np.inf)  # the classes can be separated
    >>> model.converged, caught[0].category is fs.ConvergenceWarning
    (False, True)
    """


class Outcome(NamedTuple):
    converged: bool
    warning: str | None = None
    gap: float | None = None  # a proved bound on (f - f*) / f*


# What a solver needs, besides the parameters, to take up a run: vectors of parameters, and JSON's values.
State = dict[str, Any]


class Names(NamedTuple):
    """For messages. The caller's C is `C_factor` times the penalty's."""

    features: Sequence[str] | None
    classes: Array
    C_factor: float = 1.0


class Task(NamedTuple):
    """One fit: minimise objective + penalty."""

    objective: Objective
    penalty: Penalty
    start: Array  # parameters, which the solver may overwrite
    state: State  # empty, or what a checkpoint had; the solver has it up to date at every yield
    carried: Any  # what the solver's `_begin_path` returned
    names: Names


class Iterate(NamedTuple):
    """Where a fit stands after a step."""

    objective: Objective  # whose parameters these are: the task's, or another form of it
    parameters: Array
    figures: Figures
    running: bool = False  # whether the figures were gathered during the step, and not at its end


Steps = Generator[Iterate, None, Outcome]


class Solver:
    """A frozen dataclass of options, with a method that minimises."""

    # Whether a fit ends at the optimum, so that the next one of a path can start from an extrapolation.
    _finds_optimum: ClassVar[bool] = False
    _takes_groups: ClassVar[bool] = False

    @property
    def _epochs(self) -> int | None:
        """The number of steps, if it is fixed."""
        return None

    @property
    def _described(self) -> "Solver":
        """The public solver that a model's settings name."""
        return self

    def _prepare(self, objective: Objective) -> Objective:
        """The objective in the form that the solver works on. This runs once for a whole path."""
        return objective

    def _begin_path(self) -> object:
        """Whatever the solver keeps from one fit of a path to the next."""
        return None

    def _minimise(self, task: Task) -> Steps:
        """Yield after each step. The last iterate becomes the model."""
        raise NotImplementedError

    def _gap_at(self, last: Iterate, penalty: Penalty) -> float | None:
        """A proved bound on (f - f*) / f*, for a fit that has ended without one."""
        return None


def with_options(solver: Solver, **options: Any) -> Solver:
    """A copy of a solver with those of the options that it has."""
    known: Any = solver
    return replace(known, **{name: options[name] for name in options.keys() & vars(solver).keys()})
