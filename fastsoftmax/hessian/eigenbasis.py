"""The principal axes of dense rows. No BLAS finds them, for its threads would change the bits."""

import math

import numpy as np

from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.drivers.multiply import product
from fastsoftmax.kernels.operands.layout import Array, Layout, aligned_zeros
from fastsoftmax.kernels.runtime.compiler import FLOAT64


def run_rows(features: int) -> int:
    """How many rows are copied at once."""
    return max(1, (1 << 21) // features)


def _orthogonal_part(vector: Array, lines: Array) -> Array:
    """Twice is enough (Kahan and Parlett)."""
    for _ in range(2 if len(lines) else 0):
        vector = vector - product(product(lines, vector[:, None]).T, lines)[0]
    return vector


def eigenvectors(matrix: Array) -> tuple[Array, Array]:
    """A symmetric float64 matrix's eigenvalues, largest first, and eigenvectors as lines (Lanczos, 1950)."""
    from scipy.linalg import eigh_tridiagonal

    size, random = len(matrix), np.random.default_rng(0)
    lines, (diagonal, beside) = np.zeros((size, size)), np.zeros((2, size))
    vector, least = np.zeros(size), np.finfo(FLOAT64).eps * matrix.trace()
    for i in range(size):
        beside[i] = length = math.sqrt(np.square(vector).sum())
        if not length > least:  # the lines so far span an invariant subspace
            vector = _orthogonal_part(random.standard_normal(size), lines[:i])
            beside[i], length = 0.0, math.sqrt(np.square(vector).sum())
        lines[i] = vector / length
        vector = product(lines[i : i + 1], matrix)[0]
        diagonal[i] = (vector * lines[i]).sum()
        vector = _orthogonal_part(vector, lines[: i + 1])
    values, mixes = eigh_tridiagonal(diagonal, beside[1:], lapack_driver="stemr")
    return values[::-1], product(mixes.T[::-1].copy(), lines)


class Eigenbasis:
    """A rotation of the features, after which they are uncorrelated. It leaves an L2 penalty as it is."""

    def __init__(self, block: Block, most_rows: int, dtype: np.dtype[np.floating]) -> None:
        (features, _, _, pitch, *_), count = block.layout, min(block.count, most_rows)
        rows = block.centred(block.row_numbers(np.arange(count) * block.count // count))
        spreads, axes = eigenvectors(product(rows.T, rows) / count)
        self.spreads = np.maximum(spreads, 0.0)
        # The least spread, about, over the features' own: damping by theirs must not swamp it.
        self.independence = float(np.quantile(self.spreads, 0.25) / max(self.spreads.mean(), 1e-300))
        self._turns = aligned_zeros(2 * pitch**2, dtype).reshape(2, pitch, pitch)
        self._turns[:, :features, :features] = axes.T, axes

    def rotated(self, block: Block, numbers: Array, layout: Layout) -> Block:
        """Some of a block's rows, centred, along as many of the longest axes as a layout has features."""
        turn = self._turns[0, : block.layout.features, : layout.features]
        rows, step = np.empty((len(numbers), layout.features), turn.dtype), run_rows(len(turn))
        for first in range(0, len(numbers), step):
            product(block.centred(numbers[first : first + step], turn.dtype), turn, rows[first:])
        return Block(rows, layout)

    def turn(self, layout: Layout, vector: Array, out: Array, *, back: bool) -> None:
        """out = the same parameters for rotated features, or for the original ones."""
        lines, turned = (
            each[: layout.classes * layout.pitch].reshape(layout.classes, -1) for each in (vector, out)
        )
        product(lines, self._turns[int(back)], turned)
        out[layout.bias_start :] = vector[layout.bias_start :]
