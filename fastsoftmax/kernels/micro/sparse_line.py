"""Products of CSR rows with a single line of weights, which leaves nothing to vectorise."""

from fastsoftmax.kernels.micro.sparse_products import entries_of, stored_at
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, inlined, outlined
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.simd.vectors import first_lane, fma, splat


@inlined
def _dot(rows: Rows, centred: bool, start: int, end: int, weights: Floats) -> float:
    even = odd = first_lane(splat(weights, 0.0))
    for pair in range((end - start) >> 1):
        column, value = stored_at(rows, True, centred, start + 2 * pair)
        even = fma(value, weights[column], even)
        column, value = stored_at(rows, True, centred, start + 2 * pair + 1)
        odd = fma(value, weights[column], odd)
    if (end - start) & 1:
        column, value = stored_at(rows, True, centred, end - 1)
        even = fma(value, weights[column], even)
    return even + odd


@outlined
def line_scores(rows: Rows, parameters: Floats, scale: float, first: int, count: int, scores: Floats) -> None:
    """scores = scale * x weights + bias, for usual rows."""
    for r in range(count):
        start, end = entries_of(rows, first + r)
        total = (
            _dot(rows, True, start, end, parameters)
            if present(rows.center)
            else _dot(rows, False, start, end, parameters)
        )
        scores[r] = total * scale + parameters[rows.layout.bias_start]


@inlined
def _add_row(rows: Rows, centred: bool, start: int, end: int, residual: float, gradient: Floats) -> None:
    for entry in range(start, end):
        column, value = stored_at(rows, True, centred, entry)
        gradient[column] = fma(value, residual, gradient[column])


@outlined
def line_gradient(
    rows: Rows, first: int, count: int, residuals: Floats, bias_scale: float, gradient: Floats
) -> None:
    """Add xᵀ residuals to the gradient, for usual rows."""
    total = 0.0
    for r in range(count):
        (start, end), total = entries_of(rows, first + r), total + residuals[r]
        if present(rows.center):
            _add_row(rows, True, start, end, residuals[r], gradient)
        else:
            _add_row(rows, False, start, end, residuals[r], gradient)
    gradient[rows.layout.bias_start] += bias_scale * total
