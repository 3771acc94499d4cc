"""One tile of rows, dense or sparse, on its way from X to scores to residuals to the gradient."""

from typing import NamedTuple

from fastsoftmax.kernels.micro.cross_entropy import (
    ROW_STATS,
    LossOptions,
    RowStats,
    best_class,
    cross_entropy,
    stats_in,
)
from fastsoftmax.kernels.micro.curvature import multiply_moves
from fastsoftmax.kernels.micro.dense_products import Ahead, Part, coming_rows, dense_gradient, dense_scores
from fastsoftmax.kernels.micro.dual_steps import DualRows, entropy
from fastsoftmax.kernels.micro.packing import (
    copy_block,
    gather_by_class,
    gather_targets,
    lies_packed,
    pack_rows,
)
from fastsoftmax.kernels.micro.sigmoid import logistic_curvature, logistic_loss
from fastsoftmax.kernels.micro.softmax_block import in_place
from fastsoftmax.kernels.micro.sparse_products import (
    count_owners,
    sparse_gradient,
    sparse_scores,
)
from fastsoftmax.kernels.micro.strips import Matrix, across_rows
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import (
    NO_MATRIX,
    Order,
    StoredMatrix,
    Strided,
    no_matrix,
    row_number,
)
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime import cpu
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, Indices, inlined, outlined, serial
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_indices, null, pointer_like, present
from fastsoftmax.kernels.simd.elementary import negligible
from fastsoftmax.kernels.simd.register_tiles import outer_vectors
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    itemsize,
    lane_sum,
    lanes,
    load,
    load_beside,
    magnitude,
    maximum,
    minimum,
    round_up,
    splat,
    store,
    where,
    widen,
)

# A tile of X, and its scores, should each take no more than this of the second-level cache.
# That is 1 MiB or more on CPUs with 512-bit vectors, and often half as much on others.
TILE_BYTES = 256 << 10 if cpu.VECTOR_BYTES == 64 else 160 << 10
# One line of weights gives too little arithmetic to hide the next tile's reading, unless tiles are short.
LINE_TILE_BYTES = 16 << 10
LEAST_TILE_ROWS, MOST_TILE_ROWS = 16, 128
# Weights that do not fit there are fetched for every tile, so a tile grows to a row for each class,
# up to this size.
LARGE_TILE_BYTES = 4 << 20
# One task's share of a dense gradient has at most this many classes.
PART_CLASSES = 240
# With more classes than this, a row is read often enough to repay a copy that is aligned to the cache.
MOST_UNPACKED_CLASSES = 16

# A tally is an array of these float64 sums. FLAWS is NaN if a row's scores are not finite.
# Stored residuals also sum their weighted entropy.
LOSS, ERRORS, FLAWS, ENTROPY, TALLY_SIZE = 0, 1, 2, 3, 8


class Tiling(NamedTuple):
    """Sizes in elements. A tile's `kept` memory is what its gradient needs; `work` is free once scored."""

    rows: int
    class_pitch: int  # of scores with a line for each class
    row_pitch: int  # of scores with a line for each row
    kept_size: int
    work_size: int


class Tile(NamedTuple):
    first: int
    rows: int
    x: Strided  # dense rows, in whole vectors
    to_pack: bool  # whether x is scratch memory, or else the user's rows, which must never be written
    by_class: Floats
    by_row: Floats
    spare: Floats
    stats: Floats


class Residuals(NamedTuple):
    """Dual ascent's q - t, for a pass that proves its point."""

    matrix: StoredMatrix = NO_MATRIX  # (rows, classes)
    places: Indices = None  # each position's row there; null if that is the position


@inlined
def no_residuals() -> Residuals:
    return Residuals(no_matrix(), as_indices(0))


class Scales(NamedTuple):
    weights: float  # the real weights are this times the stored ones
    residuals: float
    bias: float  # the bias's gradient is multiplied by this as well; 0 leaves it out
    curvatures: bool = False  # whether p (1 - p) stands in for the residuals of plain labels
    cushion: float = 0.0  # in a product with the Hessian


@inlined
def is_sparse_line(rows: Rows) -> bool:
    """With one line of weights, scores by class are by row too. Such a pass is always cut by rows."""
    return rows.layout.sparse and rows.layout.classes == 1


@serial
def plan_tiles(layout: Layout, rows: int, spare: bool, like: Floats) -> Tiling:
    """`spare` makes room for a second number beside each score: a soft target, or a step's move."""
    widest = maximum(layout.classes // 2, 1 if layout.sparse else layout.pitch)
    fitting = (TILE_BYTES if layout.classes > 1 else LINE_TILE_BYTES) // (widest * itemsize(like))
    if not layout.sparse and layout.size * itemsize(like) > TILE_BYTES:
        fitting = maximum(fitting, minimum(layout.classes, LARGE_TILE_BYTES // (widest * itemsize(like))))
    fitting = fitting // LEAST_TILE_ROWS * LEAST_TILE_ROWS
    most = maximum(minimum(fitting, MOST_TILE_ROWS), LEAST_TILE_ROWS)
    count = round_up(
        ceil_div(maximum(rows, 1), ceil_div(maximum(rows, 1), most)), LEAST_TILE_ROWS
    )  # evened out
    class_pitch = count | 16  # an odd number of cache lines spreads the classes over the cache's sets
    row_pitch = round_up(layout.classes, lanes(like))
    by_class, by_row = layout.classes * class_pitch, count * row_pitch
    kept = by_row if layout.sparse else count * layout.pitch + by_class
    work = ROW_STATS * count + (by_class if layout.sparse else 0) + (by_class + by_row if spare else 0)
    return Tiling(count, class_pitch, row_pitch, kept, work)


@inlined
def tile_at(rows: Rows, tiling: Tiling, first: int, end: int, kept: Floats, work: Floats) -> Tile:
    layout, source, count = rows.layout, rows.values, minimum(tiling.rows, end - first)
    rest = work + ROW_STATS * tiling.rows
    if layout.sparse:
        spare = rest + layout.classes * tiling.class_pitch
        return Tile(first, count, Strided(null(kept), 0, 1), False, rest, kept, spare, work)
    x = Strided(kept, layout.pitch, 1)
    to_pack = layout.classes > MOST_UNPACKED_CLASSES or not lies_packed(source, rows.order, rows.center)
    if not to_pack:
        start = pointer_like(kept, source.data + first * source.row_step)
        x = Strided(start, source.row_step // itemsize(kept), 1)
    return Tile(first, count, x, to_pack, kept + tiling.rows * layout.pitch, null(kept), rest, work)


@outlined
def add_offsets(rows: Rows, offsets: Doubles, tile: Tile, pitch: int) -> None:
    """Less each row's largest, which could swamp float32's digits; for a sigmoid, less the first class's."""
    lines = rows.layout.classes
    for r in range(tile.rows):
        own = offsets + row_number(rows.order, tile.first + r) * maximum(lines, 2)
        base = own[0]
        for c in range(lines):
            base = maximum(own[c], base)
        for c in range(lines):
            tile.by_class[c * pitch + r] += own[c + (lines == 1)] - base


@serial
def score_tile(
    rows: Rows,
    offsets: Doubles,
    tiling: Tiling,
    tile: Tile,
    parameters: Floats,
    scale: float,
    tally: Doubles,
    ahead: Ahead,
) -> Ahead:
    """Fill the tile's scores by class. Return what is left to prefetch."""
    layout, width, pitch = rows.layout, lanes(parameters), tiling.class_pitch
    if layout.sparse:
        if tile.rows % width:  # lanes past the last row
            for c in range(layout.classes):
                store(tile.by_class + c * pitch + tile.rows // width * width, splat(parameters, 0.0))
        if is_sparse_line(rows):
            sparse_scores(rows, parameters, scale, tile.first, tile.rows, tile.by_class, 1)
        else:
            sparse_scores(rows, parameters, scale, tile.first, tile.rows, tile.by_row, tiling.row_pitch)
            copy_block(tile.by_row, tiling.row_pitch, 1, tile.by_class, 1, pitch, tile.rows, layout.classes)
    else:
        if tile.to_pack:
            pack_rows(rows.values, rows.order, tile.first, tile.rows, rows.center, tile.x.data, tile.x.down)
        bias, coming = parameters + layout.bias_start, coming_rows(rows, tile.first + tile.rows, tile.rows, 0)
        ahead = dense_scores(
            layout, parameters, bias, scale, tile.x, tile.rows, tile.by_class, pitch, ahead, coming
        )
    if present(offsets):
        add_offsets(rows, offsets, tile, pitch)
    flaws = splat(parameters, 0.0)
    for v in range(ceil_div(tile.rows, width)):  # NaN or infinity in a row reaches all its scores
        flaws += load(tile.by_class + v * width) * 0.0
    tally[FLAWS] += lane_sum(flaws)
    return ahead


@inlined
def _softmax_loss(
    rows: Rows, targets: Targets, tiling: Tiling, tile: Tile, stats: RowStats, scale: float, backward: bool
) -> tuple[float, float]:
    like, classes, pitch = tile.by_class, rows.layout.classes, tiling.class_pitch
    strips = across_rows(like, tile.rows, classes, pitch)
    soft = tile.spare if present(targets.soft.data) else null(like)
    if present(soft):
        gather_by_class(targets.soft, rows.order, tile.first, tile.rows, soft + classes * pitch, soft, pitch)
    loss, errors = widen(splat(like, 0.0)), widen(splat(like, 0.0))
    for v in range(ceil_div(tile.rows, lanes(like))):
        r = v * lanes(like)
        right = best_class(strips, like + r) == load_beside(like, stats.labels + r)
        errors += widen(where(right, 0.0, load(stats.weights + r)))
    options = LossOptions(Matrix(soft, 1, 0), targets.smoothing, null(like), scale, True)
    cross_entropy(strips, in_place(like, backward), options, stats)
    for v in range(ceil_div(tile.rows, lanes(like))):
        loss += widen(load(stats.losses + v * lanes(like)))
    return lane_sum(loss), lane_sum(errors)


@inlined
def _turn_to_curvatures(tile: Tile, classes: int, pitch: int, weights: Floats, scale: float) -> None:
    """A residual's size is p or 1 - p, times the row's gain."""
    for v in range(ceil_div(tile.rows, lanes(weights))):
        gain = load(weights + v * lanes(weights)) * scale
        inverse = where(gain > negligible(gain), 1.0 / gain, 0.0)
        for c in range(classes):
            place = tile.by_class + c * pitch + v * lanes(weights)
            size = magnitude(load(place))
            store(place, size * maximum(1.0 - size * inverse, 0.0))


@serial
def loss_and_residuals(
    rows: Rows, targets: Targets, tiling: Tiling, tile: Tile, scales: Scales, backward: bool, tally: Doubles
) -> None:
    """Tally the weighted loss and errors. If `backward`, turn the scores into scaled residuals."""
    classes, pitch, stats = rows.layout.classes, tiling.class_pitch, stats_in(tile.stats, tiling.rows)
    gather_targets(targets, rows.order, tile.first, tile.rows, stats.labels, stats.weights)
    if targets.sigmoid:
        loss, errors = logistic_loss(tile.by_class, tile.rows, stats, scales.residuals)
    else:
        loss, errors = _softmax_loss(rows, targets, tiling, tile, stats, scales.residuals, backward)
    tally[LOSS] += loss
    tally[ERRORS] += errors
    if scales.curvatures:
        _turn_to_curvatures(tile, classes, pitch, stats.weights, scales.residuals)


@outlined
def residual_changes(
    rows: Rows, targets: Targets, tiling: Tiling, tile: Tile, step: Floats, scales: Scales, tally: Doubles
) -> None:
    """Turn the scores into the rate at which a step changes their scaled residuals."""
    stats, width = stats_in(tile.stats, tiling.rows), lanes(step)
    moves = Tile(tile.first, tile.rows, tile.x, False, tile.spare, tile.by_row, tile.spare, tile.stats)
    score_tile(rows, null(tally), tiling, moves, step, 1.0, tally, Ahead(as_bytes(tally), 0))
    gather_targets(targets, rows.order, tile.first, tile.rows, stats.labels, stats.weights)
    for v in range(ceil_div(tile.rows, width)):
        r = v * width
        gain = load(stats.weights + r) * scales.residuals
        if targets.sigmoid:
            store(
                tile.by_class + r,
                logistic_curvature(load(tile.by_class + r)) * gain * load(moves.by_class + r),
            )
            continue
        multiply_moves(
            tile.by_class + r,
            moves.by_class + r,
            rows.layout.classes,
            tiling.class_pitch,
            gain,
            scales.cushion,
        )


@inlined
def dual_rows(
    rows: Rows, targets: Targets, tiling: Tiling, tile: Tile, residuals: Floats, r: int
) -> DualRows:
    """For the vector of rows from r on, in a tile whose targets have been gathered."""
    soft = tile.spare + r if present(targets.soft.data) else null(residuals)
    labels = stats_in(tile.stats, tiling.rows).labels + r
    return DualRows(residuals + r, soft, labels, targets.smoothing, rows.layout.classes, tiling.class_pitch)


@outlined
def use_stored_residuals(
    rows: Rows,
    targets: Targets,
    tiling: Tiling,
    tile: Tile,
    stored: Residuals,
    scale: float,
    tally: Doubles,
) -> None:
    """After the loss, put dual ascent's scaled residuals in the scores' place, and tally their entropy."""
    classes, pitch, like = rows.layout.classes, tiling.class_pitch, tile.by_class
    order = Order(stored.places, rows.order.length, present(stored.places))
    gather_by_class(stored.matrix, order, tile.first, tile.rows, tile.spare + classes * pitch, like, pitch)
    for v in range(ceil_div(tile.rows, lanes(like))):
        r = v * lanes(like)
        weight = load(stats_in(tile.stats, tiling.rows).weights + r)
        own = entropy(dual_rows(rows, targets, tiling, tile, like, r))
        tally[ENTROPY] += lane_sum(widen(where(weight > 0.0, own * weight, 0.0)))
        for c in range(classes):
            place = like + c * pitch + r
            store(place, where(weight > 0.0, load(place) * (weight * scale), 0.0))


@inlined
def turn_residuals(rows: Rows, tiling: Tiling, tile: Tile) -> None:
    """A sparse gradient reads the residuals by row."""
    if rows.layout.sparse and not is_sparse_line(rows):
        classes = rows.layout.classes
        copy_block(tile.by_class, 1, tiling.class_pitch, tile.by_row, tiling.row_pitch, 1, tile.rows, classes)


@serial
def count_parts(layout: Layout, threads: int, like: Floats) -> int:
    """Into how many parts the gradient is cut when threads share one block of rows.

    Each entry has one owner, which adds the rows in order, so the cut does not change any bit.
    """
    if layout.sparse:
        return count_owners(threads)
    if threads == 1 and layout.classes <= PART_CLASSES:
        return 1
    columns = ceil_div(layout.features, outer_vectors(like) * lanes(like))
    return maximum(columns, 1) * ceil_div(layout.classes, PART_CLASSES)


@serial
def accumulate_tile(
    rows: Rows,
    tiling: Tiling,
    tile: Tile,
    part: int,
    parts: int,
    bias_scale: float,
    gradient: Floats,
    ahead: Ahead,
) -> None:
    """Add a part of the tile's gradient. `parts` is 1, or comes from count_parts."""
    layout = rows.layout
    if layout.sparse:
        residuals, pitch = (tile.by_class, 1) if is_sparse_line(rows) else (tile.by_row, tiling.row_pitch)
        sparse_gradient(rows, part, parts, tile.first, tile.rows, residuals, pitch, bias_scale, gradient)
        return
    vectors = ceil_div(layout.features, lanes(gradient))
    share = Part(0, layout.classes, 0, vectors)
    if parts > 1:
        groups = ceil_div(layout.classes, PART_CLASSES)
        c, v = part % groups * PART_CLASSES, part // groups * outer_vectors(gradient)
        share = Part(
            c, minimum(c + PART_CLASSES, layout.classes), v, minimum(v + outer_vectors(gradient), vectors)
        )
    dense_gradient(
        layout, share, tile.x, tile.rows, tile.by_class, tiling.class_pitch, bias_scale, gradient, ahead
    )
