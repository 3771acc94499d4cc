"""The function that solvers minimise: mean loss plus penalty, of one flat vector of parameters."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastsoftmax.data.dataset import Dataset, dataset_of
from fastsoftmax.data.matrices import has_sparse_rows
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.blocks import Sums
from fastsoftmax.kernels.drivers.parameters import pack
from fastsoftmax.kernels.drivers.sgd_epoch import Batches
from fastsoftmax.kernels.drivers.update import Rule, Step, run_update
from fastsoftmax.kernels.fitting.algebra import team_of
from fastsoftmax.kernels.fitting.groups import run_feature_combine, run_feature_dots
from fastsoftmax.kernels.fitting.penalty import (
    FIGURES,
    MEAN_ERROR,
    MEAN_LOSS,
    OBJECTIVE,
    Penalty,
    Point,
    run_penalise,
)
from fastsoftmax.kernels.operands.layout import Layout, aligned_zeros, lay_out, padded
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.support.arrays import Array


class Figures(NamedTuple):
    objective: float
    loss: float
    error: float


class PenaltyFactors(NamedTuple):
    """Each feature's factor on the penalty is `unit` times its entry. A typical entry is 1."""

    by_feature: Array
    unit: float

    @classmethod
    def of(cls, factors: Array) -> Self:
        unit = float(np.median(factors[factors > 0])) if factors.any() else 0.0
        return cls(factors / (unit or 1), unit)


class UsedColumns(NamedTuple):
    """The columns of X that an objective has. The others are empty, and get weights of zero."""

    numbers: Array
    features: int

    def spread(self, by_column: Array) -> Array:
        whole = np.zeros((self.features, *by_column.shape[1:]), by_column.dtype)
        whole[self.numbers] = by_column
        return whole


@dataclass(frozen=True, eq=False)
class Objective:
    """Σ sᵢ lossᵢ / S, with s the sample weights and S their sum, plus whatever penalty a call is given.

    It may be in a smaller form than its models: without empty columns, or with a sigmoid's one line of
    weights w in place of two classes' -w / 2 and w / 2.
    """

    data: Dataset
    fit_bias: bool
    dtype: np.dtype[Any]  # of the parameters
    model_dtype: np.dtype[Any]
    center: Array | None = None  # what is taken from each row; the parameters' bias is for centred rows
    used: UsedColumns | None = None
    penalty_factors: PenaltyFactors | None = None  # for all of X's columns

    @property
    def layout(self) -> Layout:
        return self.data.layout

    @property
    def rows(self) -> int:
        return self.data.count

    @functools.cached_property
    def factors(self) -> Array | None:
        """On the penalty of each of this form's features."""
        if self.penalty_factors is None:
            return None
        return self.penalty_factors.by_feature[slice(None) if self.used is None else self.used.numbers]

    @functools.cached_property
    def factor_vector(self) -> Array | None:
        """The same, laid out as parameters."""
        return None if self.factors is None else self.vector_of(self.factors[:, None])

    def per_feature(self, strength: float) -> Array:
        return np.full(self.layout.features, strength) if self.factors is None else strength * self.factors

    def bounds(self, penalty: Penalty) -> bool:
        """Whether every weight has a penalty, so that none can run away."""
        return penalty.strength > 0 and (self.factors is None or bool(self.factors.all()))

    def penalty(self, C: float, l1_ratio: float, grouped: bool = False) -> Penalty:
        strength = (self.penalty_factors.unit if self.penalty_factors else 1) / (C * self.data.total_weight)
        l1, l2 = l1_ratio * strength, (1 - l1_ratio) * strength
        if grouped and self.layout.classes <= 2:  # the weights -w / 2 and w / 2 have the length |w| / √2
            return Penalty(C, l1 / math.sqrt(2), l2)
        return Penalty(C, l1, l2, grouped and l1 > 0)

    def feature_dots(self, a: Array, b: Array) -> Array:
        """For each feature, its weights in one vector times those in another."""
        dots = padded(np.zeros(self.layout.features), self.dtype)
        run_feature_dots[self.dtype](self.layout, a, b, dots)
        return dots[: self.layout.features].astype(np.float64)

    def feature_lengths(self, vector: Array) -> Array:
        return np.sqrt(self.feature_dots(vector, vector))

    def feature_combine(self, out: Array, a: Array | None, x: Array, b: Array, y: Array) -> None:
        """The weights of out = a x + b y, with numbers for each feature. None is 1."""
        first = None if a is None else padded(a, self.dtype)
        run_feature_combine[self.dtype](self.layout, out, first, x, padded(b, self.dtype), y)

    def own_penalty(self, penalty: Penalty) -> Penalty:
        """The same penalty, as a function of this form's weights."""
        l2 = penalty.l2 / 2 if self.data.targets.sigmoid else penalty.l2
        return Penalty(penalty.C, penalty.l1, l2, penalty.grouped, self.factor_vector)

    def column_number(self, feature: int) -> int:
        """In the X that was given."""
        return feature if self.used is None else int(self.used.numbers[feature])

    def zeros(self) -> Array:
        return aligned_zeros(self.layout.size, self.dtype)

    def vector_of(self, weights: Array | float) -> Array:
        """Parameters with these weights, which may be broadcast, and no bias."""
        vector = self.zeros()
        self.layout.weights(vector)[:] = weights
        return vector

    def penalise(self, point: Point, penalty: Penalty, loss: float, error: float) -> Figures:
        """Complete a point whose mean loss is known. Any gradient is the loss's, and gains the L2 part."""
        figures = point.figures
        figures[MEAN_LOSS], figures[MEAN_ERROR] = loss, error
        run_penalise[self.dtype](team_of(point.parameters), self.layout, self.own_penalty(penalty), point)
        return Figures(figures.item(OBJECTIVE), loss, error)

    def figures(self, parameters: Array, penalty: Penalty, loss: float, error: float) -> Figures:
        return self.penalise(Point(parameters, None, np.empty(FIGURES)), penalty, loss, error)

    def sums(self, parameters: Array, gradient: Array | None) -> Sums:
        """Of the loss alone."""
        return self.data.sums(parameters, gradient, self.fit_bias)

    def measure(self, parameters: Array, penalty: Penalty, gradient: Array | None = None) -> Figures:
        """The figures at a point. `gradient` is overwritten with that of all but the L1 penalty."""
        return self.penalise(
            Point(parameters, gradient, np.empty(FIGURES)), penalty, *self.sums(parameters, gradient)
        )

    def sample_loss(self, parameters: Array) -> float:
        """The mean loss of a few rows."""
        return self.data.first_block().sample_loss(parameters)

    def run_epoch(
        self,
        parameters: Array,
        penalty: Penalty,
        batch_size: int,
        rates: Array,
        steps_before: int,
        rule: Rule,
        random: np.random.Generator | None,
    ) -> Figures:
        """Take an epoch of steps in place, shuffled unless `random` is None. Return its running figures."""
        layout, rule = self.layout, rule._replace(decay=penalty.l2, l1=penalty.l1, factors=self.factor_vector)
        if batch_size == self.rows:  # one ordinary pass, which needs no buffer
            gradient = self.zeros()
            means = self.data.sums(parameters, gradient, self.fit_bias)
            step = Step(parameters, gradient, layout.size, layout.bias_start, rates[0], steps_before + 1)
            run_update[self.dtype](team_of(parameters), rule, step)
            return self.figures(parameters, penalty, *means)
        loss, errors, done, mean_weight = 0.0, 0.0, 0, self.data.total_weight / self.rows
        for block, positions in self.data.buffers(batch_size, random):
            batches = Batches(0, 0, batch_size, rates[done:], steps_before + done, mean_weight, self.fit_bias)
            sums = block.descend(parameters, batches, rule, positions)
            loss, errors = loss + sums.loss, errors + sums.errors
            done += (block.count if positions is None else len(positions)) // batch_size
        return self.figures(
            parameters, penalty, loss / self.data.total_weight, errors / self.data.total_weight
        )

    def for_each_class(self, lines: Array) -> Array:
        """This form's weights or bias, with a column for each class."""
        if not self.data.targets.sigmoid:
            return lines
        both = np.empty((*lines.shape[:-1], 2), lines.dtype)
        np.multiply(lines[..., 0], 0.5, out=both[..., 1])
        np.subtract(0.0, both[..., 1], out=both[..., 0])
        return both

    def packed(self, weights: Array, bias: Array) -> Array:
        """Parameters, from each class's weights on this form's columns and bias for features not centred."""
        if self.data.targets.sigmoid:
            weights, bias = weights[:, 1:] - weights[:, :1], bias[1:] - bias[:1]
        if self.center is not None:
            bias = bias + np.einsum("j,jc->c", self.center, weights)
        return pack(self.layout, weights, bias if self.fit_bias else None, self.dtype)

    def parameters_of(self, weights: Array, bias: Array) -> Array:
        """A model's weights and bias as parameters."""
        weights = np.asarray(weights)
        return self.packed(weights if self.used is None else weights[self.used.numbers], np.asarray(bias))

    def bias_of(self, parameters: Array, weights: Array) -> Array:
        """In float64, the bias that goes with these weights on features that are not centred."""
        bias = self.layout.bias(parameters).astype(np.float64)
        if self.center is not None:
            used = np.flatnonzero(self.center) if self.layout.sparse else np.s_[:]
            bias -= np.einsum("j,jc->c", self.center[used], weights[used])
        return bias

    def model_of(self, parameters: Array) -> tuple[Array, Array]:
        """The weights and bias of a model, in its own dtype.

        This runs after Ctrl-C too, so it uses no kernel, which might have to be compiled first.
        """
        weights = self.layout.weights(parameters).astype(self.model_dtype, order="C")
        bias = self.for_each_class(self.bias_of(parameters, weights).astype(self.model_dtype))
        weights = self.for_each_class(weights)
        return weights if self.used is None else self.used.spread(weights), bias

    def adopt(self, other: "Objective", parameters: Array) -> Array:
        """The parameters of another form of this objective, in this one's. They may be the same array."""
        if other is self:
            return parameters
        if other.center is self.center and other.used is self.used and other.layout[:3] == self.layout[:3]:
            return pack(
                self.layout, other.layout.weights(parameters), other.layout.bias(parameters), self.dtype
            )
        weights = other.layout.weights(parameters)
        weights, bias = (
            other.for_each_class(weights),
            other.for_each_class(other.bias_of(parameters, weights)),
        )
        if other.used is self.used:
            return self.packed(weights, bias)
        return self.parameters_of(weights if other.used is None else other.used.spread(weights), bias)

    def recast(self, dtype: np.dtype[Any], center: Array | None) -> Self:
        """With parameters of another dtype, and another centre. X stays as it is."""
        layout = lay_out(*self.layout[:3], dtype.itemsize)
        data = self.data.arranged(layout, None if center is None else padded(center, dtype))
        return replace(self, data=data, dtype=dtype, center=center)

    def centred_as(self, other: "Objective") -> "Objective":
        """This whole objective, with the dtype and centre of another form of it."""
        if other.layout == self.layout and other.used is None:
            return other
        center = other.center
        return self.recast(
            other.dtype, other.used.spread(center) if other.used and center is not None else center
        )


def objective_of(
    X: Any, targets: Targets, classes: int, fit_bias: bool, factors: Array | None = None
) -> Objective:
    dtype = checks.working_dtype(X.dtype)
    layout = lay_out(X.shape[1], classes, has_sparse_rows(X), dtype.itemsize)
    return Objective(
        dataset_of(X, targets, layout),
        fit_bias,
        dtype,
        dtype,
        penalty_factors=None if factors is None else PenaltyFactors.of(factors),
    )
