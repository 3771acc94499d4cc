"""What Exact keeps from one fit of a path to the next."""

from dataclasses import dataclass, field
from functools import cached_property

from fastsoftmax.kernels.fitting.lasso import LassoPlan
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.problem.scaled_objective import ScaledObjective, Tamed, refine, tame
from fastsoftmax.solvers.exact.methods.curvature import Curvature
from fastsoftmax.solvers.exact.plan import Route
from fastsoftmax.solvers.exact.row_space import RowSpace
from fastsoftmax.support.arrays import Array


class Forms:
    """Of one objective. Each is made when a fit first needs it."""

    def __init__(self, given: ScaledObjective) -> None:
        self.given = given

    @cached_property
    def in_float64(self) -> ScaledObjective:
        return self.given if self.given.dtype == FLOAT64 else self.given.recast(FLOAT64, self.given.center)

    @cached_property
    def by_class(self) -> ScaledObjective:
        """With a line of weights for each of two classes."""
        return self.given.relined(2) if self.given.data.targets.sigmoid else self.given

    @cached_property
    def refined(self) -> ScaledObjective:
        is_plain = self.by_class is self.given and not len(self.given.far)
        return self.in_float64 if is_plain else refine(self.by_class)

    @cached_property
    def tamed(self) -> Tamed:
        return tame(self.refined, tying=False)


@dataclass
class Carried:
    forms: Forms | None = None
    # The routes that have given up, and would fare no better under a weaker penalty.
    faltered: set[Route] = field(default_factory=set)
    curvature: Curvature | None = None
    # Proximal Newton's plan, and the gradient at its last point.
    lasso: tuple[LassoPlan, Array] | None = None
    # A wide problem's small form, and what that carries itself.
    among_rows: "tuple[RowSpace, Carried] | None" = None
    # The result of the second look for separation, by whether the fit has a penalty.
    hidden_escapes: dict[bool, Array | None] = field(default_factory=dict)

    def curvature_of(self, objective: ScaledObjective) -> Curvature:
        if self.curvature is None or self.curvature.objective is not objective:
            self.curvature = Curvature(objective)
        return self.curvature
