"""The bound that a step of conjugate gradients proves, however far they are from the end of their solve."""

import math
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.fitting.algebra import combine, dot
from fastsoftmax.kernels.fitting.supports import whole_columns
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.certificate import bound_from, score_rounding
from fastsoftmax.solvers.exact.methods.conjugate_gradients import Progress
from fastsoftmax.solvers.exact.methods.newton_preconditioner import NewtonPreconditioner
from fastsoftmax.solvers.exact.methods.newton_system import NewtonSystem
from fastsoftmax.solvers.exact.plan import Verdict
from fastsoftmax.support.arrays import Array


class Proof(NamedTuple):
    verdict: Verdict
    bound: float  # on f - f*


class Prover:
    """For one system of Newton's equations.

    A slope at the level of rounding counts as zero in the bias and the preconditioner's exact block, as in an
    exact Newton step. If the bound needs that in other columns too, the fit is only judged to have converged.
    """

    def __init__(self, system: NewtonSystem, inverse: NewtonPreconditioner, allowed: float) -> None:
        self._system, self._inverse, self._here, self._allowed = system, inverse, system.here, allowed
        objective, layout = system.here.objective, system.here.objective.layout
        root = math.sqrt(system.here.value)
        self._block = whole_columns(layout, inverse.columns).places
        self._noise = np.sqrt(system.diagonal) * (np.finfo(FLOAT64).eps * root)
        shares = plan.slope_noise(objective, system.here.penalty) * root
        layout.weights(self._noise)[:] += (shares[:-1] * objective.typical)[:, None]
        layout.bias(self._noise)[:] += shares[-1]
        self._doubt = score_rounding(self._here, self._here.parameters, system.diagonal)
        self._block_noise = objective.zeros()
        self._block_noise[self._block] = self._noise[self._block]
        layout.bias(self._block_noise)[:] = layout.bias(self._noise)

    def _bound(self, slopes: Array, curvature: float, noise: Array) -> float:
        """From the loss's slopes after a step, and the step's curvature."""
        layout = self._here.objective.layout
        if (abs(layout.bias(slopes)) > layout.bias(noise)).any():
            return math.inf
        here, slopes = self._here, aligned_copy(slopes)
        # A larger slope is not forgiven in part, for it may lead far from these weights.
        left = -self._system.penalty.slopes - layout.weights(slopes)
        forgiven = np.where(abs(left) <= layout.weights(noise), left, 0.0)
        layout.weights(slopes)[:] += forgiven
        # What that would cost, if the optimum were as far from these weights as zero is.
        charge = float(abs(forgiven * layout.weights(here.parameters)).sum())
        return (
            bound_from(here.objective, here.penalty, here.value, here.parameters, slopes, curvature) + charge
        )

    def _solved_slopes(self, step: Array) -> Array:
        """The loss's, if this step solved the equations."""
        slopes = self._system.penalty_slopes(step)
        return np.negative(slopes, out=slopes)

    def is_in_reach(self, step: Array, state: Progress) -> bool:
        """Whether a finished solve would prove enough."""
        if self._doubt > max(self._allowed, plan.SLOPE_NOISE * self._here.value):
            return False
        return self._bound(self._solved_slopes(step), state.energy, self._noise) <= self._allowed

    def is_short(self, step: Array) -> bool:
        """Whether the probabilities stay positive, when the step is applied to them to first order."""
        return self._here.objective.largest_move(self._here.parameters, step) <= plan.PROVING_MOVE

    def attempt(self, step: Array, state: Progress) -> Proof | None:
        """Unless the residual shows that it is too early, finish the step on the block and measure it."""
        objective, system, rest = self._here.objective, self._system, aligned_copy(state.residual)
        rest[self._block] = 0
        finished = bool((abs(rest) <= self._noise).all())
        slopes = self._solved_slopes(step)
        combine(slopes, 1.0, slopes, -1.0, rest)
        if not finished and self._bound(slopes, state.energy, self._block_noise) > self._allowed:
            return None
        step = aligned_copy(step)
        self._inverse.add_block_step(state.residual, step)
        objective.hessian_product(self._here.parameters, step, slopes)
        curvature = max(dot(step, slopes), 0.0)
        combine(slopes, 1.0, slopes, 1.0, system.loss_slopes)
        system.balance(slopes)
        proof = Proof(Verdict.PROVED, self._bound(slopes, curvature, self._block_noise))
        if finished and proof.bound > self._allowed:
            proof = Proof(Verdict.JUDGED, self._bound(slopes, curvature, self._noise))
        if proof.bound <= self._allowed and self.is_short(step):
            return proof._replace(bound=proof.bound + self._doubt)
        return None
