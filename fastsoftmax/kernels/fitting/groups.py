"""Each feature's weights as one vector, whose length the grouped penalty takes."""

from typing import NamedTuple

from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime.compiler import Floats, Vector, entry, inlined
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.simd.vectors import ceil_div, clear, fma, lane_sum, lanes, load, splat, store


class Group(NamedTuple):
    """Where the weights of one sparse feature lie, or those of a vector of dense ones."""

    start: int
    step: int
    vectors: int
    end: int


@inlined
def features_together(layout: Layout, like: Floats) -> int:
    return 1 if layout.sparse else lanes(like)


@inlined
def group_at(layout: Layout, feature: int, like: Floats) -> Group:
    if layout.sparse:
        start = feature * layout.pitch
        return Group(start, lanes(like), ceil_div(layout.classes, lanes(like)), start + layout.classes)
    return Group(feature, layout.pitch, layout.classes, layout.bias_start)


@inlined
def group_dot(layout: Layout, group: Group, a: Floats, b: Floats) -> Vector:
    """In each lane, its feature's weights in a times those in b."""
    total = splat(a, 0.0)
    for i in range(group.vectors):
        j = group.start + i * group.step
        total = fma(load(a + j, group.end - j), load(b + j, group.end - j), total)
    return splat(a, lane_sum(total)) if layout.sparse else total


@entry
def run_feature_dots(layout: Layout, a: Floats, b: Floats, out: Floats) -> None:
    """For each feature, its weights in a times those in b. `out` is padded with a vector or more."""
    together = features_together(layout, out)
    for i in range(ceil_div(layout.features, together)):
        store(out + i * together, group_dot(layout, group_at(layout, i * together, out), a, b))


@entry
def run_group_dots(layout: Layout, a: Floats, b: Floats, out: Floats) -> None:
    """The same, laid out as parameters: every weight gets its feature's."""
    together = features_together(layout, out)
    clear(out, layout.size)
    for i in range(ceil_div(layout.features, together)):
        group = group_at(layout, i * together, out)
        total = group_dot(layout, group, a, b)
        for v in range(group.vectors):
            j = group.start + v * group.step
            store(out + j, total, group.end - j)


@entry
def run_feature_combine(layout: Layout, out: Floats, a: Floats, x: Floats, b: Floats, y: Floats) -> None:
    """The weights of out = a x + b y, where a and b have a number for each feature, padded. Null is 1."""
    lines, length = (layout.features, layout.classes) if layout.sparse else (layout.classes, layout.features)
    width = lanes(out)
    for line in range(lines):
        for v in range(ceil_div(length, width)):
            j, left = line * layout.pitch + v * width, length - v * width
            first = load(x + j, left)
            if present(a):
                first *= splat(out, a[line]) if layout.sparse else load(a + v * width)
            second = splat(out, b[line]) if layout.sparse else load(b + v * width)
            store(out + j, fma(load(y + j, left), second, first), left)


@entry
def run_level(layout: Layout, weights_too: bool, vector: Floats) -> None:
    """Take from the bias its mean over the classes, which changes no probability. So for each feature."""
    bias, mean, together = vector + layout.bias_start, 0.0, features_together(layout, vector)
    for c in range(layout.classes):
        mean += bias[c] / layout.classes
    for c in range(layout.classes):
        bias[c] -= mean
    for i in range(ceil_div(layout.features, together) if weights_too else 0):
        group, total = group_at(layout, i * together, vector), splat(vector, 0.0)
        for v in range(group.vectors):
            j = group.start + v * group.step
            total += load(vector + j, group.end - j)
        means = (splat(vector, lane_sum(total)) if layout.sparse else total) * (1 / layout.classes)
        for v in range(group.vectors):
            j = group.start + v * group.step
            store(vector + j, load(vector + j, group.end - j) - means, group.end - j)
