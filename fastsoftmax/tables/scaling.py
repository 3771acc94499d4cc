"""The features' spreads, and a fit on standardised features whose model takes raw ones."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastsoftmax.data.matrices import open_rows
from fastsoftmax.data.sources import Sliced, Source
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.support.arrays import Array, first_true
from fastsoftmax.support.spelling import spelled

_RUN_BYTES, _SAMPLE_RUNS = 1 << 20, 32
# In standard deviations. Beyond this, float32 would leave the scores under four digits.
_LARGE_CENTRE = 1000


def _moments(X: Any, weights: Array | None, most_runs: int | None) -> tuple[Array, Array]:
    """Each feature's weighted mean and standard deviation, from evenly spaced runs of rows."""
    source = X if isinstance(X := open_rows(X), Source) else Sliced(X)
    runs = source.spans(max(_RUN_BYTES, 64 * source.shape[1]) if is_sparse(X) else _RUN_BYTES)
    runs = [run for run in runs if weights is None or weights[slice(*run)].any()]
    origin: Any = None
    total, (sums, squares) = 0.0, np.zeros((2, source.shape[1]))
    for first, end in runs[:: 1 if most_runs is None else -(-len(runs) // most_runs)]:
        shares = np.ones(end - first) if weights is None else weights[first:end]
        rows = computable(source.read(first, end)).astype(np.float64)
        if origin is None:  # sums about a row of the data lose no digits to an offset
            origin = 0.0 if is_sparse(rows) else rows[shares.argmax()].copy()
        rows -= origin
        with np.errstate(over="ignore", invalid="ignore"):
            total = total + shares.sum()
            sums = sums + shares @ rows
            squares = squares + shares @ (rows * rows)
    with np.errstate(over="ignore", invalid="ignore"):
        variances = squares / total - (sums / total) ** 2
        variances[variances < 1e-13 * squares / total] = 0
    return sums / total + origin, np.sqrt(variances)


def spreads_of(X: Any, weights: Array | None) -> Array:
    """Standard deviations. For large dense data they are a sample's, which could miss a sparse feature."""
    return _moments(X, weights, None if is_sparse(X) else _SAMPLE_RUNS)[1]


class Standardizer(NamedTuple):
    """A fit sees the first features as (x - center) / scale, and any others as they are."""

    center: Array
    scale: Array

    @classmethod
    def learn(cls, X: Any, weights: Array | None, fit_bias: bool) -> Self:
        """Only a bias can take up a centre, and sparse X stays sparse."""
        if isinstance(X, list | Source):
            raise ValueError(
                f"{spelled('standardize', True)} needs the rows in memory, so it cannot take shards."
            )
        center, scale = _moments(X, weights, None) if X.shape[1] else np.zeros((2, 0))
        feature = first_true(~np.isfinite(scale))
        if feature is not None:
            raise ValueError(f"Feature {feature + 1:,} has NaN, infinity or a value whose square overflows.")
        return cls(center if fit_bias and not is_sparse(X) else 0 * center, np.where(scale > 0, scale, 1.0))

    def rows(self, X: Any, *, in_place: bool = False) -> Any:
        X = computable(X)
        dtype = np.float32 if X.dtype in (np.float16, np.float32) else np.float64
        if is_sparse(X) and not self.center.any():
            return X.multiply(1 / self.scale).tocsr().astype(dtype)
        X = X if in_place else np.array(X.toarray() if is_sparse(X) else X, dtype)
        with np.errstate(over="ignore"):  # a fit names the cell, if its row counts
            first = X[:, : len(self.scale)]
            first -= self.center
            first /= self.scale
        return X

    def scaled(self, weights: Array, bias: Array) -> tuple[Array, Array]:
        """A model of raw rows, as one of scaled rows."""
        first, others = np.split(weights, [len(self.scale)])
        return np.vstack([first * self.scale[:, None], others]), bias + self.center @ first

    def raw(self, weights: Array, bias: Array) -> tuple[Array, Array]:
        """The reverse. It widens float32 where the bias must cancel a large centre."""
        dtype = np.float64 if (abs(self.center) > _LARGE_CENTRE * self.scale).any() else weights.dtype
        first, others = np.split(weights, [len(self.scale)])
        first = (first / self.scale[:, None]).astype(dtype)
        return np.vstack([first, others]), (bias - self.center @ first).astype(dtype)
