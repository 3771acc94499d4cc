"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastsoftmax.kernels.fitting.algebra import combine, dot
from fastsoftmax.problem.hessian.preconditioner import Operator
from fastsoftmax.support.arrays import Array


class Progress(NamedTuple):
    """Where the iteration stands."""

    steps: int
    energy: float  # target · solution so far, which is twice the quadratic's fall
    gain: float  # the last step's share of the energy
    first_size: float  # of the residual, squared, under the preconditioner
    size: float
    residual: Array


def conjugate_gradients(
    multiply: Operator, precondition: Operator, target: Array, out: Array, room: Sequence[Array], flat: float
) -> Iterator[Progress]:
    """Improve `out`, from zero, towards matrix⁻¹ target, for as long as the caller asks.

    `room` is four vectors. Preconditioned curvature below `flat` counts as that, which keeps steps finite.
    """
    residual, preconditioned, direction, product = room
    combine(residual, 1.0, target)
    precondition(residual, direction)
    size = first_size = dot(residual, direction)
    steps, energy = 0, 0.0
    while size > 0:
        multiply(direction, product)
        length = size / max(dot(direction, product), flat * size)
        combine(out, length, direction, 1.0, out if steps else None)
        combine(residual, -length, product, 1.0, residual)
        precondition(residual, preconditioned)
        steps, energy, gain = steps + 1, energy + length * size, length * size
        size, last_size = dot(residual, preconditioned), size
        yield Progress(steps, energy, gain, first_size, abs(size), residual)
        combine(direction, size / last_size, direction, 1.0, preconditioned)
    if not steps:  # the target is zero, or rounding has turned the preconditioner against it
        out.fill(0)
        yield Progress(0, 0.0, 0.0, abs(size), abs(size), residual)
