"""Under L1: the few weights that may move."""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.penalty import Penalty, Point, factor_at, group_sizes, release_sizes
from fastsoftmax.kernels.fitting.supports import Support
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, Vector, inlined, serial
from fastsoftmax.kernels.runtime.pointers import as_indices, present
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    any_lane,
    clear,
    lane_sum,
    lanes,
    load,
    magnitude,
    maximum,
    on_stack,
    release,
    splat,
    store,
    where,
)

# The bar for a weight to enter rises by this factor until few enough pass it.
BAR_RISE = 1.15


class Admission(NamedTuple):
    """Zero weights join if their slope is above a bar: about `least`, and `growth` for each of the rest."""

    bar: float  # as a share of the L1 penalty
    least: int
    growth: float


@inlined
def _is_steep(penalty: Penalty, slopes: Floats, j: int, bar: float) -> Vector:
    return magnitude(load(slopes + j)) > factor_at(penalty, j) * bar


@serial
def _count(layout: Layout, penalty: Penalty, sizes: Floats, slopes: Floats, bar: float) -> tuple[int, int]:
    """The weights that are not zero, and those at zero whose slope is above a bar."""
    moving, steep = splat(sizes, 0.0), splat(sizes, 0.0)
    for v in range(layout.bias_start // lanes(steep)):
        at_zero = load(sizes + v * lanes(steep)) == 0.0
        moving += where(at_zero, 0.0, splat(steep, 1.0))
        steep += where(at_zero & _is_steep(penalty, slopes, v * lanes(steep), bar), splat(steep, 1.0), 0.0)
    return int(lane_sum(moving)), int(lane_sum(steep))


@inlined
def _class_and_column(layout: Layout, place: int) -> tuple[int, int]:
    line = place // layout.pitch
    return (place - line * layout.pitch, line) if layout.sparse else (line, place - line * layout.pitch)


@inlined
def _support_of(layout: Layout, fit_bias: bool, found: Indices, count: int) -> Support:
    """Some weights, whose places are in rising order, and the bias."""
    classes, length = maximum(layout.classes, 2), count + layout.classes * fit_bias
    starts = allocate(found, 2 * classes + 1 + 2 * length)
    ends, columns = starts + classes + 1, starts + 2 * classes + 1
    places = columns + length
    clear(starts, classes + 1)
    for i in range(count):
        starts[_class_and_column(layout, found[i])[0] + 1] += 1
    for c in range(classes):
        ends[c] = starts[c]
        starts[c + 1] += starts[c] + (fit_bias and c < layout.classes)
    for i in range(count):
        c, column = _class_and_column(layout, found[i])
        columns[ends[c]], places[ends[c]] = column, found[i]
        ends[c] += 1
    for c in range(layout.classes * fit_bias):
        columns[ends[c]], places[ends[c]] = layout.features, layout.bias_start + c
    return Support(length, starts, columns, places)


@serial
def find_support(
    layout: Layout, penalty: Penalty, fit_bias: bool, point: Point, admission: Admission
) -> Support:
    """The bias, the groups that are not zero, and the steepest of the others. Release `starts` when done."""
    sizes, slopes = (
        group_sizes(layout, penalty, point.parameters),
        group_sizes(layout, penalty, point.gradient),
    )
    bar = admission.bar * penalty.l1
    moving, steep = _count(layout, penalty, sizes, slopes, bar)
    always = (
        _count(layout, penalty, sizes, slopes, 1e300)[1] if present(penalty.factors) else 0
    )  # unpenalised
    while steep > always + admission.least + admission.growth * moving:
        fewer = _count(layout, penalty, sizes, slopes, bar * BAR_RISE)[1]
        if fewer <= always:
            break
        bar, steep = bar * BAR_RISE, fewer
    width, count, chosen = lanes(sizes), 0, on_stack(sizes)
    found = allocate(as_indices(sizes), moving + steep + 1)
    for v in range(layout.bias_start // width):
        joining = where(_is_steep(penalty, slopes, v * width, bar), splat(sizes, 1.0), 0.0)
        joining = where(load(sizes + v * width) == 0.0, joining, 1.0)
        if any_lane(joining > 0.0):
            store(chosen, joining)
            for lane in range(width):
                found[count] = v * width + lane
                count += chosen[lane] > 0
    support = _support_of(layout, fit_bias, found, count)
    release(found)
    release_sizes(penalty, sizes)
    release_sizes(penalty, slopes)
    return support
