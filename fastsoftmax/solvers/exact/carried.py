"""What Exact keeps from one fit of a path to the next."""

from dataclasses import dataclass, field

from fastsoftmax.problem.scaled_objective import ScaledObjective, Tamed
from fastsoftmax.solvers.exact.compiled_descent import Stepper
from fastsoftmax.solvers.exact.curvature import Curvature
from fastsoftmax.solvers.exact.row_space import RowSpace
from fastsoftmax.support.arrays import Array


@dataclass
class Carried:
    """Each part is made when a fit first needs it."""

    # The kinds of descent that have given up. They would fare no better under a weaker penalty.
    faltered: set[type] = field(default_factory=set)
    stepper: Stepper | None = None
    curvature: Curvature | None = None
    # A wide problem's small form, and what that carries itself.
    among_rows: "tuple[RowSpace, Carried] | None" = None
    # Forms of the objective: two classes with a line of weights each; in float64; with outliers pulled in.
    two_lines: ScaledObjective | None = None
    refined: ScaledObjective | None = None
    tamed: Tamed | None = None
    # The result of the second look for separation, by whether the fit has a penalty.
    hidden_escapes: dict[bool, Array | None] = field(default_factory=dict)
