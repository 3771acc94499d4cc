"""The function that solvers minimise: mean loss plus penalty, of one flat vector of parameters."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.data import scales
from fastsoftmax.data.dataset import dataset_of
from fastsoftmax.data.drawing import COPIED_BYTES, Quota, draw_sketch
from fastsoftmax.data.held import HeldSketch
from fastsoftmax.data.labels import class_totals
from fastsoftmax.data.matrices import has_sparse_rows
from fastsoftmax.data.sketch import Sketch, product_work
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.blocks import row_costs
from fastsoftmax.kernels.drivers.parameters import pack, unpack
from fastsoftmax.kernels.drivers.sgd_epoch import Batches
from fastsoftmax.kernels.drivers.update import Rule, Step, run_update
from fastsoftmax.kernels.operands.layout import Array, aligned_zeros, lay_out
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.solver.algebra import combine, dot, team_of
from fastsoftmax.kernels.solver.l1 import run_l1_norm

# The work that a call from Python is worth.
PYTHON_WORK = 100_000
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
    stored_per_row: float
    pass_work: float
    vector_work: float  # of one sweep over a vector of parameters

    def __init__(self, X: Any, targets: Targets, classes: int, fit_bias: bool) -> None:
        self.model_dtype = self.dtype = checks.working_dtype(X.dtype)
        self.layout, self.fit_bias = (
            lay_out(X.shape[1], classes, has_sparse_rows(X), self.dtype.itemsize),
            fit_bias,
        )
        self.data = dataset_of(X, targets, self.layout)
        self.rows, self.total_weight = self.data.count, self.data.total_weight
        self._center: Array | None = None
        self._absent: Array | None = None  # classes without rows, whose bias is left where it starts
        self.curvature: Any = None  # what a solver keeps from one fit of a path to the next
        self.penalise(1.0, 0.0)

    def _compute_in(self, dtype: np.dtype[Any]) -> None:
        self.dtype, self.layout = dtype, lay_out(*self.layout[:3], dtype.itemsize)
        self.data.arrange(self.layout, None if self._center is None else self._padded(self._center))

    def widen(self, parameters: Array) -> Array:
        """Compute in float64 from now on, and return the parameters in that form. X stays as it is."""
        weights, bias = unpack(self.layout, parameters)
        self._compute_in(np.dtype(np.float64))
        self.reaches, self.curvature = self._padded(self.reaches), None
        return pack(self.layout, weights, bias, self.dtype)

    def _padded(self, by_feature: Array) -> Array:
        padded = aligned_zeros(len(by_feature) + 32, self.dtype)
        padded[: len(by_feature)] = by_feature
        return padded

    def penalise(self, C: float, l1_ratio: float) -> None:
        strength = 1 / (C * self.total_weight)
        self.C, self.l1, self.l2 = C, l1_ratio * strength, (1 - l1_ratio) * strength

    @functools.cached_property
    def certain(self) -> bool:
        """Whether every target is a single class, so that the loss can fall to zero."""
        soft = self.data.targets.soft.data
        return not self.data.targets.smoothing and (soft is None or int(np.count_nonzero(soft)) <= len(soft))

    def zeros(self) -> Array:
        return aligned_zeros(self.layout.size, self.dtype)

    def _figures(self, parameters: Array, loss: float, error: float) -> Figures:
        weights = parameters[: self.layout.bias_start]
        penalty = self.l2 / 2 * dot(weights, weights) if self.l2 else 0.0
        if self.l1:
            penalty += self.l1 * run_l1_norm[self.dtype](team_of(weights), len(weights), weights)
        return Figures(loss + penalty, loss, error)

    def measure(self, parameters: Array, gradient: Array | None = None) -> Figures:
        """The figures at a point. `gradient` is overwritten with that of all but the L1 penalty."""
        means = self.data.sums(parameters, gradient, self.fit_bias)
        if gradient is not None and self._absent is not None:
            self.layout.bias(gradient)[self._absent] = 0
        if gradient is not None and self.l2:
            combine(gradient, self.l2, parameters[: self.layout.bias_start], 1.0, gradient)
        return self._figures(parameters, *means)

    def glance(self, parameters: Array) -> float:
        """The mean loss of a few rows."""
        return self.data.sample().sample_loss(parameters)

    def descend(
        self, parameters: Array, batch_size: int, rates: Array, steps_before: int, rule: Rule,
        random: np.random.Generator | None,
    ) -> Figures:  # fmt: skip
        """Take an epoch of steps in place, shuffled unless `random` is None. Return its running figures."""
        layout, rule = self.layout, rule._replace(decay=self.l2, l1=self.l1)
        if batch_size == self.rows:  # one ordinary pass, which needs no buffer
            gradient = self.zeros()
            means = self.data.sums(parameters, gradient, self.fit_bias)
            step = Step(parameters, gradient, layout.size, layout.bias_start, rates[0], steps_before + 1)
            run_update[self.dtype](team_of(parameters), rule, step)
            return self._figures(parameters, *means)
        loss, errors, done, mean_weight = 0.0, 0.0, 0, self.total_weight / self.rows
        for block, positions in self.data.buffers(batch_size, random):
            batches = Batches(0, 0, batch_size, rates[done:], steps_before + done, mean_weight, self.fit_bias)
            sums = block.descend(parameters, batches, rule, positions)
            loss, errors = loss + sums.loss, errors + sums.errors
            done += (block.count if positions is None else len(positions)) // batch_size
        return self._figures(parameters, loss / self.total_weight, errors / self.total_weight)

    def survey(self) -> None:
        """Centre the features if there is a bias, and measure them. It can change the dtype and layout."""
        data, (features, classes, *_) = self.data, self.layout
        if self.fit_bias and (center := scales.find_center(data)).any():
            with np.errstate(over="ignore"):
                self._center = center.astype(self.dtype).astype(np.float64)
            self._compute_in(self.dtype)
        spreads, stored = data.total(scales.sum_squares, self.dtype, 1 / self.total_weight)
        least, most = _FLOAT32_SPREADS
        in_range = ((spreads == 0) | ((spreads > least) & (spreads < most))).all()
        if self.dtype == np.float32 and not (
            in_range and (self.fit_bias or not scales.lie_far_out(data.sample()))
        ):
            self._compute_in(np.dtype(np.float64))
            spreads, stored = data.total(scales.sum_squares, self.dtype, 1 / self.total_weight)
        for column in np.flatnonzero(~(spreads < 1e280))[:1]:
            raise ValueError(f"X's column {column} has values whose squares overflow. Scale it down.")
        self.spreads, self.total_spread = spreads, float(spreads.sum())
        self.reaches = self._padded(
            spreads * np.maximum(min(_COMMON_ROWS, self.rows) / np.maximum(stored, 1), 1)
        )
        totals, smoothing = class_totals(data.targets, classes), data.targets.smoothing
        self.shares = (1 - smoothing) * totals / totals.sum() + smoothing / classes
        self._absent = None if self.shares.all() else np.flatnonzero(self.shares == 0)
        self.stored_per_row = float(stored.sum()) / data.X.shape[0] if self.layout.sparse else features
        self._row_size, row_work = row_costs(self.layout, self.stored_per_row)
        self.vector_work = self.layout.size * costs.MEMORY_WORK + PYTHON_WORK
        self.pass_work = self.rows * row_work + 2 * self.vector_work + 10 * PYTHON_WORK

    @property
    def sketch_rows(self) -> float:
        """The most rows that a sketch can copy."""
        row_bytes = self.stored_per_row * (self.data.X.dtype.itemsize + 4 * self.layout.sparse) + 8
        return math.inf if self.data.in_memory else max(COPIED_BYTES / row_bytes, 1)

    @property
    def can_hold_sketch(self) -> bool:
        """Whether a sketch can stay on a cluster's workers. Coordinate descent needs it all in one place."""
        return self.data.on_cluster and not (self.l1 and self.layout.sparse)

    def sketch_work(self, entries: float) -> float:
        """About the work of a product with a sketch of this many entries besides the anchors."""
        rows = min(self.rows, entries)
        return product_work(self._row_size, min(rows + entries, self.rows * self.layout.classes), rows)

    def sketch(self, parameters: Array, quota: Quota, held: bool) -> Sketch | HeldSketch:
        """Sample the loss's Hessian. `held` leaves the sample on a cluster's workers."""
        # A feature counts by its spread, down to where the penalty outweighs its curvature.
        metric = 1 / np.maximum(self.spreads + 10 * self.l2 * self.layout.classes, 1e-30)
        return draw_sketch(self.data, parameters, quota, metric, self.sketch_rows, held)

    def parameters_of(self, weights: Array, bias: Array) -> Array:
        """A model's weights and bias as parameters, whose bias is for centred features."""
        if self._center is not None:
            bias = bias + np.einsum("j,jc->c", self._center, weights)
        return pack(self.layout, np.asarray(weights), bias if self.fit_bias else None, self.dtype)

    def _exact_bias(self, parameters: Array) -> Array:
        bias = self.layout.bias(parameters).astype(np.float64)
        if self._center is not None:
            used = np.flatnonzero(self._center) if self.layout.sparse else np.s_[:]
            bias -= np.einsum("j,jc->c", self._center[used], self.layout.weights(parameters)[used])
        return bias

    def model_of(self, parameters: Array) -> tuple[Array, Array]:
        """The weights and bias of a model, in its own dtype.

        This runs after Ctrl-C too, so it uses no kernel, which might have to be compiled first.
        """
        weights = self.layout.weights(parameters).astype(self.model_dtype, order="C")
        return weights, self._exact_bias(parameters).astype(self.model_dtype)

    def survives_rounding(self, parameters: Array, allowed: float) -> bool:
        """Whether the model made from an optimum's parameters has at most this much more objective."""
        bias = self._exact_bias(parameters)
        errors = bias.astype(self.model_dtype) - bias
        # A class's share bounds the curvature in its bias.
        bound = float((self.shares * (errors - (self.shares * errors).sum()) ** 2).sum()) / 2
        if self.dtype == self.model_dtype and bound <= allowed:
            return True
        rounded = self.parameters_of(*self.model_of(parameters))
        return self.measure(rounded).objective - self.measure(parameters).objective <= allowed

    def prepare_start(self, parameters: Array) -> None:
        """Mend in a start what needs no pass to mend."""
        weights = self.layout.weights(parameters)
        bias = self.layout.bias(parameters)
        absent = self.shares == 0
        if not parameters.any():
            if self.fit_bias:
                bias[~absent] = np.log(self.shares[~absent])
        elif not self.l1:  # adding the same to every class changes only the penalty
            weights -= weights.mean(axis=1, keepdims=True)
        if self.fit_bias:
            bias -= bias[~absent].mean()
            bias[absent] = bias[~absent].min() + _ABSENT_BIAS
