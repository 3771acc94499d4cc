"""The softmax's backward pass: p * (gradient - Σ p gradient). A cell where p is 0 is left out."""

from fastsoftmax.kernels.micro.strips import SUM_BLOCK, Strips, add_block
from fastsoftmax.kernels.runtime.compiler import Floats, Vector, inlined
from fastsoftmax.kernels.simd.vectors import (
    fma,
    lane_sum,
    load,
    minimum,
    narrow,
    prefetch,
    splat,
    store,
    where,
    widen,
)

# Elements by which reads are announced.
_LEAD = 512


@inlined
def _mean(strips: Strips, p: Floats, gradient: Floats) -> Vector:
    """Σ p gradient in float64, for it is about to be taken from numbers that may be close to it."""
    total = lost = zero = widen(splat(p, 0.0))
    for block in range(0, strips.vectors, SUM_BLOCK):
        part = zero
        for i in range(block, minimum(block + SUM_BLOCK, strips.vectors)):
            j = i * strips.step
            share = load(p + j, strips.end - j)
            slope = where(share == 0.0, 0.0, load(gradient + j, strips.end - j))
            part = fma(widen(share), widen(slope), part)
        total, lost = add_block(total, lost, part)
    return splat(total, lane_sum(total)) if strips.along else total


@inlined
def backward_strip(strips: Strips, p: Floats, gradient: Floats, out: Floats) -> None:
    """For one strip. `out` may be either input."""
    mean = _mean(strips, p, gradient)
    rounded = narrow(p, mean)
    remainder = narrow(p, mean - widen(rounded))
    for i in range(strips.vectors):
        j, left = i * strips.step, strips.end - i * strips.step
        if strips.along:
            prefetch(p + j + strips.end + _LEAD)
            prefetch(gradient + j + strips.end + _LEAD)
            prefetch(out + j + _LEAD)
        share = load(p + j, left)
        change = (load(gradient + j, left) - rounded) - remainder
        store(out + j, where(share == 0.0, 0.0, share * change), left)
