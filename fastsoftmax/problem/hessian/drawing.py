"""Drawing a sample of the Hessian from a data set."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.data import scales
from fastsoftmax.data.dataset import Dataset
from fastsoftmax.data.matrices import stack
from fastsoftmax.data.spacing import spread_evenly
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting.moments import Entries
from fastsoftmax.kernels.fitting.sampling import Draw, Kept, run_chances, run_draw
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.problem.hessian.sampled import Drawn, SampledHessian, starts_of
from fastsoftmax.support.arrays import Array

# Probabilities that are in memory at once while drawing.
_BLOCK_PROBABILITIES = 1 << 22
_CERTAIN_RATE = 1e30
# The search for a rate: its rounds, the count's tolerance, the first and the least power by which the count
# is taken to grow, and the largest step in the rate's logarithm.
_RATE_ROUNDS, _COUNT_TOLERANCE, _FIRST_POWER, _LEAST_POWER, _LONGEST_STEP = 8, 0.15, 0.7, 0.05, 30


class Quota(NamedTuple):
    entries: float  # about how many to draw, besides the anchors
    balance: Array  # for each class: those with little curvature are drawn more readily
    first_rate: float  # a guess
    metric: Array  # for each feature: rows are drawn more readily the longer they are under it
    most_rows: float  # that may be copied
    cushion: float = 0.0  # see `Block.probabilities`


class _Sampling(NamedTuple):
    parameters: Array
    quota: Quota  # its entries are for one row
    least_drawn: float  # by a row that stays
    scale: float


def sample_hessian(data: Dataset, parameters: Array, quota: Quota) -> SampledHessian:
    """Sample the mean loss's Hessian by curvature and leverage (compare Xu et al., 2016)."""
    entries, least_drawn, most_rows = quota.entries, 1.0, quota.most_rows
    if min(entries, data.count) > most_rows:
        least_drawn = min(entries / most_rows, (data.layout.classes + 1) // 2)
        entries = most_rows * least_drawn
    sampling = _Sampling(
        parameters, quota._replace(entries=entries / data.count), least_drawn, 1 / data.total_weight
    )
    if data.in_memory:
        return SampledHessian(data.first_block(), *_draw_block(data.first_block(), sampling))
    matrices, parts, rates = zip(*data.each(_draw_copies, sampling), strict=True)
    block = Block(stack(list(matrices)), data.layout, None, data.center)
    return SampledHessian(block, _join(parts)._replace(rows=np.arange(block.count)), rates[0])


def _join(parts: Sequence[Drawn]) -> Drawn:
    return parts[0] if len(parts) == 1 else Drawn(*map(np.concatenate, zip(*parts, strict=True)))


def _draw_copies(block: Block, sampling: _Sampling) -> tuple[Any, Drawn, float]:
    # Parameters that have crossed a network need not start on a cache line.
    drawn, rate = _draw_block(block, sampling._replace(parameters=aligned_copy(sampling.parameters)))
    return checks.features(block.X[drawn.rows]), drawn, rate


def _importance(block: Block, sampling: _Sampling) -> Array:
    if block.importance is None:
        everything = sampling.quota.entries >= block.layout.classes - 1
        lengths = np.ones(block.count)
        if not everything:
            lengths[:] = scales.row_lengths(
                block, block.rows.order, sampling.quota.metric, sampling.parameters.dtype
            )[: block.count]
        if (weights := block.targets.weights) is not None:
            lengths *= weights[block.row_numbers(np.arange(block.count))] / block.targets.weight_unit
        block.importance = lengths / lengths.mean()
    return block.importance


def _draw_block(block: Block, sampling: _Sampling) -> tuple[Drawn, float]:
    """What is drawn, and the rate that it took."""
    classes, quota, importance = block.layout.classes, sampling.quota, _importance(block, sampling)
    step = math.ceil(block.count / math.ceil(block.count * max(classes, 16) / _BLOCK_PROBABILITIES))
    parts, rate = [], quota.first_rate
    for first in range(0, block.count, step):
        probabilities = block.probabilities(
            sampling.parameters, first, min(first + step, block.count), quota.cushion
        )
        count, team = len(probabilities), team_for(probabilities.size * costs.EXP_WORK)
        anchors = np.full(count, -1, np.int32)
        draw = Draw(
            count,
            classes,
            probabilities,
            importance[first:],
            quota.balance,
            anchors,
            rate,
            sampling.least_drawn,
        )
        draw, expected, staying = _find_rate(team, draw, quota.entries * count)
        offsets, rate = spread_evenly(int(block.origin) + first, count), draw.rate
        places = np.flatnonzero(offsets < staying)
        staying, rows = staying[places], block.row_numbers(first + places)
        weights = block.weights_of(rows)
        kept = Kept(
            len(places), places, staying, offsets[places] / staying, sampling.scale * weights / staying
        )
        sizes = 1 + np.maximum(expected[places] / staying + kept.offsets, 1).astype(np.int64)
        starts = starts_of(sizes)
        entries, curvatures = Entries(starts, np.empty(starts[-1], np.int32)), np.empty(starts[-1])
        run_draw[probabilities.dtype](team, draw, kept, entries, curvatures)
        drawn = Drawn(rows, importance[first + places] / weights, sizes, entries.classes, curvatures)
        parts.append(drawn)
    return _join(parts), rate


def _find_rate(team: int, draw: Draw, wanted: float) -> tuple[Draw, Array, Array]:
    """A rate that draws about the wanted number of entries, and what `run_chances` finds at that rate."""
    expected, staying, power, last = np.empty(draw.rows), np.empty(draw.rows), _FIRST_POWER, None
    rate = _CERTAIN_RATE if draw.rows * (draw.classes - 1) <= wanted else draw.rate
    for _ in range(_RATE_ROUNDS):
        draw = draw._replace(rate=rate)
        run_chances[draw.balance.dtype](team, draw, expected, staying)
        count = float(expected.sum())
        if (
            not count
            or abs(count / wanted - 1) < _COUNT_TOLERANCE
            or (count < wanted and rate == _CERTAIN_RATE)
        ):
            break
        if last is not None:  # the count grows as a power of the rate
            power = min(1.0, max(_LEAST_POWER, math.log(count / last[1]) / math.log(rate / last[0])))
        last = rate, count
        rate = min(rate * math.exp(min(math.log(wanted / count) / power, _LONGEST_STEP)), _CERTAIN_RATE)
    return draw, expected, staying
