"""The features' spreads, and a fit on standardised features whose model takes raw ones."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastsoftmax import Model
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.data.sources import Sliced, Source
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.support.arrays import Array, first_true

_RUN_BYTES, _SAMPLE_RUNS = 1 << 20, 32


def _moments(X: Any, weights: Array | None, most_runs: int | None) -> tuple[Array, Array]:
    """Each feature's weighted mean and standard deviation, from evenly spaced runs of rows."""
    source = X if isinstance(X := open_rows(X), Source) else Sliced(X)
    runs = source.spans() if is_sparse(X) else source.spans(_RUN_BYTES)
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
    """Standard deviations, which for large data are those of a sample."""
    return _moments(X, weights, _SAMPLE_RUNS)[1]


class Standardizer(NamedTuple):
    """A fit sees (X - center) / scale."""

    center: Array
    scale: Array

    @classmethod
    def learn(cls, X: Any, weights: Array | None, numeric: int, fit_bias: bool) -> Self:
        """For the first `numeric` features. Only a bias can take up a centre, and sparse X stays sparse."""
        if isinstance(X, list):
            raise ValueError("--standardize needs the rows in memory, so it cannot take shards.")
        center, scale = _moments(X, weights, None)
        feature = first_true(~np.isfinite(scale))
        if feature is not None:
            raise ValueError(f"Feature {feature + 1:,} has NaN, infinity or a value whose square overflows.")
        center[numeric if fit_bias and not is_sparse(X) else 0 :] = 0
        scale[numeric:] = scale[scale == 0] = 1
        return cls(center, scale)

    def rows(self, X: Any) -> Any:
        X = computable(X)
        dtype = np.float32 if X.dtype in (np.float16, np.float32) else np.float64
        if is_sparse(X) and not self.center.any():
            return X.multiply(1 / self.scale).tocsr().astype(dtype)
        scaled = np.subtract(X.toarray() if is_sparse(X) else X, self.center, out=np.empty(X.shape, dtype))
        return np.divide(scaled, self.scale, out=scaled)

    def for_scaled(self, model: Model) -> Model:
        return replace(
            model, weights=model.weights * self.scale[:, None], bias=model.bias + self.center @ model.weights
        )

    def for_raw(self, model: Model) -> Model:
        weights = (model.weights / self.scale[:, None]).astype(model.weights.dtype)
        return replace(
            model, weights=weights, bias=(model.bias - self.center @ weights).astype(weights.dtype)
        )
