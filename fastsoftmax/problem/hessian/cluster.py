"""A sampled Hessian that stays on a cluster's workers, when a copy of its rows would be too large."""

import functools
from typing import Any

import numpy as np

from fastsoftmax.data.dataset import StreamedDataset
from fastsoftmax.data.matrices import stack
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting.correlations import Factors
from fastsoftmax.kernels.fitting.scaling import Ridge, Scaling
from fastsoftmax.kernels.operands.layout import aligned_copy, aligned_zeros
from fastsoftmax.problem.hessian.operator import Picking
from fastsoftmax.problem.hessian.sampled import Drawn, Picked, SampledHessian, factorise_picked
from fastsoftmax.support.arrays import Array

Part = tuple[Drawn, float]


def _summary(block: Block, part: Part) -> tuple[Any, ...]:
    sample = SampledHessian(block, *part)
    return sample.size, sample.work, sample.by_class, np.log(sample.rate), 1


def _product(block: Block, part: Part, vector: Array) -> tuple[Array]:
    out = aligned_zeros(len(vector), vector.dtype)
    SampledHessian(block, *part).add_product(aligned_copy(vector), out)
    return (out,)


def _moments(block: Block, part: Part, squared: bool, dtype: np.dtype[Any]) -> tuple[Array]:
    out = aligned_zeros(block.layout.size, dtype)
    SampledHessian(block, *part).add_moments(squared, out)
    return (out,)


def _copy_picked(block: Block, part: Part, picking: Picking, share: float) -> tuple[Any, Picked]:
    picked = SampledHessian(block, *part).pick(picking._replace(rows=max(round(share * block.count), 1)))
    return checks.features(block.X[picked.rows]), picked


class ClusterHessian:
    """A `Hessian` of sums over the chunks. A product moves no more data than a gradient does.

    Its correlations are one block for all classes, from at most `most_rows` rows.
    """

    def __init__(self, parts: StreamedDataset, dtype: np.dtype[Any], most_rows: float) -> None:
        self._parts, self._dtype, self._most_rows = parts, dtype, most_rows
        size, self.work, self.by_class, log_rates, chunks = parts.total(_summary)
        self.size, self.rate = int(size), float(np.exp(log_rates / chunks))
        self._sample = functools.cache(functools.partial(_fetch_sample, parts))

    def add_product(self, vector: Array, out: Array) -> None:
        out += self._parts.total(_product, vector)[0]

    def add_moments(self, squared: bool, out: Array) -> None:
        out += self._parts.total(_moments, squared, self._dtype)[0]

    def factorise(self, scaling: Scaling, picking: Picking, ridge: Ridge, jitter: float) -> Factors:
        assert picking.blocks == 1
        return factorise_picked(*self._sample(picking, self._most_rows), scaling, ridge, jitter)


def _fetch_sample(parts: StreamedDataset, picking: Picking, most_rows: float) -> tuple[Block, Picked]:
    share = min(picking.rows, most_rows) / parts.count
    matrices, picks = zip(*parts.each(_copy_picked, picking, share), strict=True)
    block = Block(stack(list(matrices)), parts.layout, None, parts.center)
    classes = np.concatenate([picked.classes for picked in picks])
    curvatures = np.concatenate([picked.curvatures for picked in picks])
    return block, Picked(np.array([0, block.count]), np.arange(block.count), classes, curvatures)
