"""An iteration without L1: L-BFGS (Nocedal, 1980) around a scaling, or around a factorised Hessian."""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.algebra import TINY, Ring, first_loop, run_combine, second_loop
from fastsoftmax.kernels.fitting.cholesky import factorise_scaled, solve
from fastsoftmax.kernels.fitting.gap import prove
from fastsoftmax.kernels.fitting.pair_hessian import Support, pair_hessian
from fastsoftmax.kernels.fitting.pairs import Candidates
from fastsoftmax.kernels.fitting.scaling import WHOLE, Scaling, run_scale
from fastsoftmax.kernels.fitting.sites import LENGTH, Fitting, Site, StepRules, backtrack
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime.compiler import Floats, entry, serial
from fastsoftmax.kernels.runtime.pointers import null, present
from fastsoftmax.kernels.simd.vectors import clear, maximum, minimum

_combine, _scale = run_combine.function, run_scale.function


class Inverse(NamedTuple):
    """An approximate inverse of the Hessian: a factor over a support, or if that is null, a scaling."""

    layout: Layout  # of the scaling
    scaling: Scaling
    support: Support
    factor: Floats  # with three more lines: the scales, and room for a solve
    most_scale: float  # by which L-BFGS may stretch it


@entry
def run_factor(
    team: int,
    fitting: Fitting,
    candidates: Candidates,
    parameters: Floats,
    entries: float,
    jitter: float,
    support: Support,
    factor: Floats,
) -> None:
    """Sample the Hessian and factorise it, for an `Inverse`."""
    pair_hessian(team, fitting, candidates, parameters, support, entries, factor)
    scales = factor + (support.length + 1) * support.pitch
    factorise_scaled(team, factor, support.length, support.pitch, jitter, scales)


@serial
def _apply(team: int, inverse: Inverse, vector: Floats, out: Floats) -> None:
    if not present(inverse.factor):
        _scale(team, inverse.layout, inverse.scaling, WHOLE, inverse.layout.classes > 1, vector, out)
        return
    size, pitch, places = inverse.support.length, inverse.support.pitch, inverse.support.places
    scales = inverse.factor + (size + 1) * pitch
    given, result = scales + pitch, scales + 2 * pitch
    clear(given, pitch)
    for a in range(size):
        given[a] = vector[places[a]] * scales[a]
    solve(inverse.factor, size, pitch, given, result)
    for a in range(size):
        out[places[a]] = result[a] * scales[a]


@entry
def run_smooth_step(
    team: int,
    fitting: Fitting,
    candidates: Candidates,
    rules: StepRules,
    inverse: Inverse,
    ring: Ring,
    spare: int,
    pairs: int,
    here: Site,
    there: Site,
) -> tuple[float, float]:
    """Step to `there`, and leave the new pair in the ring's spare slot.

    Return that pair's product, and what `prove` gives there; or here, if the step's length is 0.
    """
    size, nothing, scale = ring.size, null(here.gradient), 1.0
    step, change = ring.steps + spare * size, ring.changes + spare * size
    if pairs:  # Shanno and Phua, 1978
        last = (spare + ring.slots - 1) % ring.slots
        _apply(team, inverse, ring.changes + last * size, ring.solved)
        energy = _combine(team, size, nothing, 1.0, ring.solved, 0.0, nothing, ring.changes + last * size)
        scale = minimum(1 / (ring.inverse_products[last] * maximum(energy, TINY)), inverse.most_scale)
    first_loop(team, ring, spare, pairs, here.gradient)
    _apply(team, inverse, ring.remainder, ring.solved)
    slope = second_loop(team, ring, spare, pairs, scale, step, here.gradient)
    bend = backtrack(team, fitting, rules, here, step, slope, change, there)
    length = there.figures[LENGTH]
    if 0 < length < 1:
        _combine(team, size, step, length, step, 0.0, nothing, nothing)
    return bend * length, prove(team, fitting, candidates, rules, rules.allowed, there if length else here)
