"""Gram matrices, their Cholesky factors, and solves with them. No BLAS, so its threads cannot change a bit.

A matrix has `size` lines of `pitch` elements. Only its upper triangle, from the vector that holds the
diagonal, is used. A factor U keeps zeros on the diagonal, and the diagonal's inverses in one more line.
"""

from fastsoftmax.kernels.algebra import add_multiple
from fastsoftmax.kernels.machine.compiler import Floats, serial
from fastsoftmax.kernels.machine.products import GRADIENT_CLASSES, add_gradient, gradient_vectors
from fastsoftmax.kernels.machine.vectors import (
    as_bytes,
    ceil_div,
    fma,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    minimum,
    splat,
    sqrt,
    store,
    where,
)

# Lines of a factor that are finished together.
PANEL = 2 * GRADIENT_CLASSES


@serial
def add_products(x: Floats, depth: int, size: int, pitch: int, first: int, end: int, matrix: Floats) -> None:
    """matrix[i, j] += Σ x[r, i] x[r, j] over `depth` lines of x, for i from `first` to `end`."""
    width, wide = lanes(x), gradient_vectors(x)
    v, vectors = first // width, ceil_div(size, width)
    while v < vectors:
        taken, i = wide if (vectors - v) % wide == 0 else 1, first
        while i < minimum(end, (v + taken) * width):
            add_gradient(
                x + i, minimum(GRADIENT_CLASSES, end - i), 1, pitch, x + v * width, depth, pitch, taken,
                matrix + i * pitch + v * width, pitch, as_bytes(x), 0,
            )  # fmt: skip
            i += GRADIENT_CLASSES
        v += taken


@serial
def factorise(matrix: Floats, size: int, pitch: int, least_pivot: float) -> None:
    """Turn minus A, for A with a unit diagonal, into U with UᵀU = A.

    A line whose pivot rounding has pushed below `least_pivot` is cut loose from the later ones.
    """
    width, inverses = lanes(matrix), matrix + size * pitch
    for panel in range(ceil_div(size, PANEL)):
        first, end = panel * PANEL, minimum(panel * PANEL + PANEL, size)
        add_products(matrix, first, size, pitch, first, end, matrix)
        for i in range(first, end):
            line = matrix + i * pitch
            for above in range(first, i):
                add_multiple(line, matrix[above * pitch + i], matrix + above * pitch, i, size)
            sound = -line[i] >= least_pivot
            inverses[i] = 1 / sqrt(-line[i]) if sound else 1.0
            for v in range(i // width, ceil_div(size, width)):
                scaled = load(line + v * width) * (-inverses[i] if sound else 0.0)
                store(line + v * width, where(lane_numbers(line) > i - v * width, scaled, 0.0))


@serial
def solve(factor: Floats, size: int, pitch: int, vector: Floats, result: Floats) -> None:
    """result = (UᵀU)⁻¹ vector. Both are zero from `size` to `pitch`, and the vector is used up."""
    width, inverses = lanes(vector), factor + size * pitch
    for i in range(size):
        add_multiple(vector, -vector[i] * inverses[i], factor + i * pitch, i, size)
    for v in range(ceil_div(size, width)):
        store(result + v * width, splat(vector, 0.0))
    for back in range(size):
        i, total = size - 1 - back, splat(vector, 0.0)
        for step in range(ceil_div(size, width) - i // width):  # from the far end, which is long since known
            j = (ceil_div(size, width) - 1 - step) * width
            total = fma(load(factor + i * pitch + j), load(result + j), total)
        value, j = (vector[i] * inverses[i] - lane_sum(total)) * inverses[i], i // width * width
        store(result + j, where(lane_numbers(result) == i - j, value, load(result + j)))
