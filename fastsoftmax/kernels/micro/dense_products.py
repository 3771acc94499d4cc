"""Scores and gradient for one tile of dense rows. Scores and residuals have one line for each class."""

from typing import NamedTuple

from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import Strided, row_number
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Bytes, Floats, Indices, inlined, serial
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.kernels.runtime.pointers import as_bytes, present
from fastsoftmax.kernels.simd.register_tiles import (
    DOT_LINES,
    OUTER_LINES,
    add_dots,
    add_outers,
    dot_partners,
    outer_vectors,
)
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    itemsize,
    lane_sum,
    lanes,
    load,
    maximum,
    minimum,
    splat,
    store,
)

# Features are taken this many bytes at a time, so that a few classes' weights stay in the first-level cache.
DEPTH_BYTES = 4096


class Ahead(NamedTuple):
    """Memory to prefetch during a product: where it starts, and the bytes from one step to the next."""

    start: Bytes
    stride: int


class Coming(NamedTuple):
    """Scattered rows to prefetch while others are scored, one beside each register tile."""

    data: Bytes
    rows: Indices
    length: int
    row_step: int
    itemsize: int


class Part(NamedTuple):
    """The share of the gradient that one task owns."""

    first_class: int
    end_class: int
    first_vector: int
    end_vector: int


@inlined
def _even_size(count: int, most: int) -> int:
    """Cut `count` into as few groups of at most `most` as will do, and return a size that evens them out."""
    return ceil_div(count, maximum(ceil_div(count, most), 1))


@serial
def look_ahead(rows: Rows, position: int, count: int, like: Floats, backward: bool) -> Ahead:
    """Spread the reading of `count` rows, from a position on, over the products for as many rows."""
    source, layout, order = rows.values, rows.layout, rows.order
    last = minimum(position + count, order.length) - 1
    if layout.sparse or order.scattered or last < position or source.column_step != source.itemsize:
        return Ahead(as_bytes(like), 0)
    first_row, last_row = row_number(order, position), row_number(order, last)
    vectors = ceil_div(layout.features, lanes(like))
    steps = ceil_div(count, DOT_LINES) * ceil_div(layout.classes, dot_partners(like)) * vectors
    if backward:
        steps += count * ceil_div(layout.classes, OUTER_LINES) * ceil_div(vectors, outer_vectors(like))
    stride = ceil_div((last_row - first_row + 1) * source.row_step, maximum(steps, 1))
    if stride < 1 or stride > 16 * LINE_BYTES:
        return Ahead(as_bytes(like), 0)
    return Ahead(source.data + first_row * source.row_step, minimum(stride, 2 * LINE_BYTES))


@inlined
def coming_rows(rows: Rows, position: int, count: int, column: int) -> Coming:
    """Up to so many from a position on, if they are scattered, starting at a column."""
    source, order = rows.values, rows.order
    is_wanted = order.scattered and source.column_step == source.itemsize
    count = minimum(count, order.length - position) if is_wanted else 0
    return Coming(
        source.data + column * source.itemsize, order.rows + position, count, source.row_step, source.itemsize
    )


@serial
def dense_scores(
    layout: Layout,
    parameters: Floats,
    bias: Floats,
    scale: float,
    x: Strided,
    count: int,
    scores: Floats,
    pitch: int,
    ahead: Ahead,
    coming: Coming,
) -> Ahead:
    """scores = scale * weightsᵀ x + bias, for rows x of whole vectors. Return what is left to prefetch.

    The bias may be null.
    """
    width, (start, stride) = lanes(x.data), ahead
    for c in range(layout.classes):
        for v in range(ceil_div(count, width)):
            store(scores + c * pitch + v * width, splat(x.data, bias[c] if present(bias) else 0.0))
    vectors = ceil_div(layout.features, width)
    depth = maximum(_even_size(vectors, DEPTH_BYTES // (width * itemsize(x.data))), 1)
    groups = ceil_div(layout.classes, dot_partners(x.data))
    for block in range(ceil_div(vectors, depth)):
        j, steps = block * depth * width, minimum(depth, vectors - block * depth)
        c, fetched = 0, 0
        for g in range(groups):  # nearly equal, for a class left alone would wait on its own sums
            classes, r = ceil_div(layout.classes - c, groups - g), 0
            weights = parameters + c * layout.pitch + j
            while r < count:
                taken = DOT_LINES if r + DOT_LINES <= count else 2 if r + 2 <= count else 1
                if fetched < coming.length:
                    start = coming.data + coming.rows[fetched] * coming.row_step + j * coming.itemsize
                    stride, fetched = width * coming.itemsize, fetched + 1
                elif coming.length > 0:
                    stride = 0
                add_dots(
                    x.data + r * x.down + j,
                    taken,
                    x.down,
                    weights,
                    classes,
                    layout.pitch,
                    steps,
                    scores + c * pitch + r,
                    pitch,
                    scale,
                    start,
                    stride,
                )
                start += stride * steps
                r += taken
            c += classes
    return Ahead(start, 0 if coming.length > 0 else stride)


@serial
def dense_gradient(
    layout: Layout,
    part: Part,
    x: Strided,
    count: int,
    residuals: Floats,
    pitch: int,
    bias_scale: float,
    gradient: Floats,
    ahead: Ahead,
) -> None:
    """Add a part of xᵀ residuals to the gradient. The part with the first features has the bias too."""
    width, (start, stride) = lanes(x.data), ahead
    if part.first_vector == 0 and bias_scale:
        for c in range(part.first_class, part.end_class):
            total = splat(x.data, 0.0)
            for v in range(ceil_div(count, width)):
                total += load(residuals + c * pitch + v * width)
            gradient[layout.bias_start + c] += bias_scale * lane_sum(total)
    group, v = _even_size(part.end_class - part.first_class, OUTER_LINES), part.first_vector
    wide = outer_vectors(x.data)
    residual_stride = ceil_div(group * pitch * itemsize(x.data), count)
    while v < part.end_vector:
        taken, c = wide if v + wide <= part.end_vector else 1, part.first_class
        while c < part.end_class:
            if not ahead.stride:  # with no rows to fetch, fetch the residuals of classes to come
                start = as_bytes(residuals + (c + 2 * group) * pitch)
                stride = residual_stride
            add_outers(
                residuals + c * pitch,
                minimum(group, part.end_class - c),
                pitch,
                1,
                x.data + v * width,
                count,
                x.down,
                taken,
                gradient + c * layout.pitch + v * width,
                layout.pitch,
                start,
                stride,
            )
            start += stride * count
            c += group
        v += taken
