"""Newton's step on the bias alone, whose Hessian is the Laplacian of the classes' pairs."""

import math

from fastsoftmax.kernels.fitting.algebra import add_multiple
from fastsoftmax.kernels.runtime.compiler import Doubles, float64_entry
from fastsoftmax.kernels.simd.vectors import allocate, clear, lanes, maximum, minimum, release, round_up


@float64_entry
def run_bias_step(classes: int, pairs: Doubles, slopes: Doubles, step: Doubles) -> tuple[float, float]:
    """Return the step's curvature, and the most that it moves one class against another.

    `pairs` has each pair's curvature above its diagonal. The last class stays as it is. Nothing is subtracted
    in the elimination (Grassmann, Taksar and Heyman, 1985), so rare classes keep their digits.
    """
    pitch = round_up(classes, lanes(pairs))
    lines, curvature = allocate(pairs, (classes + 1) * pitch), 0.0
    pivots = lines + classes * pitch
    clear(lines, classes * pitch)
    for c in range(classes):
        step[c] = -slopes[c]
        for k in range(c + 1, classes):
            lines[c * pitch + k] = pairs[c * classes + k]
    for c in range(classes - 1):
        line, pivots[c] = lines + c * pitch, 0.0
        for k in range(c + 1, classes):
            pivots[c] += line[k]
        curvature += step[c] * step[c] / pivots[c]
        step[c] /= pivots[c]
        for k in range(c + 1, classes):
            step[k] += line[k] * step[c]
            add_multiple(lines + k * pitch, line[k] / pivots[c], line, k, classes)
    step[classes - 1] = low = high = 0.0
    for back in range(classes - 1):
        c = classes - 2 - back
        for k in range(c + 1, classes):
            step[c] += lines[c * pitch + k] / pivots[c] * step[k]
        low, high = minimum(step[c], low), maximum(step[c], high)
    release(lines)
    return curvature, high - low if curvature < math.inf else math.inf
