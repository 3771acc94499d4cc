"""Each feature's weights as one vector, whose length the grouped penalty takes."""

from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime.compiler import Floats, entry
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.simd.vectors import ceil_div, fma, lane_sum, lanes, load, splat, store


@entry
def run_feature_dots(layout: Layout, a: Floats, b: Floats, out: Floats) -> None:
    """For each feature, its weights in a times those in b. `out` is padded to whole vectors."""
    width = lanes(out)
    for line in range(layout.features if layout.sparse else ceil_div(layout.features, width)):
        total = splat(out, 0.0)
        if layout.sparse:
            for v in range(ceil_div(layout.classes, width)):
                j, left = line * layout.pitch + v * width, layout.classes - v * width
                total = fma(load(a + j, left), load(b + j, left), total)
            out[line] = lane_sum(total)
        else:
            for c in range(layout.classes):
                j = c * layout.pitch + line * width
                total = fma(load(a + j), load(b + j), total)
            store(out + line * width, total)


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


feature_dots = run_feature_dots.function
