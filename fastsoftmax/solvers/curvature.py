"""An approximate Hessian: a sketch to multiply by, and a preconditioner made from it.

What is built, and how often, follows from counted work and never from a clock, so that a fit repeats exactly.
"""

import math
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastsoftmax.data.drawing import Quota
from fastsoftmax.data.held import HeldSketch
from fastsoftmax.data.sketch import Sketch
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.solver.algebra import combine, dot, team_of
from fastsoftmax.kernels.solver.correlations import SOLVE_WORK, Factors, decorrelate
from fastsoftmax.kernels.solver.l1 import run_mask
from fastsoftmax.kernels.solver.scaling import (
    FIRST_HALF,
    SECOND_HALF,
    WHOLE,
    Ridge,
    Scaling,
    run_prepare,
    run_ridge,
    run_scale,
)
from fastsoftmax.objective import PYTHON_WORK, Objective

# A sketch has this many entries for each parameter, unless its product would then cost too much of a pass.
ENTRIES_PER_PARAMETER = 8
SHARE_OF_SCORES, SHARE_OF_ROWS = 0.03, 0.7
LEAST_ENTRIES, MOST_ENTRIES = 4096, 4_000_000
# Correlations are factorised when the Hessian's trace is this many times the penalty, and they fit.
ILL_CONDITIONED = 1e4
FACTOR_BYTES = 256 << 20
ROWS_PER_FEATURE = 5
# Added to a correlation matrix's diagonal, by the size of the dtype: a little more than its rounding.
JITTER = {4: 2e-6, 8: 1e-13}
# Where every probability is 0 or 1 a sketch is empty, and a slope there must still count.
LEAST_CURVATURE = 1e-30
# With so few parameters a handful of Newton steps beats any number of cheaper ones.
FEW_PARAMETERS = 1024
# A sampled diagonal is noisy, so the preconditioner is damped this much more than the Hessian.
EXTRA_DAMPING = 10


class Progress(NamedTuple):
    """Where conjugate gradients stand. The model's decrease so far is half the energy."""

    steps: int
    energy: float
    gain: float  # the last step's share of the energy
    first_size: float  # of the residual, squared, under the preconditioner
    size: float
    residual: Array


class Curvature:
    """The Hessian's stand-in at some recent point of one objective, under any penalty."""

    sketch: Sketch | HeldSketch

    def __init__(self, objective: Objective) -> None:
        # The objective keeps this, and a cycle would hold X, on a cluster too, until the next collection.
        self._objective: Objective = weakref.proxy(objective)
        layout = objective.layout
        self._scaling = self._in_use = Scaling(objective.zeros(), objective.zeros())
        self._vectors = [objective.zeros() for _ in range(4)]
        self.factors = Factors()
        useful = ENTRIES_PER_PARAMETER * (layout.features + 1) * layout.classes
        cheap = objective.rows * max(SHARE_OF_SCORES * layout.classes, SHARE_OF_ROWS)
        if objective.l1 and layout.sparse:  # no ridge stands in for what is missed, and columns cost little
            cheap *= 4
        balance = 1 / np.maximum(objective.shares * layout.classes, 1e-9)
        self._quota = Quota(
            min(max(min(useful, cheap), LEAST_ENTRIES), MOST_ENTRIES), balance.astype(objective.dtype), 1.0
        )
        self._since_sketch, self._since_factors = math.inf, 0.0
        self._value = math.inf
        self._mean = 0.0  # curvature of one class's bias
        self._independence = 1.0  # the share of a feature's spread that the others do not explain
        # With too few rows for its parameters a sketch misleads Newton, and so do factors for each class.
        thin = min(objective.rows, self._quota.entries) > objective.sketch_rows < 2 * layout.size
        fitting = FACTOR_BYTES // ((layout.features + 16) ** 2 * objective.dtype.itemsize)
        self._most_blocks = min(fitting, 1) if thin else fitting
        self._held = thin and objective.can_hold_sketch  # a full one, which has one block of correlations
        self._thin = thin and not self._held
        self.product_work = 0.0

    def spend(self, work: float) -> None:
        self._since_sketch += work
        self._since_factors += work

    def enlarge(self) -> None:
        """Draw more entries from now on."""
        self._quota = self._quota._replace(entries=min(2 * self._quota.entries, MOST_ENTRIES))

    @property
    def entries(self) -> float:
        return self._quota.entries

    @property
    def apply_work(self) -> float:
        layout = self._objective.layout
        return 3 * self._objective.vector_work + (
            SOLVE_WORK * layout.classes * layout.features**2 if self.factors.blocks else 0
        )

    @property
    def step_work(self) -> float:
        """Of one step of conjugate gradients."""
        return self.product_work + self.apply_work + 5 * self._objective.vector_work

    def is_due(self, value: float) -> bool:
        """Whether a new sketch would repay its cost, now that the objective has this value."""
        cost = (
            self._objective.pass_work
            + 2 * self.product_work
            + 12 * self._objective.vector_work
            + 300 * PYTHON_WORK
        )
        if not self.repays_solving:  # it would serve only the preconditioner
            cost *= 1.5
        return self._since_sketch >= cost * (1 if value < 0.98 * self._value else 4)

    def guess(self, value: float, damping: float) -> bool:
        """Scale for zero weights, where no sketch is needed. False if correlations are needed too."""
        objective, layout = self._objective, self._objective.layout
        by_class = (
            objective.shares * (1 - objective.shares)
            if objective.fit_bias
            else np.full(layout.classes, 1 / layout.classes)
        )
        self._mean = float(by_class.mean())
        # With fewer rows than weights, most of this curvature fades as the rows are fitted.
        lasting = min(1.0, objective.rows / (layout.classes * layout.features + 1))
        if self._is_ill_conditioned(lasting) and layout.features**2 * objective.dtype.itemsize < FACTOR_BYTES:
            return False
        self._scaling.means.fill(0)
        np.multiply.outer(
            objective.spreads, by_class, out=layout.weights(self._scaling.roots), casting="same_kind"
        )
        layout.bias(self._scaling.roots)[:] = by_class
        self._finish_scaling(damping * (1 if layout.sparse else EXTRA_DAMPING))
        self.product_work = objective.sketch_work(self._quota.entries)
        self._since_sketch, self._value = 0.0, value
        return True

    def _is_ill_conditioned(self, lasting: float = 1.0) -> bool:
        return self._mean * lasting * self._objective.total_spread > ILL_CONDITIONED * self._objective.l2

    def refresh(self, parameters: Array, value: float, damping: float, *, sparing: bool = False) -> None:
        """Sketch anew. `sparing` keeps the correlations, unless there are none or they are cheap."""
        objective = self._objective
        vars(self).pop("sketch", None)  # its copied rows must go before the next come
        self.sketch = sketch = objective.sketch(parameters, self._quota, self._held)
        self.product_work, self._since_sketch, self._value = sketch.work + 2 * PYTHON_WORK, 0.0, value
        by_class = sketch.by_class
        self._mean = float(by_class.mean())
        # Below this curvature the penalty outweighs a class's Hessian, so it needs no more entries.
        floor = objective.l2 / max(objective.total_spread, 1e-300) + 1e-9 * self._mean + 1e-300
        balance = np.maximum((self._mean + floor) / (by_class + floor), 1).astype(objective.dtype)
        self._quota = Quota(self._quota.entries, balance, sketch.rate)
        blocks = 0 if sparing and self.factors.blocks > 1 and not self.is_cheap else self._blocks_due()
        if blocks or not self.factors.blocks:
            if blocks:  # dear factors outlast the damping, so they are built without it
                damping *= bool(self.factors.blocks) and self.is_cheap
            elif self.repays_solving:
                damping *= EXTRA_DAMPING
            self._rescale(damping)
        if blocks:
            self._factorise(blocks)

    @property
    def is_cheap(self) -> bool:
        """Whether a step on the sketch takes well under a millisecond."""
        return self.step_work < 300 * PYTHON_WORK

    @property
    def repays_solving(self) -> bool:
        """Whether steps on the sketch are cheap enough to be worth more than steps on the objective."""
        if self._thin:
            return False
        return self.step_work < 0.4 * self._objective.pass_work or (
            self.is_cheap and (bool(self.factors.blocks) or self._objective.layout.size < FEW_PARAMETERS)
        )

    def _blocks_due(self) -> int:
        """Correlation matrices to build now: one for each class once as much work has been done without."""
        objective, (features, classes, *_) = self._objective, self._objective.layout
        if not self.factors.blocks and not self._is_ill_conditioned():
            return 0
        fitting = self._most_blocks
        terms = min(self._rows_each, self.sketch.size / classes)
        work, allowed = features**2 * (terms / 2 + features / 3), objective.pass_work + 1000 * PYTHON_WORK
        if objective.l1:  # they are built anew whenever a weight reaches or leaves zero
            return classes if classes <= fitting and classes * work < allowed else 0
        if classes <= fitting and classes * work < max(self._since_factors, 3 * allowed):
            return classes
        shared = features**2 * (min(self._rows_each, self.sketch.size) / 2 + features / 3)
        worth = max(self._since_factors, 10 * allowed if not self.factors.blocks else 0)
        return int(fitting >= 1 and shared < worth and (not self.factors.blocks or classes > fitting))

    @property
    def _rows_each(self) -> int:
        return ROWS_PER_FEATURE * self._objective.layout.features + 1000

    def ridge(self, damping: float) -> Ridge:
        return Ridge(
            self._objective.l2,
            damping * self._mean * self._independence + LEAST_CURVATURE,
            self._objective.reaches,
        )

    def _rescale(self, damping: float) -> None:
        for squared, sums in enumerate(self._scaling):
            sums.fill(0)
            self.sketch.add_moments(bool(squared), sums)
        self._finish_scaling(damping)

    def _finish_scaling(self, damping: float) -> None:
        objective, ridge = self._objective, self.ridge(damping)
        self._scaled_ridge = ridge
        bias = self._scaling.roots[objective.layout.bias_start :]
        totals = objective.layout.bias(self._scaling.roots) + ridge.damping
        bias[:] = 0
        if objective.fit_bias:
            np.divide(1, totals, out=bias[: len(totals)], where=totals > 0)
        run_prepare[bias.dtype](team_of(self._scaling.roots), objective.layout, ridge, bias, self._scaling)
        np.sqrt(bias, out=bias)
        self._in_use = self._scaling

    def _factorise(self, blocks: int) -> None:
        objective, features = self._objective, self._objective.layout.features
        self.factors = Factors()  # free the old ones first
        self.factors = self.sketch.factorise(
            self._in_use, blocks, self._rows_each, self._scaled_ridge, JITTER[objective.dtype.itemsize]
        )
        inverses = self.factors.matrices.reshape(blocks, features + 1, -1)[:, features, :features]
        self._independence = 1 / max(float(np.square(inverses).mean()), 1.0) if features else 1.0
        if blocks > 1 or objective.layout.classes > self._most_blocks:
            self._since_factors = 0.0

    def hold_still(self, a: Array, b: Array) -> None:
        """Keep solutions at zero in the weights where both a and b are zero."""
        if self._in_use is self._scaling:
            self._in_use = Scaling(self._scaling.means, self._objective.zeros())
        run_mask[a.dtype](team_of(a), self._objective.layout, a, b, self._scaling.roots, self._in_use.roots)
        if self.factors.blocks:
            self._factorise(self.factors.blocks)

    def precondition(self, vector: Array, out: Array) -> None:
        layout, level, scale = self._objective.layout, not self._objective.l1, run_scale[out.dtype]
        team = team_of(out)
        if self.factors.blocks:
            scale(team, layout, self._in_use, FIRST_HALF, level, vector, out)
            decorrelate(layout, self.factors, out)
        scale(team, layout, self._in_use, SECOND_HALF if self.factors.blocks else WHOLE, level, vector, out)
        self.spend(self.apply_work)

    def multiply(self, vector: Array, damping: float, out: Array) -> None:
        run_ridge[out.dtype](team_of(out), self._objective.layout, self.ridge(damping), vector, out)
        self.sketch.add_product(vector, out)
        self.spend(self.product_work + 5 * self._objective.vector_work)

    def conjugate_gradients(self, target: Array, damping: float, out: Array) -> Iterator[Progress]:
        """Improve out, from zero, towards Hessian⁻¹ target, for as long as the caller asks."""
        residual, preconditioned, direction, bent = self._vectors
        combine(residual, 1.0, target)
        self.precondition(residual, direction)
        size = first_size = dot(residual, direction)
        steps, energy = 0, 0.0
        while size > 0:
            self.multiply(direction, damping, bent)
            # Along a direction that the sketch finds flat, go far but not without end.
            length = size / max(dot(direction, bent), 1e-12 * size)
            combine(out, length, direction, 1.0, out if steps else None)
            combine(residual, -length, bent, 1.0, residual)
            self.precondition(residual, preconditioned)
            steps, energy, gain = steps + 1, energy + length * size, length * size
            size, last_size = dot(residual, preconditioned), size
            yield Progress(steps, energy, gain, first_size, abs(size), residual)
            combine(direction, size / last_size, direction, 1.0, preconditioned)
        if not steps:  # the target is zero, or rounding has turned the preconditioner against it
            out.fill(0)
            yield Progress(0, 0.0, 0.0, abs(size), abs(size), residual)

    def solve(self, target: Array, damping: float, out: Array, *, closely: bool = False) -> None:
        """out = Hessian⁻¹ target, as well as a sketch deserves."""
        looseness = 0.02 if closely else 0.25
        most_steps = max(
            80 if self.is_cheap or closely else 20 if self._objective.l1 else 3,
            3 * self._objective.pass_work / self.step_work,
        )
        for state in self.conjugate_gradients(target, damping, out):
            settled = (
                state.size < looseness**2 * state.first_size
                and state.steps * state.gain < 2 * looseness * state.energy
            )
            if settled or state.steps >= most_steps or state.size < 1e-8 * state.first_size:
                return
