"""The thresholds and choices of Newton's method by conjugate gradients."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.fitting.algebra import TINY
from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.methods.conjugate_gradients import Progress
from fastsoftmax.support.arrays import Array

# -- Solves

STEP_SOLVE = 0.1  # the relative residual at which a step is taken
MOST_SOLVE_STEPS = 1000  # of any solve
BOUND_TOLS = 4  # that a bound may use; pruning takes one more
UNBOUNDED_TOLS = 0.5  # the same, where there may be no optimum
FALLBACK_TOL = 1e-6  # a fit that stalls short of a smaller tol proves this for its gap, if it can
ATTEMPT_FALL = 0.03  # of the squared residual, between two attempts at a proof
EXHAUSTED = 1e-28  # the squared relative residual at which float64 has no more to give
# The squared relative residual at which the directions without curvature stand out.
FLAT_SOLVE = 1e-18
# A direction without curvature nearly separates if it narrows no margin by NEARLY_SEPARATING of its largest
# gain. It is then followed for a while and found again, with FLAT_FALL times less curvature, up to
# MOST_FLAT_RETRIES times.
NEARLY_SEPARATING, FLAT_FALL, MOST_FLAT_RETRIES = 0.3, 100, 4
SOLVED = 1e-8  # past this squared relative residual, a solve is accurate enough to show separation
SEPARATED_FALL = 0.3  # with separation found, a fit ends once a step promises under this many tol
LEAST_GAIN = 1e-6  # under this, a margin's growth may be what the solve has left
PRODUCT_PASSES = 1.5  # what a product with the Hessian costs

# -- The preconditioner

# The exact block may cost BLOCK_PASSES or BLOCK_WORK, whichever is more.
BLOCK_PASSES, BLOCK_WORK = 10, 5e7
MOST_TERMS = 1536  # of an inverse among the rows
# Woodbury's identity loses digits where the Hessian dwarfs the diagonal beside it, so that is raised to this
# share of the Hessian's.
LEAST_DIAGONAL_SHARE = 1e-9

# -- Damping, as a share of a feature's typical square times the objective

USUAL_DAMPING = 1e-16  # keeps rounding from driving a step far along redundant columns
# Where there is no penalty, this keeps the rounding of a float32 X from doing so.
FLOAT32_DAMPING = 1e-11
# Nearly equal columns need less. Damping falls while it has over this share of a step's curvature.
HELD_SHARE = 1e-2
DAMPING_FALL, LEAST_DAMPING = 1e3, 1e-24
# Rounding alone gives the damping some curvature. In squared slopes at the level of rounding, it is
# ROUNDED_SLOPES, plus ROUNDED_SLOPES_EACH for each class.
ROUNDED_SLOPES, ROUNDED_SLOPES_EACH = 0.3, 0.015

# -- The cushion

# A step is short if its length is under SHORT, and whole if it is over WHOLE.
SHORT, WHOLE = 0.1, 0.6
FIRST_CUSHION = 0.1  # times the objective, over the classes
CUSHION_RISE = 5  # after a short step
CUSHION_FALL = 3  # after a whole one
CUSHION_LEAP = 100  # the most that it moves at once, to follow what is left to gain

# -- The barrier, by what it adds to the gap

FIRST_BARRIER = 0.1  # of the objective
LAST_BARRIER = 0.1  # in tol
# It falls by a factor of BARRIER_FALL after a step that promised under CENTRED times as much.
BARRIER_FALL, CENTRED = 5, 30
DUAL_SLACK = 0.01  # a dual's distance from the unit sphere is at least this share of the primal's
# That distance is also at least this, which is more than rounding.
LEAST_SLACK = 1e-14
PRUNED = 1e-4  # a weight is set to zero if that costs under this many tol


def is_step_found(state: Progress) -> bool:
    """Whether the residual is small, and further steps add little to the fall (Nash and Sofer, 1990)."""
    is_small = state.size < STEP_SOLVE**2 * state.first_size
    has_slowed = state.steps * state.gain < 2 * STEP_SOLVE * state.energy
    return (is_small and has_slowed) or state.steps >= MOST_SOLVE_STEPS


def at_intervals(first: Progress, later: Iterator[Progress]) -> Iterator[Progress]:
    """The states of a solve at which a proof is worth trying."""
    yield first
    size = first.size
    for state in later:
        is_last = state.steps >= MOST_SOLVE_STEPS or state.size < EXHAUSTED * state.first_size
        if is_last or state.size < ATTEMPT_FALL * size:
            size = state.size
            yield state
        if is_last:
            return


def forgiven_curvature(objective: ScaledObjective, penalty: Penalty) -> float:
    """The most that one separated row can have, as a share of its columns' scale, while its slope is noise.

    On an exponential tail the curvature equals the slope, and one row has 1 / √rows of the scale.
    """
    noise = float(plan.slope_noise(objective, penalty).max())
    return max(noise * math.sqrt(objective.rows), plan.ESCAPE_FLAT)


def nearly_separates(gain: float, loss: float) -> bool:
    return gain > LEAST_GAIN and loss < NEARLY_SEPARATING * gain


def _cheap_block_columns(objective: ScaledObjective) -> int:
    """The most columns whose exact Hessian costs little beside a solve."""
    allowed = max(BLOCK_PASSES * objective.pass_work, BLOCK_WORK)
    columns = plan.most_far_columns(objective)
    while columns and plan.hessian_work(objective, (columns + 1) * objective.layout.classes) > allowed:
        columns = columns * 3 // 4
    return columns


def stiff_columns(objective: ScaledObjective, curvatures: Array) -> Array:
    """The bias, far and unpenalised columns, and some of those with most curvature for their penalty."""
    if objective.layout.classes > plan.MOST_LISTED:
        return np.arange(0)
    cheap, factors = _cheap_block_columns(objective), objective.per_feature(1.0)
    far = objective.far[:cheap]
    unbounded = np.append(far, np.setdiff1d(np.flatnonzero(factors == 0), far))[
        : plan.most_far_columns(objective)
    ]
    stiffest = np.argsort(factors / np.maximum(curvatures, plan.LEAST_CURVATURE), kind="stable")[:cheap]
    return objective.with_bias(np.union1d(unbounded, stiffest))


def has_few_rows(objective: ScaledObjective) -> bool:
    return objective.data.in_memory and objective.rows <= min(objective.layout.features, MOST_TERMS)


def terms_to_keep(leverages: Array) -> int:
    """Of those ranked for an inverse among the rows. 0 if the rest would outweigh them."""
    return 0 if leverages[MOST_TERMS:].sum() > MOST_TERMS else min(len(leverages), MOST_TERMS)


def search_flatness(objective: ScaledObjective, penalty: Penalty) -> float:
    """A close search carries a step through an outlier's fading tail, but off the barrier's path."""
    return plan.CLOSE_SEARCH if len(objective.far) or not penalty.l1 else plan.LOOSE_SEARCH


def _next_barrier(barrier: float, length: float, decrement: float, last: float) -> float:
    is_centred = decrement < CENTRED * barrier and (length > SHORT or decrement < barrier)
    return max(barrier / BARRIER_FALL, min(last, barrier)) if is_centred else barrier


class Restraint(NamedTuple):
    damping: float
    cushion: float  # see `cushioned_odds`


class Caution:
    """The restraints and the barrier of one descent. They ease as its steps succeed."""

    def __init__(
        self, objective: ScaledObjective, penalty: Penalty, value: float, tol: float, gap: float
    ) -> None:
        """`gap` is about how far the start is above the optimum, as a share of the objective."""
        self._classes, self._tol = objective.layout.classes, tol
        noise = float(plan.slope_noise(objective, penalty).max())
        damping = FLOAT32_DAMPING if noise > plan.SLOPE_NOISE else USUAL_DAMPING
        self._rounding = (ROUNDED_SLOPES + ROUNDED_SLOPES_EACH * self._classes) * noise**2
        is_smooth_and_near = gap < tol and objective.bounds(penalty) and not penalty.l1
        cushion = 0.0 if is_smooth_and_near else FIRST_CUSHION * value / self._classes
        self.restraint = Restraint(damping, cushion)
        self._watch, self.has_stalled = plan.NewtonWatch(value, tol), False

    def is_relaxed(self, barrier: float, allowed: float) -> bool:
        """Whether a step is so nearly Newton's own that it can prove a bound. `allowed` is tol × f."""
        return not self.restraint.cushion and barrier <= 2 * LAST_BARRIER * allowed

    def _next_damping(self, value: float, decrement: float, damped: float) -> float:
        damping = self.restraint.damping
        is_held = damped > max(HELD_SHARE * decrement, self._rounding * value / damping)
        return max(damping / DAMPING_FALL, LEAST_DAMPING) if is_held else damping

    def _next_cushion(self, length: float, fall: float, least: float) -> float:
        """As for a barrier, it follows each class's share of what is left to gain."""
        cushion = self.restraint.cushion
        if length < SHORT and (length or fall > least):
            return min(max(CUSHION_RISE * cushion, min(fall, CUSHION_LEAP * (cushion + least))), 1.0)
        if 0 < length < WHOLE:
            return cushion
        cushion = min(cushion / CUSHION_FALL, max(fall, cushion / CUSHION_LEAP))
        return cushion if cushion > least else 0.0

    def note_step(
        self, value: float, length: float, decrement: float, damped: float, barrier: float
    ) -> float:
        """Return the barrier's next gap. `damped` is the damping's part of the step's decrement."""
        before, allowed = self.restraint, self._tol * value
        self.restraint = Restraint(
            self._next_damping(value, decrement, damped),
            self._next_cushion(length, (decrement + barrier) / self._classes, allowed / self._classes),
        )
        following = _next_barrier(barrier, length, decrement, LAST_BARRIER * allowed)
        has_changed = length > 0 or self.restraint != before or following != barrier
        gap = (decrement + barrier) / max(value, TINY)
        self.has_stalled = self._watch.has_stalled(has_changed, value, gap)
        return following
