"""Matrices in memory, and lists of their rows."""

from typing import Any, NamedTuple

from fastsoftmax.kernels.runtime.compiler import Bytes, Floats, Indices, inlined
from fastsoftmax.kernels.runtime.pointers import as_bytes, present
from fastsoftmax.kernels.simd.dtypes import KINDS
from fastsoftmax.support.arrays import Array


class StoredMatrix(NamedTuple):
    """A read-only matrix of any stored dtype. Steps are in bytes."""

    data: Bytes
    kind: int
    itemsize: int
    rows: int
    columns: int
    row_step: int
    column_step: int

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling can change the strides, so they are read anew."""
        return (StoredMatrix, tuple(self)) if self.data is None else (stored_matrix, (self.data,))


NO_MATRIX = StoredMatrix(None, 0, 0, 0, 0, 0, 0)


@inlined
def no_matrix() -> StoredMatrix:
    """NO_MATRIX, for compiled code."""
    return StoredMatrix(as_bytes(0), 0, 0, 0, 0, 0, 0)


def stored_matrix(matrix: Array) -> StoredMatrix:
    rows, columns = matrix.shape
    row_step, column_step = matrix.strides
    size = matrix.itemsize
    return StoredMatrix(
        matrix, KINDS[matrix.dtype], size, rows, columns, row_step, column_step if columns > 1 else size
    )


class Strided(NamedTuple):
    """A matrix in the working precision. Steps are in elements."""

    data: Floats
    down: int
    across: int


@inlined
def turned(matrix: Strided) -> Strided:
    return Strided(matrix.data, matrix.across, matrix.down)


@inlined
def moved(matrix: Strided, row: int, column: int) -> Strided:
    """The part from a row and a column on."""
    return Strided(matrix.data + row * matrix.down + column * matrix.across, matrix.down, matrix.across)


class Order(NamedTuple):
    """The rows that a pass takes."""

    rows: Indices  # null for all of them, in turn
    length: int
    scattered: bool = False  # whether neighbours in the list lie far apart in memory


@inlined
def row_number(order: Order, position: int) -> int:
    return order.rows[position] if present(order.rows) else position
