"""Under L1: the few weights that may move, and the few columns that they need."""

from fastsoftmax.kernels.fitting.pair_hessian import Support
from fastsoftmax.kernels.fitting.sites import Fitting, Site, feature_lengths
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import StoredMatrix
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, inlined, serial
from fastsoftmax.kernels.runtime.pointers import as_indices, present
from fastsoftmax.kernels.runtime.pool import parallel
from fastsoftmax.kernels.simd.dtypes import read_element
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    any_lane,
    ceil_div,
    clear,
    lane_sum,
    lanes,
    load,
    magnitude,
    maximum,
    minimum,
    release,
    round_up,
    splat,
    where,
)

# The bar for a weight to enter rises by this factor until few enough pass it.
BAR_RISE = 1.15
COPIED_ROWS = 64


@serial
def _count(layout: Layout, site: Site, bar: float) -> tuple[int, int]:
    """The weights that are not zero, and those at zero whose slope is above a bar."""
    moving, steep = splat(site.gradient, 0.0), splat(site.gradient, 0.0)
    for v in range(layout.bias_start // lanes(steep)):
        at_zero = load(site.parameters + v * lanes(steep)) == 0.0
        slope = load(site.gradient + v * lanes(steep))
        moving += where(at_zero, 0.0, splat(steep, 1.0))
        steep += where(at_zero & (magnitude(slope) > bar), splat(steep, 1.0), 0.0)
    return int(lane_sum(moving)), int(lane_sum(steep))


@inlined
def _class_and_column(layout: Layout, place: int) -> tuple[int, int]:
    line = place // layout.pitch
    return (place - line * layout.pitch, line) if layout.sparse else (line, place - line * layout.pitch)


@serial
def _find_weights(
    layout: Layout, fit_bias: bool, site: Site, bar: float, least: int, growth: float
) -> Support:
    """The bias, the weights that are not zero, and the steepest of the others above a bar.

    It takes about `least` of those, and `growth` for each weight not at zero. Release `starts` when done.
    """
    moving, steep = _count(layout, site, bar)
    while steep > least + growth * moving:
        fewer = _count(layout, site, bar * BAR_RISE)[1]
        if not fewer:
            break
        bar, steep = bar * BAR_RISE, fewer
    classes, width, count = maximum(layout.classes, 2), lanes(site.gradient), 0
    length = moving + steep + layout.classes * fit_bias
    starts = allocate(as_indices(site.gradient), 2 * classes + 1 + 3 * length)
    columns = starts + 2 * classes + 1
    ends, places, found = starts + classes + 1, columns + length, columns + 2 * length
    clear(starts, classes + 1)
    for v in range(layout.bias_start // width):
        x, slope = load(site.parameters + v * width), load(site.gradient + v * width)
        if any_lane((magnitude(x) > 0.0) | (magnitude(slope) > bar)):
            for place in range(v * width, v * width + width):
                if (
                    magnitude(site.parameters[place]) > 0 or magnitude(site.gradient[place]) > bar
                ) and count < moving + steep:
                    found[count], count = place, count + 1
                    starts[_class_and_column(layout, place)[0] + 1] += 1
    for c in range(classes):
        ends[c] = starts[c]
        starts[c + 1] += starts[c] + (fit_bias and c < layout.classes)
    for i in range(count):
        c, column = _class_and_column(layout, found[i])
        columns[ends[c]], places[ends[c]] = column, found[i]
        ends[c] += 1
    for c in range(layout.classes * fit_bias):
        columns[ends[c]], places[ends[c]] = layout.features, layout.bias_start + c
    return Support(starts[classes], round_up(starts[classes], width), starts, columns, places)


@serial
def find_support(
    fitting: Fitting, fit_bias: bool, site: Site, bar: float, least: int, growth: float
) -> Support:
    """`_find_weights`; or if they are grouped, the same choice among features, with every class of each."""
    layout, classes = fitting.rows.layout, fitting.rows.layout.classes
    if not fitting.grouped:
        return _find_weights(layout, fit_bias, site, bar, least, growth)
    lengths, size = feature_lengths(layout, site), round_up(layout.features, 16)
    line = Layout(layout.features, 1, False, size, size, size)
    features = _find_weights(line, fit_bias, lengths, bar, ceil_div(least, classes), growth)
    width, length = features.length, features.length * classes
    starts = allocate(features.starts, classes + 1 + 2 * length)
    columns, places = starts + classes + 1, starts + classes + 1 + length
    down, across = (layout.pitch, 1) if layout.sparse else (1, layout.pitch)
    for c in range(classes):
        starts[c], starts[c + 1] = c * width, c * width + width
        for j in range(width):
            column = columns[c * width + j] = features.columns[j]
            places[c * width + j] = (
                column * down + c * across if column < layout.features else layout.bias_start + c
            )
    release(features.starts)
    release(lengths.parameters)
    return Support(length, round_up(length, lanes(site.gradient)), starts, columns, places)


@serial
def number_columns(support: Support, features: int, numbers: Indices, columns: Indices) -> int:
    """List a support's features, and count them. `numbers` gets 1 + each one's place in that list, or 0."""
    count = 0
    clear(numbers, features)
    for a in range(support.length):
        column = support.columns[a]
        if column < features and not numbers[column]:
            columns[count], numbers[column], count = column, count + 1, count + 1
    return count


@parallel
def _copy_rows(
    task: int,
    worker: int,
    source: StoredMatrix,
    center: Floats,
    columns: Indices,
    count: int,
    pitch: int,
    out: Floats,
) -> None:
    for r in range(task * COPIED_ROWS, minimum(task * COPIED_ROWS + COPIED_ROWS, source.rows)):
        row, line = source.data + r * source.row_step, out + r * pitch
        for a in range(count):
            value = read_element(out, source.kind, row + columns[a] * source.column_step)
            line[a] = value - center[columns[a]] if present(center) else value
        clear(line + count, pitch - count)


@serial
def copy_columns(team: int, rows: Rows, columns: Indices, count: int, pitch: int, out: Floats) -> None:
    """Some columns of dense X, centred, with zeros up to the pitch."""
    tasks = ceil_div(rows.values.rows, COPIED_ROWS)
    _copy_rows(team, tasks, rows.values, rows.center, columns, count, pitch, out)
