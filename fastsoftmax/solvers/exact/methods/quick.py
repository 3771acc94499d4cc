"""What L-BFGS and proximal Newton share. Their steps prove nothing, so each point is certified apart."""

import math
from functools import cached_property

import numpy as np

from fastsoftmax.kernels.fitting.algebra import TINY
from fastsoftmax.kernels.fitting.penalty import MISMATCH
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.certificate import certify, rough_bound
from fastsoftmax.solvers.exact.methods.base import Method
from fastsoftmax.solvers.exact.methods.newton_step import flat_part, newton_step
from fastsoftmax.solvers.exact.plan import Verdict, Watch
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.support.arrays import Array


class QuickMethod(Method):
    _there: Point  # room for the next point
    _watch: Watch
    _fall = 1.0  # of the last step, as a share of the objective; 0 if it has failed
    _roots: Array | None = None  # of every row here, if the step has found them

    @cached_property
    def _can_prove(self) -> bool:
        """Whether one exact step can balance all that has no penalty."""
        objective = self._objective
        free = 0 if objective.factors is None else int(np.count_nonzero(objective.factors == 0))
        return self._penalty.strength > 0 and (free + 1) * len(objective.shares) <= plan.MOST_LISTED

    def certify(self) -> Verdict | None:
        here, value = self.here, max(self.here.value, TINY)
        gap = rough_bound(here) / value if self._can_prove else math.inf
        if self._watch.wants_proof(gap):
            allowed = plan.BOUNDED * self._tol * value
            if (bound := self._trace.timed("proof", self._prove, allowed)) <= allowed:
                self.bound, self.gap = bound, bound / value
                return Verdict.PROVED
        if self._can_prove and not self._penalty.l1:  # the bound stops at f, which would hide any progress
            gap = max(gap, here.figures.item(MISMATCH) / max(2 * self._penalty.l2 * value, TINY))
        self.gap = min(gap, self._fall)
        return Verdict.GIVES_WAY if self._watch.has_stalled(gap, self._fall) else None

    def _prove(self, allowed: float) -> float:
        objective = self._objective
        if objective.bounds(self._penalty):
            return certify(self.here, allowed, self._roots)
        free = objective.whole_columns(np.flatnonzero(objective.unpenalised(self._penalty)))
        moved, _, bound, doubt = newton_step(self.here, self._there, free, allowed, self._trace)
        if moved:
            self.here, self._there = self._there, self.here
        return bound + doubt

    def runaway(self, has_ended: bool) -> Array | None:
        return flat_part(self.here) if has_ended else None
