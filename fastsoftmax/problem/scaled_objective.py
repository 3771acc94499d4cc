"""An objective that knows its features' scales, and the forms of it that dirty data calls for."""

import copy
import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.data import outliers, scales
from fastsoftmax.data.dataset import Dataset
from fastsoftmax.data.labels import class_totals
from fastsoftmax.data.matrices import without_empty_columns
from fastsoftmax.data.moves import largest_move, margin_changes
from fastsoftmax.kernels.drivers.blocks import Sums, row_costs
from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.kernels.fitting.supports import Support, whole_columns
from fastsoftmax.kernels.operands.layout import aligned_copy, lay_out
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import FLOAT32, FLOAT64
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.problem.hessian.matrix import exact_hessian
from fastsoftmax.problem.hessian.product import hessian_product
from fastsoftmax.problem.objective import Objective, UsedColumns
from fastsoftmax.support.arrays import Array, first_true

# A class without rows gets this bias. Its optimum is minus infinity, and this is as good.
_ABSENT_BIAS = -60.0
# A rare word's weight moves its few rows as far as if the word were in this many.
_COMMON_ROWS = 128
# Sums of squares must keep clear of float32's ends; other data is computed in float64.
_FLOAT32_SPREADS = 1e-26, 1e26
# Sparse X loses its empty columns if they are this share of all.
_EMPTY_SHARE = 0.25
# Stored values are centred this many at a time, to bound the scratch memory.
_RUN_VALUES = 1 << 18


def _centred_values(X: Any, center: Array | None, dtype: np.dtype[Any]) -> Any:
    """Sparse X with a copy of its values, which are centred before they are rounded."""
    centred, count = copy.copy(X), int(X.indptr[-1])  # any indices past that are unchecked
    centred.data = np.zeros(len(X.data), dtype)
    for first in range(0, count, _RUN_VALUES):
        run = np.s_[first : min(first + _RUN_VALUES, count)]
        with np.errstate(over="ignore"):  # a row of weight 0 may have anything
            centred.data[run] = computable(X.data[run]) - (0.0 if center is None else center[X.indices[run]])
    return centred


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledObjective(Objective):
    """An objective on centred features, which knows their scales and what its work costs. See `survey`."""

    spreads: Array  # each feature's mean square about its centre
    total_spread: float
    densities: Array  # the share of the rows that store each feature
    reaches: Array  # how far a unit of each feature's weight moves the scores, squared
    far: Array  # columns with outliers, or far from their centre, furthest first
    typical: Array  # each feature's deviation: the root of its spread, unless it is far
    shares: Array  # each class's share of the targets
    absent: Array  # classes without rows, whose bias is left where it starts
    stored_per_row: float
    pass_work: float
    vector_work: float  # of one sweep over a vector of parameters

    @functools.cached_property
    def certain(self) -> bool:
        """Whether every target is a single class, so that the loss can fall to zero."""
        soft = self.data.targets.soft.data
        return not self.data.targets.smoothing and (soft is None or int(np.count_nonzero(soft)) <= len(soft))

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether the rows are in memory, have no outlier, and have plain labels of every class."""
        targets = self.data.targets
        labelled = targets.soft.data is None and not targets.smoothing and not len(self.absent)
        return self.data.in_memory and labelled and not len(self.far) and self.layout.features > 0

    @property
    def first_curvatures(self) -> Array:
        """Of each line's bias, at zero weights."""
        shares = self.shares if self.fit_bias else np.full(len(self.shares), 1 / len(self.shares))
        return (shares * (1 - shares))[-self.layout.classes :]

    @functools.cached_property
    def huge_columns(self) -> Array:
        """Far ones that may have a value which swamps the rest of its row's scores."""
        limits = outliers.HUGE_DEVIATION * self.typical[self.far]
        return np.sort(self.far[self.spreads[self.far] * self.rows > limits**2])

    @property
    def fixed_biases(self) -> Array:
        """The classes whose bias no step moves."""
        return self.absent if self.fit_bias else np.arange(self.layout.classes)

    def unpenalised(self, penalty: Penalty) -> Array:
        """Whether each feature has no penalty."""
        return self.per_feature(penalty.strength) == 0

    def relined(self, lines: int) -> "ScaledObjective":
        """Two classes with one line of weights, as a sigmoid, or with two."""
        data = self.data.relined(lines, self.dtype.itemsize)
        return replace(self, data=data, **_costs(data, self.stored_per_row))

    @property
    def fits_float32(self) -> bool:
        """Whether steps can be taken in it. `survey` has widened float32 X only where they cannot."""
        return self.dtype == FLOAT32 or (self.model_dtype == FLOAT64 and _fit_float32(self.spreads))

    def bytes_for_any_order(self, dtype: np.dtype[Any]) -> int:
        """What `for_any_order` copies."""
        X = self.data.X
        if self.layout.sparse:
            return 0 if X.dtype == dtype and X.data.flags.c_contiguous else len(X.data) * dtype.itemsize
        return X.nbytes if X.strides[1] != X.itemsize else 0

    def for_any_order(self, dtype: np.dtype[Any]) -> "ScaledObjective":
        """With rows that are quick to fetch one by one: contiguous, and if sparse, already in a dtype."""
        X = self.data.X
        if self.bytes_for_any_order(dtype) and self.layout.sparse:
            return self.on_centred(_centred_values(X, self.center, dtype), self.data.targets)
        if self.bytes_for_any_order(dtype):
            X = np.ascontiguousarray(X)
        return replace(self, data=Dataset(X, self.data.targets, self.layout)).recast(dtype, self.center)

    def on_centred(self, X: Any, targets: Targets) -> "ScaledObjective":
        """On a copy of the rows from which the centre has been taken, and in that copy's dtype."""
        layout = lay_out(*self.layout[:3], X.dtype.itemsize)
        return replace(self, data=Dataset(X, targets, layout), dtype=X.dtype)

    def furthest_value(self, column: int) -> tuple[float, int]:
        """A column's value that lies furthest from the centre, and its row."""
        center = 0.0 if self.center is None else self.center[column]
        return max(self.data.each(outliers.furthest_value, column, center))[1:]

    def sums(self, parameters: Array, gradient: Array | None) -> Sums:
        means = super().sums(parameters, gradient)
        if gradient is not None and len(self.absent):
            self.layout.bias(gradient)[self.absent] = 0
        return means

    def with_bias(self, features: Array) -> Array:
        """Some features' columns, and the bias's if it is fitted."""
        return np.append(features, self.layout.features) if self.fit_bias else features

    def whole_columns(self, features: Array) -> Support:
        """Every class's weights on some features, which are in rising order, and its bias."""
        return whole_columns(self.layout, self.with_bias(features))

    @property
    def parameter_count(self) -> int:
        return (self.layout.features + self.fit_bias) * self.layout.classes

    def exact_hessian(self, parameters: Array, support: Support, cushion: float = 0.0) -> Array:
        """Of the loss. A bias takes classes without rows to minus infinity, so those are left out."""
        hessian = exact_hessian(self.data, parameters, support, cushion)
        if len(self.absent) and self.fit_bias:
            present = self.shares[support.classes] > 0
            hessian = hessian * present * present[:, None]
        return hessian

    def hessian_product(self, parameters: Array, step: Array, out: Array, cushion: float = 0.0) -> None:
        """Of the loss, over every row. A bias that is not fitted gets zero."""
        hessian_product(self.data, parameters, step, out, cushion)
        self.layout.bias(out)[self.fixed_biases] = 0

    def largest_move(self, parameters: Array, step: Array) -> float:
        return largest_move(self.data, parameters, step)

    def margin_changes(self, direction: Array) -> tuple[float, float]:
        return margin_changes(self.data, direction, self.shares > 0)

    def model_of(self, parameters: Array) -> tuple[Array, Array]:
        """Two classes get opposite columns, whose difference scikit-learn's form holds without rounding."""
        if self.layout.classes == 2:
            parameters = aligned_copy(parameters)
            for lines in (self.layout.weights(parameters), self.layout.bias(parameters)):
                lines[..., 1] = (lines[..., 1] - lines[..., 0]) / 2
                lines[..., 0] = 0 - lines[..., 1]
        return super().model_of(parameters)

    def rounding_cost(
        self, parameters: Array, penalty: Penalty, value: float, gap: float, negligible: float
    ) -> float:
        """How much more objective the model has than its parameters, whose `value` is at most `gap` above f*.

        It is measured, unless a bound on it is negligible.
        """
        if self.dtype == self.model_dtype and not len(self.far):  # only the bias is rounded
            bias = self.bias_of(parameters, self.layout.weights(parameters))
            errors = self.for_each_class(bias.astype(self.model_dtype) - bias)
            # A class's share bounds the curvature in its bias, and the gap then bounds the slope.
            curved = float((self.shares * (errors - (self.shares * errors).sum()) ** 2).sum()) / 2
            if (bound := curved + 2 * math.sqrt(curved * gap)) <= negligible:
                return bound
        rounded = self.parameters_of(*self.model_of(parameters))
        return self.measure(rounded, penalty).objective - value

    def prepare_start(self, parameters: Array, penalty: Penalty) -> None:
        """Mend in a start what needs no pass to mend."""
        weights, bias = self.layout.weights(parameters), self.layout.bias(parameters)
        absent, offsets = self.shares == 0, self.data.targets.offsets
        if self.fit_bias and not parameters.any():
            guess = np.log(self.shares + absent) - (0 if offsets is None else self._typical_offsets)
            bias[:] = guess[1] - guess[0] if self.data.targets.sigmoid else guess
        if self.data.targets.sigmoid:
            return
        if (
            penalty.grouped or not penalty.l1
        ) and weights.any():  # the same for every class changes only the penalty
            means = weights.mean(axis=1, keepdims=True)
            if not penalty.grouped:
                means[self.far] = 0  # it could round away the small differences that an outlier needs
            weights -= means
        if self.fit_bias:
            bias -= bias[~absent].mean()
            if absent.any():
                lead = 0 if offsets is None else np.ptp(offsets[self._counted_rows], axis=1).max()
                bias[absent] = bias[~absent].min() + _ABSENT_BIAS - lead

    @property
    def _counted_rows(self) -> Any:
        return np.s_[:] if (used := self.data.targets.used_rows()) is None else used

    @functools.cached_property
    def _typical_offsets(self) -> Array:
        """Each class's, against the first's."""
        offsets = self.data.targets.offsets[self._counted_rows]
        sample = offsets[:: -(-len(offsets) // outliers.SAMPLE_ROWS)]
        return np.median(sample - sample[:, :1], axis=0)

    @functools.cached_property
    def saturated_value(self) -> float:
        """A start with a higher objective than this is worse than zero weights."""
        if self.data.targets.offsets is None:
            return math.log(len(self.shares))
        self.prepare_start(start := self.zeros(), Penalty(math.inf, 0.0, 0.0))
        return self.data.sums(start).loss


def _fit_float32(spreads: Array) -> bool:
    least, most = _FLOAT32_SPREADS
    return bool(((spreads == 0) | ((spreads > least) & (spreads < most))).all())


def _spreads(objective: Objective) -> tuple[Array, Any]:
    return objective.data.total(scales.sum_squares, objective.dtype, 1 / objective.data.total_weight)


def _costs(data: Dataset, stored_per_row: float) -> dict[str, Any]:
    _, row_work = row_costs(data.layout, stored_per_row)
    vector_work = data.layout.size * costs.MEMORY_WORK + costs.PYTHON_WORK
    pass_work = data.count * row_work + 2 * vector_work + 10 * costs.PYTHON_WORK
    return {"pass_work": pass_work, "vector_work": vector_work}


def _scaled(objective: Objective, spreads: Array, stored: Any, deviations: Array) -> ScaledObjective:
    column = first_true(~(spreads < 1e280))
    if column is not None:
        raise ValueError(
            f"X's column {objective.column_number(column)} has values whose squares overflow. Scale it down."
        )
    data, (features, classes, sparse, *_) = objective.data, objective.layout
    reaches = spreads * np.maximum(min(_COMMON_ROWS, data.count) / np.maximum(stored, 1), 1)
    far, typical = outliers.far_columns(spreads, deviations), np.sqrt(spreads)
    typical[far] = deviations[far]
    totals, smoothing = class_totals(data.targets, classes), data.targets.smoothing
    shares = (1 - smoothing) * totals / totals.sum() + smoothing / classes
    stored_per_row = float(stored.sum()) / data.count if sparse else features
    return ScaledObjective(
        data,
        objective.fit_bias,
        objective.dtype,
        objective.model_dtype,
        objective.center,
        objective.used,
        objective.penalty_factors,
        densities=np.broadcast_to(stored / data.count, features),
        spreads=spreads,
        total_spread=float(spreads.sum()),
        reaches=reaches,
        typical=typical,
        far=far,
        shares=shares,
        absent=np.flatnonzero(shares == 0),
        stored_per_row=stored_per_row,
        **_costs(data, stored_per_row),
    )


def _on_used_columns(objective: Objective) -> Objective:
    data, (features, classes, sparse, *_) = objective.data, objective.layout
    if not (sparse and data.in_memory and (narrowed := without_empty_columns(data.X, _EMPTY_SHARE))):
        return objective
    X, numbers = narrowed
    layout = lay_out(len(numbers), classes, True, objective.dtype.itemsize)
    return replace(objective, data=Dataset(X, data.targets, layout), used=UsedColumns(numbers, features))


def survey(objective: Objective, *, narrow: bool = True) -> ScaledObjective:
    """Centre the features if there is a bias, and measure them. Data beyond float32 moves to float64.

    Checkpoints store parameters with this centre and dtype, so those are part of their format.
    """
    objective = _on_used_columns(objective) if narrow else objective
    if objective.fit_bias and (center := scales.find_center(objective.data)).any():
        with np.errstate(over="ignore"):
            objective = objective.recast(objective.dtype, center.astype(objective.dtype).astype(np.float64))
    (spreads, stored), block = _spreads(objective), objective.data.first_block()
    if objective.dtype == FLOAT32 and (
        not _fit_float32(spreads) or (not objective.fit_bias and scales.lie_far_out(block))
    ):
        objective = objective.recast(FLOAT64, objective.center)
        spreads, stored = _spreads(objective)
    deviations = outliers.filled_in(
        outliers.typical_values(block, outliers.SCREEN_ROWS, objective.fit_bias)[1]
    )
    if len(suspects := outliers.far_columns(spreads, deviations)):
        closer = outliers.typical_values(block, outliers.SAMPLE_ROWS, objective.fit_bias, suspects)[1]
        deviations[suspects] = np.where(closer > 0, closer, deviations[suspects])
    return _scaled(objective, spreads, stored, deviations)


def prepare(objective: Objective) -> ScaledObjective:
    """The form that Exact fits: surveyed, and with one line of weights for two plain classes."""
    scaled = survey(objective)
    return scaled.relined(1) if scaled.layout.classes == 2 and scaled.is_plain else scaled


def refine(objective: ScaledObjective) -> ScaledObjective:
    """The same in float64, with far columns centred on their medians, which no outlier drags."""
    far, data = objective.far, objective.data
    if not len(far):
        return objective if objective.dtype == FLOAT64 else objective.recast(FLOAT64, objective.center)
    center = np.zeros(objective.layout.features) if objective.center is None else objective.center.copy()
    medians = outliers.typical_values(data.first_block(), outliers.SAMPLE_ROWS, objective.fit_bias, far)[0]
    if objective.layout.sparse and len(unstored := far[(medians != 0) & (center[far] == 0)]):
        data = data.edited(functools.partial(outliers.with_zeros_stored, unstored))
    center[far] = medians
    centred = replace(objective, data=data).recast(FLOAT64, center if center.any() else None)
    return _scaled(centred, *_spreads(centred), objective.typical)


class Tamed(NamedTuple):
    """An objective with its furthest rows pulled in, and the way back to the true one."""

    objective: ScaledObjective
    ties: list[tuple[int, Array]]  # columns, each with classes whose weights must be made equal

    def untamed(self, parameters: Array) -> Array:
        if self.ties:
            parameters = aligned_copy(parameters)
        weights = self.objective.layout.weights(parameters)
        for column, classes in self.ties:
            weights[column, classes] = weights[column, classes].mean()
        return parameters


def tame(objective: ScaledObjective, *, tying: bool) -> Tamed:
    """Pull in a refined objective's rows with huge cells, where that leaves the optimum as it is.

    If a column's huge cells of one sign all share a label, a negligible weight fits their rows. They then act
    only as constraints, that the label's weight is the column's largest, and any large value says as much.
    If they have several labels, those classes' weights must differ by less than float64 can tell, unless they
    are all near zero. `tying` pulls those rows in too, which gives nearly the optimum.
    """
    limits, columns = outliers.HUGE_DEVIATION * objective.typical, objective.huge_columns
    if not (len(columns) and objective.certain):
        return Tamed(objective, [])
    center = np.zeros(len(limits)) if objective.center is None else objective.center
    labels = objective.data.total(outliers.huge_cells, columns, center[columns], limits[columns])[0] > 0
    counts = labels.sum(axis=2)
    most = objective.layout.classes - 1 if tying else 1
    setting = (counts <= most).all(axis=0) & counts.any(axis=0) & ~labels.all(axis=0).any(axis=1)
    if not setting.any():
        return Tamed(objective, [])
    ties = [(columns[i], np.flatnonzero(labels[side, i])) for side, i in np.argwhere((counts > 1) & setting)]
    edit = functools.partial(outliers.pulled_in, columns[setting], center, limits[columns[setting]])
    tamed = replace(objective, data=objective.data.edited(edit))
    return Tamed(_scaled(tamed, *_spreads(tamed), objective.typical), ties)
