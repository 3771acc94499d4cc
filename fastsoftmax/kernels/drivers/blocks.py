"""A block of rows in memory, and the passes that can be run over it."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastsoftmax.kernels.drivers.gradient import Round, run_pass
from fastsoftmax.kernels.drivers.predict import SCORES, Prediction, run_prediction
from fastsoftmax.kernels.drivers.sgd_epoch import Batches, run_batches
from fastsoftmax.kernels.drivers.update import Rule
from fastsoftmax.kernels.micro.clipping import Clipping
from fastsoftmax.kernels.micro.tiles import ENTROPY, ERRORS, FLAWS, LOSS, TALLY_SIZE, Residuals, Scales
from fastsoftmax.kernels.operands.layout import Layout, aligned_zeros
from fastsoftmax.kernels.operands.matrices import NO_MATRIX, Order, stored_matrix
from fastsoftmax.kernels.operands.rows import Rows, is_sparse, refuse_non_finite, rows_of
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.support.arrays import Array

# A sparse multiply-add waits on memory, and costs about this many dense ones.
_SPARSE_WORK = 8
# A span of a pass has whole tiles, and enough of them to share among threads.
_SPAN_ROWS = 256
_SPAN_SCORES, _RUN_VALUES = 1 << 19, 1 << 21


class Sums(NamedTuple):
    """Weighted sums over rows."""

    loss: float
    errors: float


def row_costs(layout: Layout, stored: float) -> tuple[float, float]:
    """For a row of this many stored values: the work of one class's score, and of its whole gradient."""
    size = _SPARSE_WORK * stored if layout.sparse else stored
    return size, size * (2 * layout.classes + costs.MEMORY_WORK) + layout.classes * costs.EXP_WORK


class Block:
    """Checked X with its targets, and which of its rows count. Rows of weight 0 are never read."""

    def __init__(
        self,
        X: Any,
        layout: Layout,
        targets: Targets | None = None,
        center: Array | None = None,
        origin: int | Array = 0,
    ) -> None:
        self.X, self.layout, self.center = X, layout, center
        self.origin = origin  # the number in the whole data of the first row, or of each row
        self.targets = Targets() if targets is None else targets
        weights = self.targets.weights
        by_row = (self.targets.labels, self.targets.soft.data, weights, self.targets.offsets)
        aligned = all(each is None or len(each) == X.shape[0] for each in by_row)
        if not aligned or X.shape[1] != layout.features or is_sparse(X) != layout.sparse:
            raise ValueError(f"A block of X, of shape {X.shape}, is not of the size or kind that X declared.")
        self.used = self.targets.used_rows()
        self.count: int = X.shape[0] if self.used is None else len(self.used)
        self.rows = self.in_order(Order(self.used, self.count))
        stored = len(X.data) / max(X.shape[0], 1) if layout.sparse else layout.features
        self.row_size, self.row_work = row_costs(layout, stored)

    def row_numbers(self, positions: Array) -> Array:
        return positions if self.used is None else self.used[positions]

    def spaced_rows(self, count: int) -> Array:
        """The numbers of so many rows that count, evenly spaced."""
        return self.row_numbers(np.arange(count) * self.count // count)

    def in_order(self, order: Order) -> Rows:
        return rows_of(self.X, self.layout, order, self.center)

    def copied(self, rows: Array) -> Any:
        """Some rows of X, for NumPy or SciPy to compute with."""
        return computable(self.X[rows])

    def centred(self, rows: Array, dtype: DTypeLike = np.float64) -> Any:
        """The same, less the centre, as the kernels see them. Sparse rows come as a CSR array."""
        copy = self.copied(rows).astype(dtype, copy=False)
        if not self.layout.sparse:
            return copy if self.center is None else np.subtract(copy, self.center[: copy.shape[1]], out=copy)
        from scipy.sparse import csr_array

        values = copy.data if self.center is None else copy.data - self.center[copy.indices]
        return csr_array((values, copy.indices, copy.indptr), copy.shape)

    def weights_of(self, rows: Array) -> Array:
        return np.ones(len(rows)) if self.targets.weights is None else self.targets.weights[rows]

    def copied_runs(self, extra: int = 0) -> Iterator[tuple[Array, Any]]:
        """Row numbers and copies of those rows, in runs that leave room for so many more values a row."""
        step = max(1, int(_RUN_VALUES / (self.row_size + extra + 1)))
        for first in range(0, self.count, step):
            rows = self.row_numbers(np.arange(first, min(first + step, self.count)))
            yield rows, self.copied(rows)

    def refuse_non_finite(self) -> None:
        refuse_non_finite(self.X, self.used, self.origin)

    def _check_scores(self, flaws: float) -> None:
        if flaws != 0:
            self.refuse_non_finite()

    def _read(self, tally: Array) -> Sums:
        self._check_scores(tally.item(FLAWS))
        unit = self.targets.weight_unit
        return Sums(tally.item(LOSS) * unit, tally.item(ERRORS) * unit)

    def sums(
        self,
        parameters: Array,
        gradient: Array | None = None,
        scale: float = 1.0,
        fit_bias: bool = True,
        step: Array | None = None,
        cushion: float = 0.0,
    ) -> Sums:
        """Loss and errors. If there are rows, `gradient` is overwritten with theirs, times `scale`.

        With a step, it is overwritten with their Hessian times that step instead, and the sums are zero.
        """
        scales = Scales(1.0, scale * self.targets.weight_unit, float(fit_bias), False, cushion)
        return self._read(self._tally(Round(0, 0, parameters, scales, gradient, step), self.targets))

    def sums_by_row(
        self,
        parameters: Array,
        gradient: Array | None,
        scale: float,
        clipping: Clipping,
        grad_x: Array | None,
    ) -> Sums:
        """`sums`, with each row's gradient measured or clipped, and the gradient in each row that counts."""
        scales = Scales(1.0, scale * self.targets.weight_unit, 1.0)
        job = Round(0, 0, parameters, scales, gradient, clipping=clipping, grad_x=grad_x)
        return self._read(self._tally(job, self.targets))

    def curvature_sums(self, parameters: Array, out: Array, scale: float) -> None:
        """Overwrite `out` with scale * Σ weight p (1 - p) (x, 1) for each class."""
        plain = self.targets._replace(soft=NO_MATRIX, smoothing=0.0)
        scales = Scales(1.0, scale * plain.weight_unit, 1.0, True)
        self._tally(Round(0, 0, parameters, scales, out), plain)

    def dual_sums(
        self, parameters: Array, residuals: Array, places: Array | None, slopes: Array, scale: float
    ) -> tuple[Sums, float]:
        """Loss and errors, and the entropy of targets + residuals. `slopes` gets scale * Xᵀ residuals.

        `places` has the line of the residuals for each position, unless that is the position itself.
        """
        scales = Scales(1.0, scale * self.targets.weight_unit, 1.0)
        tally = self._tally(
            Round(0, 0, parameters, scales, slopes, None, Residuals(stored_matrix(residuals), places)),
            self.targets,
        )
        return self._read(tally), float(tally[ENTROPY]) * self.targets.weight_unit

    @functools.cached_property
    def _spans(self) -> list[tuple[int, int]]:
        return list(costs.spans(self.count, self.row_work, _SPAN_ROWS))

    def _tally(self, job: Round, targets: Targets) -> Array:
        """Do a job for every row."""
        tally, gradient, earlier = np.zeros(TALLY_SIZE), job.gradient, None
        for first, end in self._spans:
            if gradient is not None and first:
                earlier = (
                    gradient.astype(np.float64) if earlier is None else np.add(earlier, gradient, out=earlier)
                )
            team, span = team_for((end - first) * self.row_work), Round(first, end, *job[2:])
            run_pass[job.parameters.dtype](team, self.rows, targets, span, tally)
        if gradient is not None and earlier is not None:
            gradient += earlier
        return tally

    def sample_loss(self, parameters: Array) -> float:
        """The mean loss of a few evenly spaced rows, unweighted."""
        numbers = self.row_numbers(np.arange(0, self.count, -(-self.count // _SPAN_ROWS)))
        tally = np.zeros(TALLY_SIZE)
        job = Round(0, len(numbers), parameters, Scales(1.0, 1.0, 1.0), None)
        rows = self.in_order(Order(numbers, len(numbers), True))
        run_pass[parameters.dtype](
            team_for(len(numbers) * self.row_work), rows, self.targets._replace(weights=None), job, tally
        )
        return float(tally[LOSS]) / len(numbers)

    def _predict_span(
        self,
        parameters: Array,
        first: int,
        end: int,
        form: int | None,
        result: Array,
        offsets: Array | None = None,
    ) -> float:
        out, best = (None, result) if form is None else (result, None)
        job = Prediction(first, end, parameters, form or 0, out, best, offsets)
        return run_prediction[parameters.dtype](team_for((end - first) * self.row_work), self.rows, job)

    def predict(self, parameters: Array, form: int | None) -> Array:
        """(rows, classes) numbers in one of the forms of `predictions`, or for None each row's best class."""
        shape = self.count, self.layout.classes
        result = np.empty(self.count, np.int32) if form is None else np.empty(shape, parameters.dtype)
        for first, end in costs.spans(self.count, self.row_work, _SPAN_ROWS):
            self._check_scores(self._predict_span(parameters, first, end, form, result[first:]))
        return result

    def score_spans(self, work_each: float) -> Iterator[tuple[int, int]]:
        """Ranges of positions that are short enough for one call, and whose scores take little memory."""
        return costs.spans(self.count, max(work_each, costs.CALL_WORK * self.layout.classes / _SPAN_SCORES))

    def numbers(self, parameters: Array, first: int, end: int, form: int | None) -> Array:
        """`predict`, with the targets' offsets, for a range of positions whose rows are known to be finite.

        With no form, the parameters are a step, and this is how far it moves the scores.
        """
        out = np.empty((end - first, self.layout.classes), parameters.dtype)
        self._predict_span(
            parameters, first, end, form or SCORES, out, None if form is None else self.targets.offsets
        )
        return out

    def descend(self, parameters: Array, batches: Batches, rule: Rule, positions: Array | None) -> Sums:
        """Step in batches through the given positions, or all in turn, and return the running sums."""
        rows, tally = self.rows, np.zeros(TALLY_SIZE)
        if positions is not None:
            rows = self.in_order(Order(self.row_numbers(positions), len(positions), True))
        gradient, size = aligned_zeros(self.layout.size, parameters.dtype), batches.size
        update_work = self.layout.size * costs.MEMORY_WORK
        team = team_for(size * self.row_work + (update_work if rule.velocity is not None or rule.l1 else 0))
        for first, end in costs.spans(rows.order.length, self.row_work + 3 * update_work / size, size):
            done = first // size
            span = batches._replace(
                first=first,
                end=end,
                learning_rates=batches.learning_rates[done:],
                steps_before=batches.steps_before + done,
            )
            run_batches[parameters.dtype](team, rows, self.targets, span, rule, parameters, gradient, tally)
        return self._read(tally)
