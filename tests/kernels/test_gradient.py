"""loss_and_gradient and accumulate_gradient, over every kind of matrix."""

import itertools

import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from memory import peak_memory
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_all_close, problem

import fastsoftmax as fs
from fastsoftmax.kernels.drivers import blocks
from fastsoftmax.kernels.drivers.gradient import Round, run_pass
from fastsoftmax.kernels.micro.tiles import TALLY_SIZE
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime.compiler import Doubles, entry
from fastsoftmax.kernels.runtime.pointers import address
from fastsoftmax.kernels.simd.vectors import allocate, release

pytestmark = pytest.mark.usefixtures("each_route")
each_float = pytest.mark.parametrize("dtype", ref.FLOATS)
each_target = pytest.mark.parametrize("kind", ["hard", "one-hot", "soft"])
main_matrices = pytest.mark.parametrize("matrix", ref.MAIN_MATRICES)

SWEEPS = {
    "rows": [
        (rows, 9, classes)
        for rows in [*range(1, 35), 47, 48, 49, 59, 61, 63, 64, 65, 95, 97, 119, 121, 127, 129, 255, 257]
        for classes in (3, 10, 21)
    ],
    "features": [(19, features, classes) for features in ref.WIDTHS for classes in (3, 10, 21)],
    "classes": [(rows, 13, classes) for classes in ref.WIDTHS for rows in (1, 35)],
}
# Over 2,048 rows, over 1,024 features and a gradient over 256 KiB each change the schedule.
LARGE = [(2048, 33, 10), (2049, 33, 10), (20_011, 17, 7), (301, 1024, 5), (301, 1025, 5), (67, 4099, 19)]
LARGE += [(131, 259, 257), (2111, 70, 1001), (2111, 1031, 10), (2111, 1031, 67), (3, 1031, 67)]
LARGE += [(2111, 8192, 9)]  # rows that are read in place, and a gradient that is shared among tasks


def check(X, y, weights, bias, dtype, reduction="sum", **options):
    result = fs.loss_and_gradient(X, y, weights, bias, reduction=reduction, **options)
    expected = ref.loss_and_gradient(X, y, weights, bias, reduction=reduction, **options)
    assert type(result[0]) is float
    assert all(part.dtype == dtype for part in result[1:] if part is not None)
    assert_all_close(result, expected, dtype, (*X.shape, weights.shape[1]))


@each_float
@main_matrices
@pytest.mark.parametrize("sweep", SWEEPS)
def test_every_tail_of_a_tile_matches_the_reference(dtype, matrix, sweep):
    for shape in SWEEPS[sweep]:
        X, y, weights, bias = problem(*shape, dtype)
        check(ref.MATRICES[matrix](X), y, weights, bias, dtype)


@each_float
@pytest.mark.parametrize("shape", LARGE, ids=str)
def test_large_problems_match_the_reference(dtype, shape):
    X, y, weights, bias = problem(*shape, dtype)
    soft = ref.targets("soft", shape[0], shape[2], dtype)
    options = {"sample_weight": ref.sample_weights(shape[0]), "label_smoothing": 0.1}
    for arguments, keywords in [((y, weights, bias), {}), ((soft, weights, None), options)]:
        expected = ref.loss_and_gradient(X, *arguments, reduction="sum", **keywords)
        for name, matrix in ref.MAIN_MATRICES.items():
            result = fs.loss_and_gradient(matrix(X), *arguments, reduction="sum", **keywords)
            assert_all_close(result, expected, dtype, name)


@each_float
@each_target
@main_matrices
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_options_combine(dtype, kind, matrix, reduction):
    for classes in (2, 10, 37):
        X, _, weights, bias = problem(71, 11, classes, dtype)
        X, y = ref.MATRICES[matrix](X), ref.targets(kind, 71, classes, dtype)
        for share in (None, ref.sample_weights(71)):
            for smoothing in (0.0, 0.2):
                options = {"sample_weight": share, "label_smoothing": smoothing}
                check(X, y, weights, bias, dtype, reduction, **options)
                check(X, y, weights, None, dtype, reduction, **options)


@each_float
@pytest.mark.parametrize("matrix", ref.MATRICES)
def test_any_kind_of_matrix_works_and_is_left_unchanged(dtype, matrix):
    for shape in [(1, 1, 2), (150, 19, 5), (150, 32, 5), (70, 35, 37)]:
        X, y, weights, bias = problem(*shape, dtype)
        X[3::7] = 0
        stored = ref.MATRICES[matrix](X)
        entries = getattr(stored, "nnz", None)
        check(stored, y, weights, bias, dtype)
        assert getattr(stored, "nnz", None) == entries
        assert_array_equal(ref.dense(stored), X)


@each_float
@each_target
@pytest.mark.parametrize("layout", ref.LAYOUTS)
def test_the_other_arguments_may_have_any_layout(dtype, kind, layout):
    X, _, weights, bias = problem(70, 19, 5, dtype)
    arguments = ref.targets(kind, 70, 5, dtype), weights, bias, ref.sample_weights(70)
    y, weights, bias, share = map(ref.LAYOUTS[layout], arguments)
    check(X, y, weights, bias, dtype, sample_weight=share)


@each_float
@pytest.mark.parametrize("weights_layout", ["contiguous", "fortran", "spaced columns"])
@pytest.mark.parametrize("matrix", ["contiguous", "fortran", "spaced columns", "csr"])
def test_short_and_long_sides_combine_with_every_order_in_memory(dtype, matrix, weights_layout):
    for shape in itertools.product((1, 7, 23, 103), (2, 67, 1093), (2, 3, 7, 29, 135)):
        X, y, weights, bias = problem(*shape, dtype)
        check(ref.MATRICES[matrix](X), y, ref.LAYOUTS[weights_layout](weights), bias, dtype)


@each_float
def test_rows_of_whole_vectors_may_lie_at_any_distance(dtype):
    X, y, weights, bias = problem(301, 48, 5, dtype)
    for gap in (1, 4, 8, 3904):  # bytes between rows, all of which read as NaN
        record = np.dtype([("x", dtype, 48), ("gap", np.uint8, (gap,))])
        records = np.full(len(X) * record.itemsize, 255, np.uint8).view(record)
        for spaced in (records["x"], records["x"][::-1]):
            spaced[:] = X
            check(spaced, y, weights, bias, dtype)
            model = fs.Model(weights, bias, np.arange(5))
            assert_array_equal(model.predict(spaced), (X @ weights + bias).argmax(axis=1))


@pytest.mark.parametrize("features", [19, 32])
def test_x_may_be_broadcast(features):
    X, y, weights, bias = problem(70, features, 5)
    for part in (X[:1], X[:, :1]):
        check(np.broadcast_to(part, X.shape), y, weights, bias, np.float64)


@each_float
@main_matrices
@pytest.mark.parametrize(("given_type", "computed_in"), ref.COMPUTED_IN.items())
def test_the_wider_of_x_and_weights_decides_the_type(dtype, matrix, given_type, computed_in):
    if matrix == "csr" and given_type is np.float16:
        pytest.skip("SciPy has no float16 matrices")
    X, y, weights, bias = problem(70, 19, 5, dtype)
    X = (np.abs(2 * X) if np.dtype(given_type).kind == "u" else 2 * X).astype(given_type)
    check(ref.MATRICES[matrix](X), y, weights, bias, np.result_type(dtype, computed_in))


def test_every_finite_float16_is_widened_exactly():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    X = values[np.isfinite(values)][None]
    _, gradient, _ = fs.loss_and_gradient(X, [0], np.zeros((X.size, 2), np.float32))
    assert_array_equal(2 * gradient[:, 1], X[0])


def test_samples_in_columns_give_the_textbook_sums():
    X, W, b = ref.normal((7, 40)), ref.normal((3, 7), seed=1), ref.normal(3, seed=2)
    Y = ref.targets("one-hot", 40, 3).T.copy()
    P = ref.softmax(W @ X + b[:, None], axis=0)
    expected = -(Y * np.log(P)).sum(), X @ (P - Y).T, (P - Y).sum(axis=1)
    assert_all_close(fs.loss_and_gradient(X.T, Y.T, W.T, b, reduction="sum"), expected, float)


@each_target
@main_matrices
def test_the_gradient_agrees_with_finite_differences(kind, matrix):
    X, _, weights, bias = problem(23, 4, 3)
    X, y = ref.MATRICES[matrix](X), ref.targets(kind, 23, 3)

    def evaluate(weights, bias):
        share = ref.sample_weights(23)
        return fs.loss_and_gradient(X, y, weights, bias, sample_weight=share, label_smoothing=0.1)

    _, grad_weights, grad_bias = evaluate(weights, bias)
    assert_allclose(grad_weights, ref.finite_differences(lambda w: evaluate(w, bias)[0], weights), atol=1e-8)
    assert_allclose(grad_bias, ref.finite_differences(lambda b: evaluate(weights, b)[0], bias), atol=1e-8)


@each_float
@main_matrices
@pytest.mark.parametrize("shape", [(71, 11, 3), (71, 11, 37), (2111, 11, 10), (71, 1031, 67)], ids=str)
def test_rows_of_weight_zero_may_hold_anything(dtype, matrix, shape):
    X, y, weights, bias = problem(*shape, dtype)
    share = ref.sample_weights(len(X))
    expected = ref.loss_and_gradient(X, y, weights, bias, sample_weight=share)
    X[3::10, 0], X[8::10, -1], y[3::10], y[8::10] = nan, inf, -100, 10**12
    result = fs.loss_and_gradient(ref.MATRICES[matrix](X), y, weights, bias, sample_weight=share)
    assert_all_close(result, expected, dtype)


@each_float
@pytest.mark.parametrize("classes", [3, 37])
def test_a_class_masked_by_its_bias_gets_no_gradient(dtype, classes):
    X, y, weights, bias = problem(40, 6, classes, dtype)
    bias[0], y = -inf, np.maximum(y, 1)
    check(X, y, weights, bias, dtype)
    assert_array_equal(fs.loss_and_gradient(X, y, weights, bias)[1][:, 0], 0)


@each_float
@pytest.mark.parametrize("classes", [3, 37])
def test_large_scores_do_not_overflow(dtype, classes):
    X, y, weights, _ = problem(40, 6, classes, dtype)
    check(X.round(), y, (1000 * weights).round(), None, dtype)


@main_matrices
def test_no_rows_sum_to_zero_and_no_features_leave_the_bias(matrix):
    X, y, weights, bias = problem(9, 0, 3)
    check(ref.MATRICES[matrix](X), y, weights, bias, np.float64)
    X, y, weights, bias = problem(0, 4, 3)
    result = fs.loss_and_gradient(ref.MATRICES[matrix](X), y, weights, bias, reduction="sum")
    assert_all_close(result, (0, np.zeros((4, 3)), np.zeros(3)), float, roundings=0)
    with pytest.raises(ValueError, match=r"mean|rows|weight"):
        fs.loss_and_gradient(ref.MATRICES[matrix](X), y, weights, bias)


def test_a_million_float32_rows_are_summed_without_drift():
    row, y, weights, bias = problem(1, 3, 3, np.float32)
    result = fs.loss_and_gradient(np.repeat(row + 1, 10**6, axis=0), np.repeat(y, 10**6), weights, bias)
    assert_all_close(result, ref.loss_and_gradient(row + 1, y, weights, bias), np.float32)


def scratch_per_row(matrix):
    peaks = []
    for rows in (30_000, 60_000):
        X, y, weights, bias = problem(rows, 40, 40, np.float32)
        X = ref.MATRICES[matrix](X)
        fs.loss_and_gradient(X, y, weights, bias)  # compiling is far slower while memory is watched
        with peak_memory() as peak:
            for _ in range(50):  # on a busy machine, the polls miss many a short call
                fs.loss_and_gradient(X, y, weights, bias)
        peaks += peak
    return (peaks[1] - peaks[0]) / 30_000


@main_matrices
def test_scratch_memory_does_not_grow_with_the_rows(matrix):
    assert scratch_per_row(matrix) < 40  # A row of X, or of probabilities, is 160 bytes.


_sweep = run_pass.function


@entry
def _greedy_pass(team: int, rows: Rows, targets: Targets, job: Round, tally: Doubles) -> None:
    """The pass, with 800 bytes more for each row, which it never touches and frees at the end."""
    wasted = allocate(tally, 100 * (job.end - job.first))
    _sweep(team, rows, targets, job, tally)
    tally[TALLY_SIZE - 1] = address(wasted)  # or the compiler would remove it
    release(wasted)


def test_the_measure_of_scratch_memory_sees_inside_a_kernel(monkeypatch):
    monkeypatch.setattr(blocks, "run_pass", _greedy_pass)
    assert scratch_per_row(next(iter(ref.MATRICES))) > 700


@each_float
@pytest.mark.parametrize("layout", ref.WRITABLE_LAYOUTS)
@pytest.mark.parametrize("shape", [(71, 11, 3), (2111, 11, 21), (71, 1031, 67)], ids=str)
def test_accumulate_adds_to_the_callers_arrays(dtype, layout, shape):
    X, y, weights, bias = problem(*shape, dtype)
    options = {"sample_weight": ref.sample_weights(len(X)), "label_smoothing": 0.1}
    grad_weights, grad_bias = map(ref.LAYOUTS[layout], (weights, bias))
    loss = fs.accumulate_gradient(X, y, weights, bias, grad_weights, grad_bias, **options)
    assert type(loss) is float
    expected = ref.loss_and_gradient(X, y, weights, bias, reduction="sum", **options)
    assert_all_close((loss, grad_weights - weights, grad_bias - bias), expected, dtype)


@given(
    st.tuples(st.integers(0, 300), st.integers(1, 70), st.integers(1, 40)),
    st.integers(0, 300),
    st.sampled_from(ref.FLOATS),
    st.sampled_from(list(ref.MATRICES)),
)
def test_accumulating_two_parts_gives_the_whole(shape, split, dtype, matrix):
    X, y, weights, _ = problem(*shape, dtype)
    gradient = np.zeros_like(weights)
    loss = sum(
        fs.accumulate_gradient(ref.MATRICES[matrix](X[part]), y[part], weights, None, gradient, None)
        for part in (slice(split), slice(split, None))
    )
    expected = ref.loss_and_gradient(X, y, weights, reduction="sum")
    assert_all_close((loss, gradient, None), expected, dtype)


# Errors

BAD_INPUT = [
    ("X", np.ones(4)),
    ("X", np.ones((2, 5))),
    ("y", [0, 3]),
    ("y", [-1, 0]),
    ("y", [0, 1, 2]),
    ("y", np.full((2, 2), 0.5)),
    ("y", np.full((2, 3), 0.5)),
    ("weights", np.ones(4)),
    ("weights", np.ones((3, 3))),
    ("bias", np.ones(4)),
    ("sample_weight", [1.0]),
    ("sample_weight", [2, -1]),
    ("sample_weight", [1, nan]),
    ("label_smoothing", 1.1),
]
BAD_OUTPUT = [
    ("grad_weights", np.zeros((3, 4))),
    ("grad_weights", ref.read_only(np.zeros((4, 3)))),
    ("grad_bias", np.zeros(4)),
    ("grad_bias", ref.read_only(np.zeros(3))),
]


def good_input():
    return dict(zip(("X", "y", "weights", "bias"), problem(2, 4, 3), strict=True))


@pytest.mark.parametrize(("argument", "value"), [*BAD_INPUT, ("reduction", "median")])
def test_a_bad_argument_is_refused_by_name(argument, value):
    with pytest.raises(ValueError, match=rf"\b{argument}\b"):
        fs.loss_and_gradient(**good_input() | {argument: value})


@pytest.mark.parametrize(("argument", "value"), BAD_INPUT + BAD_OUTPUT)
def test_accumulate_refuses_a_bad_argument_before_writing(argument, value):
    sums = {"grad_weights": np.zeros((4, 3)), "grad_bias": np.zeros(3)}
    with pytest.raises(ValueError, match=rf"\b{argument}\b"):
        fs.accumulate_gradient(**good_input() | sums | {argument: value})
    assert not any(array.any() for array in sums.values())


def test_accumulate_refuses_to_write_into_the_weights():
    X, y, weights, bias = problem(2, 4, 3)
    with pytest.raises(ValueError, match="grad_weights"):
        fs.accumulate_gradient(X, y, weights, bias, weights, np.zeros(3))


def test_a_bad_label_is_reported_with_its_row():
    X, y, weights, bias = problem(5000, 4, 10)
    y[4321] = 17
    with pytest.raises(ValueError, match=r"17.*row 4,?321"):
        fs.loss_and_gradient(X, y, weights, bias)


@pytest.mark.parametrize("argument", ["X", "weights", "bias"])
@pytest.mark.parametrize("bad_type", [complex, str])
def test_input_must_be_real_numbers(argument, bad_type):
    arguments = good_input()
    with pytest.raises((TypeError, ValueError), match=rf"\b{argument}\b"):
        fs.loss_and_gradient(**arguments | {argument: arguments[argument].astype(bad_type)})


@pytest.mark.parametrize("damage", ref.CSR_DAMAGE, ids=str)
def test_broken_sparse_indices_are_refused(damage):
    X, y, weights, bias = problem(20, 7, 3)
    with pytest.raises(ValueError, match=r"\bX\b"):
        fs.loss_and_gradient(ref.broken_csr(X, *damage), y, weights, bias)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "features", "classes"), [(192, 192, 192), (533, 301, 1045)])
@pytest.mark.parametrize("order", "CF")
def test_packed_panels_with_ragged_edges(rows, features, classes, dtype, order):
    X = np.asarray(ref.normal((rows, features), dtype), order=order)
    weights = np.asarray(ref.normal((features, classes), dtype) / 16, order=order)
    y = np.arange(rows) % classes
    scores = X.astype(float) @ weights
    residuals = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True) - np.eye(classes)[y]
    gradient = fs.loss_and_gradient(X, y, weights, reduction="sum")[1]
    np.testing.assert_allclose(gradient, X.T @ residuals, atol=200 * np.finfo(dtype).eps)
