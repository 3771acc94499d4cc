"""The two loops of L-BFGS (Nocedal, 1980), between which comes the preconditioner."""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.algebra import run_combine
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, entry, serial
from fastsoftmax.kernels.runtime.pointers import null
from fastsoftmax.kernels.simd.vectors import clear

_combine = run_combine.function


class Ring(NamedTuple):
    """L-BFGS's pairs of a step and its change of gradient, and room for its two loops."""

    size: int
    slots: int
    steps: Floats
    changes: Floats
    inverse_products: Doubles
    factors: Doubles
    remainder: Floats  # what the first loop leaves
    solved: Floats  # that, times an approximate inverse Hessian


@serial
def _loop(
    team: int,
    ring: Ring,
    tests: Floats,
    moves: Floats,
    slot: int,
    turn: int,
    count: int,
    source: Floats,
    scale: float,
    out: Floats,
) -> None:
    """Start from out = scale * source.

    Each slot does: factor -= inverse_product * (test · out); out += factor * move.
    """
    size, slot = ring.size, slot % ring.slots
    product = _combine(
        team, size, out, scale, source, 0.0, null(out), tests + slot * size if count else null(out)
    )
    for i in range(count):
        ring.factors[slot] -= ring.inverse_products[slot] * product
        following = (slot + turn) % ring.slots
        test = tests + following * size if i + 1 < count else null(out)
        product = _combine(team, size, out, 1.0, out, ring.factors[slot], moves + slot * size, test)
        slot = following


@entry
def run_first_loop(team: int, ring: Ring, spare: int, pairs: int, gradient: Floats) -> None:
    """Take from minus the gradient what the pairs before the spare slot explain, newest first."""
    clear(ring.factors, ring.slots)
    _loop(team, ring, ring.steps, ring.changes, spare - 1, -1, pairs, gradient, -1.0, ring.remainder)


@entry
def run_second_loop(team: int, ring: Ring, spare: int, pairs: int, scale: float, out: Floats) -> None:
    """out = scale * solved, corrected by each pair in turn."""
    for slot in range(ring.slots):
        ring.factors[slot] = -ring.factors[slot]
    _loop(team, ring, ring.changes, ring.steps, spare - pairs, 1, pairs, ring.solved, scale, out)
