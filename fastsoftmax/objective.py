"""The function that solvers minimise: mean loss plus penalty, of one flat vector of parameters."""

from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.data import scales
from fastsoftmax.data.labels import class_totals
from fastsoftmax.data.sketch import Quota, Sketch, draw_entries, product_work
from fastsoftmax.kernels import checks
from fastsoftmax.kernels.algebra import combine, dot, team_of
from fastsoftmax.kernels.blocks import Block
from fastsoftmax.kernels.epochs import Batches
from fastsoftmax.kernels.layout import Array, aligned_zeros, lay_out
from fastsoftmax.kernels.machine import policy
from fastsoftmax.kernels.orthants import run_l1_norm
from fastsoftmax.kernels.targets import Targets
from fastsoftmax.kernels.updates import Rule

# The work that a call from Python is worth.
CALL_WORK = 100_000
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


class Objective:
    """Σ sᵢ lossᵢ / S + l2 ‖weights‖² / 2 + l1 ‖weights‖₁, with s the sample weights and S their sum."""

    # Known once `survey` has run.
    spreads: Array  # each feature's mean square about its centre
    total_spread: float
    reaches: Array  # how far a unit of each feature's weight moves the scores, squared
    shares: Array  # each class's share of the targets

    def __init__(self, X: Any, targets: Targets, classes: int, fit_bias: bool) -> None:
        self.model_dtype, self.fit_bias = checks.working_dtype(X.dtype), fit_bias
        self._center: Array | None = None
        self._importance: Array | None = None
        self._read(X, targets, classes, self.model_dtype)
        self.rows = self._block.count
        self.total_weight = self.rows if targets.weights is None else float(targets.weights.sum())
        self.curvature: Any = None  # what a solver keeps from one fit of a path to the next
        self.penalise(1.0, 0.0)

    def _read(self, X: Any, targets: Targets, classes: int, dtype: np.dtype[Any]) -> None:
        self.dtype, self.layout = dtype, lay_out(X.shape[1], classes, checks.is_sparse(X), dtype.itemsize)
        self._block = Block(
            X, self.layout, targets, None if self._center is None else self._padded(self._center)
        )
        self.stored_per_row = len(X.data) / X.shape[0] if self.layout.sparse else X.shape[1]
        self.vector_work = self.layout.size * policy.MEMORY_WORK + CALL_WORK
        self.pass_work = self._block.count * self._block.row_work + 2 * self.vector_work + 10 * CALL_WORK

    def _padded(self, by_feature: Array) -> Array:
        padded = aligned_zeros(len(by_feature) + 32, self.dtype)
        padded[: len(by_feature)] = by_feature
        return padded

    def penalise(self, C: float, l1_ratio: float) -> None:
        self.C, self.l1, self.l2 = (
            C,
            l1_ratio / (C * self.total_weight),
            (1 - l1_ratio) / (C * self.total_weight),
        )

    @property
    def certain(self) -> bool:
        """Whether every target is a single class, so that the loss can fall to zero."""
        soft = self._block.targets.soft.data
        return not self._block.targets.smoothing and (soft is None or np.count_nonzero(soft) <= len(soft))

    def zeros(self) -> Array:
        return aligned_zeros(self.layout.size, self.dtype)

    def _figures(self, parameters: Array, loss: float, errors: float) -> Figures:
        weights, loss = parameters[: self.layout.bias_start], loss / self.total_weight
        penalty = self.l2 / 2 * dot(weights, weights) if self.l2 else 0.0
        if self.l1:
            penalty += self.l1 * run_l1_norm[self.dtype](team_of(weights), len(weights), weights)
        return Figures(loss + penalty, loss, errors / self.total_weight)

    def measure(self, parameters: Array, gradient: Array | None = None) -> Figures:
        """The figures at a point. `gradient` is overwritten with that of all but the L1 penalty."""
        sums = self._block.sums(parameters, gradient, 1 / self.total_weight, self.fit_bias)
        if gradient is not None and self.l2:
            combine(gradient, self.l2, parameters[: self.layout.bias_start], 1.0, gradient)
        return self._figures(parameters, *sums)

    def glance(self, parameters: Array) -> float:
        """The mean loss of a few rows."""
        return self._block.sample_loss(parameters)

    def descend(
        self, parameters: Array, batch_size: int, rates: Array, steps_before: int, rule: Rule,
        random: np.random.Generator | None,
    ) -> Figures:  # fmt: skip
        """Take an epoch of steps in place, shuffled unless `random` is None. Return its running figures."""
        batches = Batches(
            0, self.rows, batch_size, rates, steps_before, self.total_weight / self.rows, self.fit_bias
        )
        shuffle = None if random is None else random.permutation(self.rows)
        rule = rule._replace(decay=self.l2, l1=self.l1)
        return self._figures(parameters, *self._block.descend(parameters, batches, rule, shuffle))

    def survey(self) -> None:
        """Centre the features if there is a bias, and measure them. It can change the dtype and layout."""
        block, classes, targets = self._block, self.layout.classes, self._block.targets
        if self.fit_bias and (center := scales.find_center(block)).any():
            with np.errstate(over="ignore"):
                self._center = center.astype(self.dtype).astype(np.float64)
            self._read(block.X, targets, classes, self.dtype)
        spreads = scales.sum_squares(self._block, self.dtype, 1 / self.total_weight)
        if not np.isfinite(spreads).all():
            checks.refuse_non_finite(block.X, block.used)
        least, most = _FLOAT32_SPREADS
        if self.dtype == np.float32 and not ((spreads == 0) | ((spreads > least) & (spreads < most))).all():
            self._read(block.X, targets, classes, np.dtype(np.float64))
            spreads = scales.sum_squares(self._block, self.dtype, 1 / self.total_weight)
        for column in np.flatnonzero(~(spreads < 1e280))[:1]:
            raise ValueError(f"X's column {column} has values whose squares overflow. Scale it down.")
        self.spreads, self.total_spread = spreads, float(spreads.sum())
        if self.layout.sparse:
            spreads = spreads * np.maximum(min(_COMMON_ROWS, self.rows) / np.maximum(scales.count_stored(block.X), 1), 1)
        self.reaches = self._padded(spreads)
        totals = class_totals(targets, classes)
        self.shares = (1 - targets.smoothing) * totals / totals.sum() + targets.smoothing / classes

    def sketch_work(self, entries: float) -> float:
        """About the work of a product with a sketch of this many entries besides the anchors."""
        rows = min(self.rows, entries)
        return product_work(self._block, min(rows + entries, self.rows * self.layout.classes), rows)

    def sketch(self, parameters: Array, quota: Quota) -> Sketch:
        """Sample the loss's Hessian. Rows count for more the further out they lie."""
        block = self._block
        if self._importance is None:
            self._importance = np.ones(self.rows)
            if self.rows * (self.layout.classes - 1) > quota.entries:
                spreads = self.spreads + 10 * self.l2 * self.layout.classes
                self._importance = scales.row_lengths(block, self.dtype, 1 / np.maximum(spreads, 1e-30))
            if (weights := block.targets.weights) is not None:
                self._importance *= (
                    weights[block.row_numbers(np.arange(self.rows))] / block.targets.weight_unit
                )
            self._importance /= self._importance.mean()
        return draw_entries(block, parameters, self._importance, quota, 1 / self.total_weight)

    def parameters_of(self, weights: Array, bias: Array) -> Array:
        """A model's weights and bias as parameters, whose bias is for centred features."""
        if self._center is not None:
            bias = bias + np.einsum("j,jc->c", self._center, weights)
        return self.layout.pack(weights, bias if self.fit_bias else None, self.dtype)

    def _exact_bias(self, parameters: Array) -> Array:
        bias = self.layout.bias(parameters).astype(np.float64)
        if self._center is not None:
            used = np.flatnonzero(self._center) if self.layout.sparse else np.s_[:]
            bias -= np.einsum("j,jc->c", self._center[used], self.layout.weights(parameters)[used])
        return bias

    def model_of(self, parameters: Array) -> tuple[Array, Array]:
        """The weights and bias of a model, in its own dtype."""
        weights = self.layout.unpack(parameters)[0]
        return weights.astype(self.model_dtype, copy=False), self._exact_bias(parameters).astype(
            self.model_dtype
        )

    def rounding_loss(self, parameters: Array) -> float:
        """The most that rounding the model's bias to its dtype adds to the objective, at the optimum."""
        bias = self._exact_bias(parameters)
        errors = bias.astype(self.model_dtype) - bias
        return float((self.shares * (errors - (self.shares * errors).sum()) ** 2).sum()) / 2

    def prepare_start(self, parameters: Array) -> Array:
        """Mend in a start what needs no pass to mend."""
        weights, bias, absent = (
            self.layout.weights(parameters),
            self.layout.bias(parameters),
            self.shares == 0,
        )
        if not parameters.any():
            if self.fit_bias:
                bias[~absent] = np.log(self.shares[~absent])
        elif not self.l1:  # adding the same to every class changes only the penalty
            weights -= weights.mean(axis=1, keepdims=True)
        if self.fit_bias:
            bias -= bias[~absent].mean()
            bias[absent] = bias[~absent].min() + _ABSENT_BIAS
        return parameters
