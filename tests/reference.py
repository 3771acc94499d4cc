"""Plain NumPy answers in higher precision, and the inputs to compare on. Imports nothing of the library."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

FLOATS = [np.float32, np.float64]
# Input type -> the type it is computed in.
COMPUTED_IN = {
    np.bool_: np.float32,
    np.uint8: np.float32,
    np.int8: np.float32,
    np.float16: np.float32,
    np.float32: np.float32,
    np.int16: np.float64,
    np.uint16: np.float64,
    np.int32: np.float64,
    np.int64: np.float64,
    np.float64: np.float64,
}
# Every tail of vectors with 4, 8 and 16 lanes, then both sides of the unrolled loops and blocks.
WIDTHS = [*range(1, 36), 47, 48, 49, 63, 64, 65, 100, 127, 128, 129, 255, 256, 257, 1000, 1023, 1025]


# Answers


def _shift(z, axis):
    """Return the peak, z - peak and log(sum(exp(z - peak))), without rounding small terms against 1."""
    z = np.asarray(z, np.longdouble)
    peak = z.max(axis, keepdims=True)
    tied = (z == peak) & (peak > -np.inf)
    with np.errstate(invalid="ignore"):  # scores of +inf tie, and a row that is all -inf stays so
        shifted = np.where(tied, 0, z - np.where(peak == -np.inf, 0, peak))
    others = np.where(tied, 0, np.exp(shifted)).sum(axis, keepdims=True)
    return peak, shifted, np.log1p(others + np.maximum(tied.sum(axis, keepdims=True) - 1, 0))


def log_softmax(z, axis=-1):
    _, shifted, log_total = _shift(z, axis)
    return shifted - log_total


def softmax(z, axis=-1):
    return np.exp(log_softmax(z, axis))


def logsumexp(z, axis=-1):
    peak, _, log_total = _shift(z, axis)
    return (peak + log_total).squeeze(axis)


def cross_entropy(z, y, *, sample_weight=None, label_smoothing=0.0, reduction="mean"):
    """Return the loss and its gradient with respect to z, in float64."""
    rows, classes = z.shape
    targets = np.asarray(y, float) if np.ndim(y) == 2 else np.asarray(y)[:, None] == np.arange(classes)
    targets = targets * (1 - label_smoothing) + label_smoothing / classes
    share = np.ones(rows) if sample_weight is None else np.asarray(sample_weight, float)
    if reduction == "mean":
        share = share / share.sum()
    log_p = log_softmax(z).astype(float)
    losses = -share * (targets * np.where(targets > 0, log_p, 0)).sum(axis=1)
    return losses if reduction == "none" else losses.sum(), share[:, None] * (np.exp(log_p) - targets)


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, float)


def loss_and_gradient(X, y, weights, bias=None, **options):
    X = dense(X)
    loss, residual = cross_entropy(X @ weights.astype(float) + (0 if bias is None else bias), y, **options)
    return loss, X.T @ residual, None if bias is None else residual.sum(axis=0)


def softmax_backward(p, grad, axis=-1):
    p, grad = np.asarray(p, float), np.asarray(grad, float)
    return p * (grad - np.sum(p * grad, axis, keepdims=True))


def _row_gradients(X, y, weights, bias, **options):
    """The summed loss, and each row's gradient as a matrix, with the bias's as its last line."""
    X = dense(X)
    scores = X @ np.asarray(weights, float) + (0 if bias is None else bias)
    loss, residuals = cross_entropy(scores, y, reduction="sum", **options)
    extended = np.column_stack([X, np.full(len(X), float(bias is not None))])
    return loss, extended[:, :, None] * residuals[:, None, :]


def gradient_norms(X, y, weights, bias=None, **options):
    return np.linalg.norm(_row_gradients(X, y, weights, bias, **options)[1], axis=(1, 2))


def clipped_gradient(X, y, weights, bias, clip, **options):
    loss, each = _row_gradients(X, y, weights, bias, **options)
    total = np.tensordot(clip / np.maximum(np.linalg.norm(each, axis=(1, 2)), clip), each, 1)
    return loss, total[:-1], None if bias is None else total[-1]


def adam_step(params, grad, rate, first, second, step, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0):
    params, grad, first, second = (np.asarray(each, float) for each in (params, grad, first, second))
    first, second = betas[0] * first + (1 - betas[0]) * grad, betas[1] * second + (1 - betas[1]) * grad**2
    direction = first / (1 - betas[0] ** step) / (np.sqrt(second / (1 - betas[1] ** step)) + eps)
    return params - rate * (direction + weight_decay * params), first, second


def finite_differences(function, point, step=1e-5):
    slopes = np.empty_like(point)
    for index in np.ndindex(point.shape):
        nudge = np.zeros_like(point)
        nudge[index] = step
        slopes[index] = (function(point + nudge) - function(point - nudge)) / (2 * step)
    return slopes


class Fit(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray
    losses: list[float]  # Per epoch, each row scored just before the step it takes part in.
    errors: list[float]


SCHEDULES = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "step": lambda done: 0.01 if done >= 0.75 else 0.1 if done >= 0.5 else 1.0,
}


def descend(
    X,
    y,
    learning_rate,
    *,
    batch_size,
    epochs,
    momentum=0.0,
    schedule="constant",
    adam=False,
    C=1.0,
    fit_bias=True,
    sample_weight=None,
    label_smoothing=0.0,
):
    """Run unshuffled mini-batch descent from zero, with PyTorch's update rules."""
    targets = y if y.ndim == 2 else np.eye(y.max() + 1)[y]
    share = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    X = np.column_stack([dense(X), np.full(len(y), float(fit_bias))])
    X, targets, share = X[share > 0], targets[share > 0], share[share > 0]
    size = batch_size or len(X)
    batches = [slice(first, first + size) for first in range(0, len(X), size)]
    parameters, velocity, square = np.zeros((3, X.shape[1], targets.shape[1]))
    losses, errors = np.zeros((2, epochs))
    for step, batch in enumerate(batches * epochs):
        z, t, s = X[batch] @ parameters, targets[batch], share[batch]
        loss, residual = cross_entropy(
            z, t, sample_weight=s, label_smoothing=label_smoothing, reduction="sum"
        )
        losses[step // len(batches)] += loss / share.sum()
        errors[step // len(batches)] += s @ (z.argmax(axis=1) != t.argmax(axis=1)) / share.sum()
        gradient = X[batch].T @ residual / (len(z) * share.mean())
        gradient[:-1] += parameters[:-1] / (C * share.sum())
        if adam:
            velocity = 0.9 * velocity + 0.1 * gradient
            square = 0.999 * square + 0.001 * gradient**2
            spread = np.sqrt(square / (1 - 0.999 ** (step + 1)))
            direction = velocity / (1 - 0.9 ** (step + 1)) / (spread + 1e-8)
        else:
            direction = velocity = momentum * velocity + gradient
        parameters -= learning_rate * SCHEDULES[schedule](step / (len(batches) * epochs)) * direction
    return Fit(parameters[:-1], parameters[-1], list(losses), list(errors))


# Comparisons


def assert_close(actual, expected, dtype, note="", *, roundings=64):
    """Allow a number of dtype's roundings of the largest expected entry, or of 1 if that is larger."""
    expected = np.asarray(expected, float)
    assert np.shape(actual) == expected.shape, note
    size = np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
    tolerance = roundings * float(np.finfo(dtype).eps) * size
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=str(note))


def assert_all_close(actual, expected, dtype, note="", **options):
    for mine, theirs in zip(actual, expected, strict=True):
        if theirs is None:
            assert mine is None, note
        else:
            assert_close(mine, theirs, dtype, note, **options)


def ulps(actual, expected):
    """Return the largest error in units of the last place of actual's type."""
    return float((np.abs(actual - expected) / np.spacing(np.abs(expected).astype(actual.dtype))).max())


# Inputs


def normal(shape, dtype=np.float64, *, scale=1.0, seed=0):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def targets(kind, rows, classes, dtype=np.float64):
    generator = np.random.default_rng(1)
    if kind == "soft":
        return generator.dirichlet(np.ones(classes), rows).astype(dtype)
    labels = generator.integers(classes, size=rows)
    return labels if kind == "hard" else (labels[:, None] == np.arange(classes)).astype(dtype)


def sample_weights(rows):
    """Uneven weights, exact in float32, of which every fifth from row 3 on is zero."""
    return np.resize([1.5, 0.25, 3.0, 0.0, 1.0], rows)


def problem(rows, features, classes, dtype=np.float64):
    """Return X (a third of it zeros), labels, weights and bias, with scores of order 1."""
    X = normal((rows, features), dtype)
    X[np.abs(X) < 0.43] = 0
    weights = normal((features, classes), dtype, scale=max(features, 1) ** -0.5, seed=2)
    return X, targets("hard", rows, classes), weights, normal(classes, dtype, seed=3)


def learnable(rows=103, features=7, classes=3, dtype=np.float64):
    """Return X and labels that a linear model mostly predicts, with every class present."""
    X, _, weights, _ = problem(rows, features, classes, dtype)
    y = (3 * X @ weights + normal((rows, classes), scale=0.5, seed=4)).argmax(axis=1)
    y[:classes] = np.arange(classes)
    return X, y


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    view = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8), offset=1)
    view[...] = array
    return view


def record_field(array):
    """Strides that are no multiple of the item size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


def _csr(X, index_type):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(index_type), matrix.indptr.astype(index_type)
    return matrix


def _csr_with_duplicates(X):
    """Each row holds its entries at half their value, forwards and then backwards."""
    twice = sparse.csr_array(np.hstack([X, X[:, ::-1]]) / 2)
    columns = np.minimum(twice.indices, 2 * X.shape[1] - 1 - twice.indices)
    return sparse.csr_array((twice.data, columns, twice.indptr), shape=X.shape)


# Each function returns the same values, stored another way.
WRITABLE_LAYOUTS = {
    "contiguous": np.array,
    "fortran": lambda array: np.array(array, order="F"),
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "spaced rows": lambda array: np.repeat(array, 2, axis=0)[::2],
    "spaced columns": lambda array: np.repeat(array, 3, axis=-1)[..., ::3],
    "unaligned": unaligned,
    "record field": record_field,
}
LAYOUTS = WRITABLE_LAYOUTS | {
    "read-only": read_only,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}
SPARSE = {
    "csr": lambda X: _csr(X, np.int32),
    "csr, 64-bit": lambda X: _csr(X, np.int64),
    "csr, unsorted duplicates": _csr_with_duplicates,
    "csr_matrix": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": sparse.coo_array,
    "lil": sparse.lil_array,
}
MATRICES = LAYOUTS | SPARSE
# One of each way to reach a row, for the sweeps that are too long to repeat over MATRICES.
MAIN_MATRICES = {name: MATRICES[name] for name in ("contiguous", "fortran", "csr")}

# (index array, position, value) that break a CSR matrix of under 1,000 entries and columns.
CSR_DAMAGE = [
    ("indices", 3, -1),
    ("indices", -1, 1000),
    ("indptr", 0, -1),
    ("indptr", 2, 0),
    ("indptr", 2, 1000),
    ("indptr", -1, 1000),
]


def broken_csr(X, array, position, value):
    matrix = sparse.csr_array(X)
    getattr(matrix, array)[position] = value
    return matrix


def hessian(X, point, shares):
    """Of the mean loss, as (columns, classes, columns, classes). The point's last line is the bias."""
    design = np.column_stack([X, np.ones(len(X))])
    p = softmax(design @ point).astype(float)
    by_row = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None]) * (shares / shares.sum())[:, None, None]
    return np.einsum("ij,ick,il->jclk", design, by_row, design, optimize=True)
