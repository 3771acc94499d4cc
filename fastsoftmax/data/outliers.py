"""Columns whose values lie far from their typical ones, and the edits that let float64 cope with them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting.features import run_typical
from fastsoftmax.kernels.operands.matrices import stored_matrix
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.support.arrays import Array

# A column is far if its mean square is this many times the square of its typical deviation.
_FAR_SPREAD = 1e4
# Rows that screen for such columns, and that describe them; and the most values of a sample.
SCREEN_ROWS, SAMPLE_ROWS, _SAMPLE_VALUES = 31, 511, 1 << 21
# A median this many times the column's other values is a fill value, and would round their digits away.
_FILL_RATIO = 1e3
# Past this many typical deviations, float64 weights cannot differ by little enough to set a row's scores.
HUGE_DEVIATION = 1e10


def typical_values(
    block: Block, rows: int, centred: bool, columns: Array | None = None
) -> tuple[Array, Array]:
    """For each column, or each given one: a median, and a typical deviation from it, by a sample of rows."""
    width = block.X.shape[1] if columns is None else len(columns)
    count = min(block.count, rows, max(SCREEN_ROWS, _SAMPLE_VALUES // max(width, 1)))
    sample = block.copied(block.spaced_rows(count))
    sample = sample if columns is None else sample[:, columns]
    seen: Any = np.s_[:]
    if block.layout.sparse:
        seen = np.unique(sample.indices)
        sample = sample[:, seen].toarray()
    sample, found = np.ascontiguousarray(sample, FLOAT64), np.zeros((2, width))
    known = np.empty((2, sample.shape[1]))
    run_typical[FLOAT64](stored_matrix(sample), _FILL_RATIO if centred else 0.0, *known)
    found[:, seen] = known
    return found[0], found[1]


def far_columns(spreads: Array, deviations: Array) -> Array:
    """Furthest first."""
    far = np.flatnonzero(spreads > _FAR_SPREAD * deviations**2)
    return far[np.argsort(deviations[far] ** 2 / spreads[far], kind="stable")]


def filled_in(deviations: Array) -> Array:
    """A column in which a sample did not vary gets the other columns' deviation."""
    if deviations.all():
        return deviations
    known = np.sort(deviations[deviations > 0])
    return np.where(deviations > 0, deviations, known[len(known) // 2] if len(known) else 1.0)


def _dense_columns(X: Any, columns: Array) -> Array:
    return np.asarray(X[:, columns].toarray() if is_sparse(X) else X[:, columns], np.float64)


def _runs(block: Block, columns: Array) -> Iterator[tuple[Array, Array]]:
    """Row numbers, and those rows' values in some columns."""
    return ((rows, _dense_columns(values, columns)) for rows, values in block.copied_runs(len(columns)))


def furthest_value(block: Block, column: int, center: float) -> tuple[float, float, int]:
    """Its distance from a centre, the value, and its row in the whole data."""
    found = []
    for rows, values in _runs(block, np.array([column])):
        i = abs(values[:, 0] - center).argmax()
        found.append((abs(values[i, 0] - center), float(values[i, 0]), int(block.origin + rows[i])))
    return max(found)


def huge_cells(block: Block, columns: Array, centers: Array, limits: Array) -> tuple[Array]:
    """How many cells lie past their column's limit, as (below or above, columns, labels)."""
    counts = np.zeros((2, len(columns), block.layout.classes))
    for rows, values in _runs(block, columns):
        places, which = np.nonzero(abs(values - centers) > limits)
        above = (values[places, which] > centers[which]).astype(np.intp)
        np.add.at(counts, (above, which, block.targets.labels[rows[places]]), 1)
    return (counts,)


def with_zeros_stored(columns: Array, X: Any) -> Any:
    """Sparse X in which every row stores these columns once, as centring them needs."""
    cells, count = X.tocoo(), X.shape[0]
    rows = np.append(cells.row, np.repeat(np.arange(count), len(columns)))
    values = np.append(cells.data, np.zeros(count * len(columns), cells.dtype))
    places = rows, np.append(cells.col, np.tile(columns, count))
    return checks.features(type(X)((values.astype(checks.working_dtype(X.dtype)), places), shape=X.shape))


def pulled_in(columns: Array, center: Array, limits: Array, X: Any) -> Any:
    """X with rows scaled towards the centre, each as little as brings these columns within their limits."""
    X = computable(X)
    with np.errstate(invalid="ignore"):  # a row of weight 0 may have anything
        excess = (abs(_dense_columns(X, columns) - center[columns]) / limits).max(axis=1)
        X, far = X.astype(np.float64), excess > 1
        if is_sparse(X):
            cells = np.flatnonzero(np.repeat(far, np.diff(X.indptr)))
            middle, factors = center[X.indices[cells]], np.repeat(excess[far], np.diff(X.indptr)[far])
            X.data[cells] = middle + (X.data[cells] - middle) / factors
        else:
            X[far] = center + (X[far] - center) / excess[far, None]
    return X
