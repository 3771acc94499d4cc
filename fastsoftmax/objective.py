"""The function that solvers minimise: mean loss plus penalty, of one flat vector of parameters."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastsoftmax.data import scales
from fastsoftmax.data.dataset import Dataset, dataset_of
from fastsoftmax.data.labels import class_totals
from fastsoftmax.data.matrices import has_sparse_rows
from fastsoftmax.hessian.drawing import Quota, sample_hessian
from fastsoftmax.hessian.operator import Hessian
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.blocks import row_costs
from fastsoftmax.kernels.drivers.parameters import pack, unpack
from fastsoftmax.kernels.drivers.sgd_epoch import Batches
from fastsoftmax.kernels.drivers.update import Rule, Step, run_update
from fastsoftmax.kernels.operands.layout import Array, Layout, aligned_zeros, lay_out
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.solver.algebra import combine, dot, team_of
from fastsoftmax.kernels.solver.l1 import run_l1_norm

# A class without rows gets this bias. Its optimum is minus infinity, and this is as good.
_ABSENT_BIAS = -60.0
# A rare word's weight moves its few rows as far as if the word were in this many.
_COMMON_ROWS = 128
# Sums of squares must keep clear of float32's ends; other data is computed in float64.
_FLOAT32_SPREADS = 1e-26, 1e26


class Figures(NamedTuple):
    objective: float
    loss: float
    error: float


class Penalty(NamedTuple):
    """l2 ‖weights‖² / 2 + l1 ‖weights‖₁, and the C that it stands for."""

    C: float
    l1: float
    l2: float

    @property
    def strength(self) -> float:
        return self.l1 + self.l2


@dataclass(frozen=True, eq=False)
class Objective:
    """Σ sᵢ lossᵢ / S, with s the sample weights and S their sum, plus whatever penalty a call is given."""

    data: Dataset
    fit_bias: bool
    dtype: np.dtype[Any]  # of the parameters
    model_dtype: np.dtype[Any]
    center: Array | None = None  # what is taken from each row; the parameters' bias is for centred rows

    @property
    def layout(self) -> Layout:
        return self.data.layout

    @property
    def rows(self) -> int:
        return self.data.count

    def penalty(self, C: float, l1_ratio: float) -> Penalty:
        strength = 1 / (C * self.data.total_weight)
        return Penalty(C, l1_ratio * strength, (1 - l1_ratio) * strength)

    def zeros(self) -> Array:
        return aligned_zeros(self.layout.size, self.dtype)

    def _figures(self, parameters: Array, penalty: Penalty, loss: float, error: float) -> Figures:
        weights = parameters[: self.layout.bias_start]
        cost = penalty.l2 / 2 * dot(weights, weights) if penalty.l2 else 0.0
        if penalty.l1:
            cost += penalty.l1 * run_l1_norm[self.dtype](team_of(weights), len(weights), weights)
        return Figures(loss + cost, loss, error)

    def measure(self, parameters: Array, penalty: Penalty, gradient: Array | None = None) -> Figures:
        """The figures at a point. `gradient` is overwritten with that of all but the L1 penalty."""
        means = self.data.sums(parameters, gradient, self.fit_bias)
        if gradient is not None and penalty.l2:
            combine(gradient, penalty.l2, parameters[: self.layout.bias_start], 1.0, gradient)
        return self._figures(parameters, penalty, *means)

    def sample_loss(self, parameters: Array) -> float:
        """The mean loss of a few rows."""
        return self.data.first_block().sample_loss(parameters)

    def run_epoch(
        self, parameters: Array, penalty: Penalty, batch_size: int, rates: Array, steps_before: int,
        rule: Rule, random: np.random.Generator | None,
    ) -> Figures:  # fmt: skip
        """Take an epoch of steps in place, shuffled unless `random` is None. Return its running figures."""
        layout, rule = self.layout, rule._replace(decay=penalty.l2, l1=penalty.l1)
        if batch_size == self.rows:  # one ordinary pass, which needs no buffer
            gradient = self.zeros()
            means = self.data.sums(parameters, gradient, self.fit_bias)
            step = Step(parameters, gradient, layout.size, layout.bias_start, rates[0], steps_before + 1)
            run_update[self.dtype](team_of(parameters), rule, step)
            return self._figures(parameters, penalty, *means)
        loss, errors, done, mean_weight = 0.0, 0.0, 0, self.data.total_weight / self.rows
        for block, positions in self.data.buffers(batch_size, random):
            batches = Batches(0, 0, batch_size, rates[done:], steps_before + done, mean_weight, self.fit_bias)
            sums = block.descend(parameters, batches, rule, positions)
            loss, errors = loss + sums.loss, errors + sums.errors
            done += (block.count if positions is None else len(positions)) // batch_size
        return self._figures(
            parameters, penalty, loss / self.data.total_weight, errors / self.data.total_weight
        )

    def parameters_of(self, weights: Array, bias: Array) -> Array:
        """A model's weights and bias as parameters, whose bias is for centred features."""
        if self.center is not None:
            bias = bias + np.einsum("j,jc->c", self.center, weights)
        return pack(self.layout, np.asarray(weights), bias if self.fit_bias else None, self.dtype)

    def _exact_bias(self, parameters: Array) -> Array:
        bias = self.layout.bias(parameters).astype(np.float64)
        if self.center is not None:
            used = np.flatnonzero(self.center) if self.layout.sparse else np.s_[:]
            bias -= np.einsum("j,jc->c", self.center[used], self.layout.weights(parameters)[used])
        return bias

    def model_of(self, parameters: Array) -> tuple[Array, Array]:
        """The weights and bias of a model, in its own dtype.

        This runs after Ctrl-C too, so it uses no kernel, which might have to be compiled first.
        """
        weights = self.layout.weights(parameters).astype(self.model_dtype, order="C")
        return weights, self._exact_bias(parameters).astype(self.model_dtype)

    def _recast(self, dtype: np.dtype[Any], center: Array | None) -> Self:
        layout = lay_out(*self.layout[:3], dtype.itemsize)
        data = self.data.arranged(layout, None if center is None else _padded(center, dtype))
        return replace(self, data=data, dtype=dtype, center=center)


def objective_of(X: Any, targets: Targets, classes: int, fit_bias: bool) -> Objective:
    dtype = checks.working_dtype(X.dtype)
    layout = lay_out(X.shape[1], classes, has_sparse_rows(X), dtype.itemsize)
    return Objective(dataset_of(X, targets, layout), fit_bias, dtype, dtype)


def _padded(by_feature: Array, dtype: np.dtype[Any]) -> Array:
    padded = aligned_zeros(len(by_feature) + 32, dtype)
    padded[: len(by_feature)] = by_feature
    return padded


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledObjective(Objective):
    """An objective on centred features, which knows their scales and what its work costs. See `survey`."""

    spreads: Array  # each feature's mean square about its centre
    total_spread: float
    reaches: Array  # how far a unit of each feature's weight moves the scores, squared
    shares: Array  # each class's share of the targets
    absent: Array  # classes without rows, whose bias is left where it starts
    stored_per_row: float
    row_size: float  # the work of one score
    pass_work: float
    vector_work: float  # of one sweep over a vector of parameters

    @property
    def row_bytes(self) -> float:
        return self.stored_per_row * (self.data.X.dtype.itemsize + 4 * self.layout.sparse) + 8

    @functools.cached_property
    def certain(self) -> bool:
        """Whether every target is a single class, so that the loss can fall to zero."""
        soft = self.data.targets.soft.data
        return not self.data.targets.smoothing and (soft is None or int(np.count_nonzero(soft)) <= len(soft))

    def widened(self, parameters: Array) -> tuple[Self, Array]:
        """The same in float64, with the parameters in that form. X stays as it is."""
        wide = replace(self._recast(FLOAT64, self.center), reaches=_padded(self.reaches, FLOAT64))
        return wide, pack(wide.layout, *unpack(self.layout, parameters), FLOAT64)

    def measure(self, parameters: Array, penalty: Penalty, gradient: Array | None = None) -> Figures:
        figures = super().measure(parameters, penalty, gradient)
        if gradient is not None and len(self.absent):
            self.layout.bias(gradient)[self.absent] = 0
        return figures

    def sample_hessian(self, parameters: Array, quota: Quota) -> Hessian:
        return sample_hessian(self.data, parameters, quota)

    def survives_rounding(self, parameters: Array, penalty: Penalty, allowed: float) -> bool:
        """Whether the model made from an optimum's parameters has at most this much more objective."""
        bias = self._exact_bias(parameters)
        errors = bias.astype(self.model_dtype) - bias
        # A class's share bounds the curvature in its bias.
        bound = float((self.shares * (errors - (self.shares * errors).sum()) ** 2).sum()) / 2
        if self.dtype == self.model_dtype and bound <= allowed:
            return True
        rounded = self.parameters_of(*self.model_of(parameters))
        return (
            self.measure(rounded, penalty).objective - self.measure(parameters, penalty).objective <= allowed
        )

    def prepare_start(self, parameters: Array, penalty: Penalty) -> None:
        """Mend in a start what needs no pass to mend."""
        weights = self.layout.weights(parameters)
        bias = self.layout.bias(parameters)
        absent = self.shares == 0
        if not parameters.any():
            if self.fit_bias:
                bias[~absent] = np.log(self.shares[~absent])
        elif not penalty.l1:  # adding the same to every class changes only the penalty
            weights -= weights.mean(axis=1, keepdims=True)
        if self.fit_bias:
            bias -= bias[~absent].mean()
            bias[absent] = bias[~absent].min() + _ABSENT_BIAS


def survey(objective: Objective) -> ScaledObjective:
    """Centre the features if there is a bias, and measure them. Data beyond float32 moves to float64."""
    total_weight, (features, classes, sparse, *_) = objective.data.total_weight, objective.layout
    if objective.fit_bias and (center := scales.find_center(objective.data)).any():
        with np.errstate(over="ignore"):
            objective = objective._recast(objective.dtype, center.astype(objective.dtype).astype(np.float64))
    spreads, stored = objective.data.total(scales.sum_squares, objective.dtype, 1 / total_weight)
    least, most = _FLOAT32_SPREADS
    in_range = ((spreads == 0) | ((spreads > least) & (spreads < most))).all()
    if objective.dtype == np.float32 and not (
        in_range and (objective.fit_bias or not scales.lie_far_out(objective.data.first_block()))
    ):
        objective = objective._recast(FLOAT64, objective.center)
        spreads, stored = objective.data.total(scales.sum_squares, FLOAT64, 1 / total_weight)
    for column in np.flatnonzero(~(spreads < 1e280))[:1]:
        raise ValueError(f"X's column {column} has values whose squares overflow. Scale it down.")
    data = objective.data
    reaches = spreads * np.maximum(min(_COMMON_ROWS, data.count) / np.maximum(stored, 1), 1)
    totals, smoothing = class_totals(data.targets, classes), data.targets.smoothing
    shares = (1 - smoothing) * totals / totals.sum() + smoothing / classes
    stored_per_row = float(stored.sum()) / data.X.shape[0] if sparse else features
    row_size, row_work = row_costs(data.layout, stored_per_row)
    vector_work = data.layout.size * costs.MEMORY_WORK + costs.PYTHON_WORK
    return ScaledObjective(
        **vars(objective),
        spreads=spreads,
        total_spread=float(spreads.sum()),
        reaches=_padded(reaches, objective.dtype),
        shares=shares,
        absent=np.flatnonzero(shares == 0),
        stored_per_row=stored_per_row,
        row_size=row_size,
        pass_work=data.count * row_work + 2 * vector_work + 10 * costs.PYTHON_WORK,
        vector_work=vector_work,
    )
