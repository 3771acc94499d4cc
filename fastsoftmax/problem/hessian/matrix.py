"""The mean loss's Hessian as a matrix: of every row or of a sample, whole or in a block for each class."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastsoftmax.data import scales
from fastsoftmax.data.dataset import Dataset
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.drivers.multiply import product
from fastsoftmax.kernels.fitting.cholesky import Factors
from fastsoftmax.kernels.fitting.gram import run_class_grams
from fastsoftmax.kernels.fitting.pair_hessian import MOST_PAIR_VALUES, run_pair_hessian
from fastsoftmax.kernels.fitting.supports import Support
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.problem.hessian.cholesky import matrix_room
from fastsoftmax.problem.hessian.curvatures import RUN_VALUES, Place, Run, other_roots, runs
from fastsoftmax.support.arrays import Array

# A value that is moved by itself costs this many multiply-adds.
_SCALAR_WORK = 24
# A sample is drawn from at most this many rows, or from _ROWS_EACH for each term if that is more.
_MOST_ROWS, _ROWS_EACH = 1 << 16, 8


class Sample(NamedTuple):
    terms: float  # of a matrix: each is a row and a pair of classes
    metric: Array  # for each feature: rows are drawn more readily the longer they are under it


def term_work(columns: float, stored: float, sparse: bool) -> float:
    """Of one row's outer product over some columns, of which it stores so many values."""
    products = _SCALAR_WORK * stored**2 if sparse else columns**2 / 2
    return products + _SCALAR_WORK * (stored + _SCALAR_WORK)


def rows_drawn_from(count: int, terms: float) -> float:
    return min(max(_MOST_ROWS, _ROWS_EACH * terms), count)


def _pairs_work(layout: Layout, size: int, stored: float) -> float:
    classes = max(layout.classes, 2)
    columns = min(2 * size / classes, layout.features + 1)
    return classes * (classes - 1) / 2 * term_work(columns, min(stored + 1, columns), layout.sparse)


def _product_work(size: int) -> float:
    return size * (size + 8 * _SCALAR_WORK)


def row_work(layout: Layout, size: int, stored: float) -> float:
    """About the work of one row, which stores so many values, in an exact Hessian of so many parameters."""
    return min(_pairs_work(layout, size, stored), _product_work(size))


def _stored(block: Block) -> float:
    return len(block.X.data) / block.X.shape[0] if block.layout.sparse else block.layout.features


def _sampled_runs(
    block: Block, place: Place, sample: Sample, rows: int, matrices: int
) -> Iterator[tuple[Run, Array, float]]:
    """Each with its rows' importance, and its share of a matrix's terms. The data has so many rows."""
    drawn_from = rows_drawn_from(rows, matrices * sample.terms)
    terms_each = sample.terms / drawn_from
    work = matrices * terms_each * term_work(block.layout.features, _stored(block), block.layout.sparse)
    share = drawn_from / rows
    for run in runs(block, place._replace(scale=place.scale / share), work, share=share):
        importance = scales.row_lengths(block, run.rows.order, sample.metric, place.parameters.dtype)
        yield run, importance, terms_each * run.rows.order.length


def _add_pairs(
    block: Block, run: Run, importance: Array | None, terms: float, support: Support, room: Array
) -> None:
    count = min(run.rows.order.length * run.roots.classes**2 / 2, terms)
    team = team_for(
        count * term_work(support.length / block.layout.classes, _stored(block), block.layout.sparse)
    )
    run_pair_hessian[room.dtype](team, run.rows, run.roots, importance, terms, support, room, room.shape[2])


def _add_product(block: Block, run: Run, support: Support, matrix: Array) -> None:
    """The same sum with all the pairs at once, which is quicker for many classes with few columns each."""
    listed, places = np.unique(support.columns, return_inverse=True)
    features, X = (
        listed[listed < block.layout.features],
        np.ones((len(listed), len(run.numbers)), matrix.dtype),
    )
    values = block.centred(run.numbers)[:, features]
    X[: len(features)] = (values.toarray() if block.layout.sparse else values).T
    scaled, others = X[places] * run.lines[support.classes], other_roots(run.lines)
    added = -product(scaled, scaled.T)
    for c, (first, end) in enumerate(itertools.pairwise(support.starts)):
        if first < end:
            added[first:end, first:end] = product(scaled[first:end], (X[places[first:end]] * others[c]).T)
    matrix += added


def _exact_block(block: Block, place: Place, support: Support) -> tuple[Array]:
    size, layout, stored = support.length, block.layout, _stored(block)
    room, work = matrix_room(1, size, place.parameters.dtype), row_work(layout, size, stored)
    pair_values = (layout.classes - 2) * (np.diff(support.starts) ** 2).sum()
    if work < _product_work(size) and pair_values <= MOST_PAIR_VALUES:
        for run in runs(block, place, work):
            _add_pairs(block, run, None, math.inf, support, room)
    else:
        work = max(_product_work(size), costs.CALL_WORK * size / RUN_VALUES)
        for run in runs(block, place, work, copied=True):
            _add_product(block, run, support, room[0, :size, :size])
    return (np.ascontiguousarray(room[0, :size, :size]),)


def exact_hessian(data: Dataset, parameters: Array, support: Support, cushion: float = 0.0) -> Array:
    """Of every row. The data must have a line of weights for each class."""
    if not support.length:
        return np.zeros((0, 0))
    return data.total(_exact_block, Place(parameters, 1 / data.total_weight, cushion), support)[0]


def _pairs_block(block: Block, place: Place, share: float) -> tuple[Array]:
    total = np.zeros((max(block.layout.classes, 2),) * 2)
    for run in runs(block, place, total.size, share=share):
        total += product(run.lines, run.lines.T)
    return (total,)


def pair_curvatures(data: Dataset, parameters: Array, share: float) -> Array:
    """What a share of the rows add to the mean of p[c] p[k], as (classes, classes)."""
    return data.total(_pairs_block, Place(parameters, 1 / data.total_weight, 0.0), share)[0]


def _whole_block(block: Block, place: Place, support: Support, sample: Sample, rows: int) -> tuple[Array]:
    room = matrix_room(1, support.length, place.parameters.dtype)
    for run, importance, terms in _sampled_runs(block, place, sample, rows, 1):
        _add_pairs(block, run, importance, terms, support, room)
    return (room,)


def sampled_hessian(data: Dataset, place: Place, support: Support, sample: Sample) -> Array:
    """In a `matrix_room`. Terms are drawn by their curvature and leverage (compare Xu et al., 2016)."""
    return data.total(_whole_block, place, support, sample, data.count)[0].astype(
        place.parameters.dtype, copy=False
    )


def _classes_block(
    block: Block, place: Place, columns: Array, sample: Sample, rows: int, count: int
) -> tuple[Array]:
    room = matrix_room(count, len(columns), place.parameters.dtype)
    matrices = Factors(room, count, len(columns), room.shape[2])
    for run, importance, terms in _sampled_runs(block, place, sample, rows, count):
        roots, others = run.roots, other_roots(run.roots.lines)
        if count == 1:
            others = np.sqrt((roots.lines * others).mean(axis=0))
            roots = roots._replace(lines=others)
        team = team_for(count * terms * len(columns) ** 2 / 2)
        run_class_grams[room.dtype](team, run.rows, roots, others, importance, terms, columns, matrices)
    return (room,)


def class_hessians(data: Dataset, place: Place, columns: Array, sample: Sample, *, shared: bool) -> Array:
    """In a `matrix_room`, from a sample: the upper triangle of each class's block, or of their mean."""
    (room,) = data.total(
        _classes_block, place, columns, sample, data.count, 1 if shared else data.layout.classes
    )
    return room.astype(place.parameters.dtype, copy=False)
