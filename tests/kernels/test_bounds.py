"""Vector loads and stores stay inside their arrays. A failure here is a segmentation fault."""

import ctypes
import itertools
import mmap
import sys

import numpy as np
import pytest
import reference as ref
from reference import assert_all_close, assert_close, normal
from scipy import sparse, special

import fastsoftmax as fs
from fastsoftmax.kernels.drivers.softmax import STREAMED_BYTES

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect"),
    pytest.mark.parametrize("dtype", ref.FLOATS),
]
PROT_NONE = 0
WIDTHS = [*range(1, 20), 31, 33, 65]


@pytest.fixture(params=["ends at the fence", "starts at the fence"])
def fenced(request):
    """A function that copies an array to the edge of a page that cannot be read or written."""
    mprotect = ctypes.CDLL(None).mprotect
    mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def copy(array):
        page = mmap.PAGESIZE
        last_page = (array.nbytes // page + 2) * page
        memory = np.frombuffer(mmap.mmap(-1, last_page + page), np.uint8)
        for offset in (0, last_page):
            assert mprotect(memory.ctypes.data + offset, page, PROT_NONE) == 0
        offset = last_page - array.nbytes if request.param.startswith("ends") else page
        view = np.ndarray(array.shape, array.dtype, memory, offset, order="F" if np.isfortran(array) else "C")
        view[...] = array
        return view

    return copy


@pytest.mark.parametrize("axis", [0, 1])
def test_row_kernels_stay_inside(fenced, dtype, axis):
    for shape in [(rows, classes) for rows in (1, 7, 16, 19) for classes in WIDTHS]:
        z, out = map(fenced, normal((2, *shape), dtype))
        assert_close(fs.softmax(z, axis, out=out), ref.softmax(z, axis), dtype)
        assert_close(fs.log_softmax(z, axis, out=out), ref.log_softmax(z, axis), dtype)
        assert_close(fs.logsumexp(z, axis), ref.logsumexp(z, axis), dtype)


@pytest.mark.parametrize("axis", [0, 1])
def test_masks_and_backward_passes_stay_inside(fenced, dtype, axis):
    for shape in [(rows, classes) for rows in (1, 7, 16, 19) for classes in WIDTHS]:
        z, grad, out = map(fenced, normal((3, *shape), dtype))
        for mask in (fenced(grad > 0), fenced(grad[0] > 0), fenced(grad[:, :1] > 0), fenced(grad > 0)[::-1]):
            assert_close(
                fs.softmax(z, axis, where=mask, out=out), ref.softmax(np.where(mask, z, -np.inf), axis), dtype
            )
        assert_close(fs.softmax_backward(z, grad, axis, out=out), ref.softmax_backward(z, grad, axis), dtype)


@pytest.mark.parametrize("order", "CF")
def test_norms_and_grad_X_stay_inside(fenced, dtype, order):
    for shape in itertools.product((1, 3, 25, 49), (1, 17, 33, 65), (2, 17, 33, 65)):
        X, y, weights, bias = (fenced(np.asarray(each, order=order)) for each in ref.problem(*shape, dtype))
        grad_X, residuals = fenced(np.empty(X.shape, dtype)), ref.cross_entropy(X @ weights + bias, y)[1]
        found = fs.loss_and_gradient(X, y, weights, bias, grad_X=grad_X)
        assert_all_close(
            (*found, grad_X), (*ref.loss_and_gradient(X, y, weights, bias), residuals @ weights.T), dtype
        )
        assert_close(fs.gradient_norms(X, y, weights, bias), ref.gradient_norms(X, y, weights, bias), dtype)


@pytest.mark.parametrize("classes", [64, 67, 1000, 70_001])
def test_streamed_results_are_whole_and_stay_inside(fenced, dtype, classes):
    rows = STREAMED_BYTES // (classes * np.dtype(dtype).itemsize) + 3
    z, y = normal((rows, classes), dtype, scale=3), ref.targets("hard", rows, classes)
    for kernel, *labels in [(fs.softmax,), (fs.log_softmax,), (fs.cross_entropy_gradient, y)]:
        expected = z.copy()
        kernel(expected, *labels, out=expected)  # in place, nothing is streamed
        np.testing.assert_array_equal(kernel(fenced(z), *labels, out=fenced(z)), expected)
        frame = np.full(z.size + 32, 7, dtype)
        for start in (1, 6, 15):
            frame[:start], frame[start + z.size :] = 7, 7
            kernel(z, *labels, out=frame[start : start + z.size].reshape(z.shape))
            np.testing.assert_array_equal(
                frame, np.pad(expected.ravel(), (start, 32 - start), constant_values=7)
            )
    assert_close(fs.softmax(z), ref.softmax(z), dtype)


@pytest.mark.parametrize("kind", ["hard", "soft"])
def test_cross_entropy_stays_inside(fenced, dtype, kind):
    for shape in [(rows, classes) for rows in (1, 16, 19) for classes in WIDTHS]:
        z, out = map(fenced, normal((2, *shape), dtype))
        y, share = fenced(ref.targets(kind, *shape, dtype)), fenced(ref.sample_weights(len(z)))
        loss = fs.cross_entropy(z, y, sample_weight=share)
        gradient = fs.cross_entropy_gradient(z, y, sample_weight=share, out=out)
        assert_all_close((loss, gradient), ref.cross_entropy(z, y, sample_weight=share), dtype)


@pytest.mark.parametrize("matrix", ["contiguous", "fortran", "csr", "float16", "int8"])
def test_the_gradient_and_the_trainer_stay_inside(fenced, dtype, matrix, each_route):
    shapes = [(19, width, 3) for width in WIDTHS] + [(7, 5, width) for width in WIDTHS[1:]]
    for shape in [*shapes, (1, 1, 2), (2051, 9, 10), (13, 1027, 67)]:
        X, y, weights, bias = ref.problem(*shape, dtype)
        if matrix == "csr":
            X = sparse.csr_array(X)
            X.data, X.indices, X.indptr = map(fenced, (X.data, X.indices, X.indptr))
        else:
            X = fenced(ref.LAYOUTS[matrix](X) if matrix in ref.LAYOUTS else X.astype(matrix))
        y, weights, bias, *sums = map(fenced, (y, weights, bias, 0 * weights, 0 * bias))
        loss = fs.accumulate_gradient(X, y, weights, bias, *sums)
        assert_all_close((loss, *sums), ref.loss_and_gradient(X, y, weights, bias, reduction="sum"), dtype)

        model = fs.train(X, y, solver=fs.SGD(batch_size=6, epochs=1), classes=np.arange(shape[2]))
        assert_close(model.decision_function(X), ref.dense(X) @ model.weights + model.bias, np.float32)


@pytest.mark.filterwarnings("ignore::fastsoftmax.ConvergenceWarning")
@pytest.mark.parametrize("matrix", ["contiguous", "fortran", "csr"])
@pytest.mark.parametrize(
    "options",
    [
        {"solver": fs.Exact(max_iter=12)},
        {"solver": fs.Exact(max_iter=12), "l1_ratio": 1.0},
        {"solver": fs.SGD(batch_size=6, epochs=2, momentum=0.5)},
    ],
    ids=["L2", "L1", "SGD"],
)
def test_fits_and_predictions_stay_inside(fenced, dtype, matrix, options):
    shapes = [(37, width, 3) for width in (1, 3, 8, 15, 16, 17, 33)]
    for shape in [*shapes, (41, 5, 2), (67, 7, 17), (1031, 65, 10)]:
        values, y, *_ = ref.problem(*shape, dtype)
        plain = ref.MATRICES[matrix](values)
        if matrix == "csr":
            X = plain.copy()
            X.data, X.indices, X.indptr = map(fenced, (X.data, X.indices, X.indptr))
        else:
            X = fenced(plain)
        settings = {**options, "C": 10.0, "classes": np.arange(shape[2])}
        model = fs.train(X, fenced(y), **settings)
        np.testing.assert_array_equal(model.weights, fs.train(plain, y, **settings).weights)
        for method in (model.predict, model.predict_proba, model.predict_log_proba, model.decision_function):
            np.testing.assert_array_equal(method(X), method(plain))
        assert model.evaluate(X, fenced(y)) == model.evaluate(plain, y)


@pytest.mark.parametrize("weights_order", "CF")
@pytest.mark.parametrize("order", "CF")
def test_products_in_place_stay_inside(fenced, dtype, order, weights_order):
    for shape in itertools.product((1, 7, 19, 67), (3, 19, 67), (2, 3, 7, 17, 35, 67)):
        X, y, weights, bias = ref.problem(*shape, dtype)
        X, weights = np.asarray(X, order=order), np.asarray(weights, order=weights_order)
        result = fs.loss_and_gradient(*map(fenced, (X, y, weights, bias)))
        assert_all_close(result, ref.loss_and_gradient(X, y, weights, bias), dtype)


@pytest.mark.parametrize("classes", range(2, 10))
@pytest.mark.parametrize("rows", [1, 3])
def test_a_few_long_rows_with_few_classes_are_scored_inside(fenced, dtype, rows, classes):
    random = np.random.default_rng(classes)
    for features in (512, 513, 1039):
        X, weights = (
            random.standard_normal(each).astype(dtype) for each in [(rows, features), (features, classes)]
        )
        weights[:, 1] = weights[:, 0]
        model = fs.Model(fenced(weights), np.ones(classes, dtype), np.arange(classes))
        scores = model.decision_function(fenced(X))
        np.testing.assert_allclose(scores, X.astype(float) @ weights + 1, atol=500 * np.finfo(dtype).eps)
        assert np.array_equal(scores[:, 0], scores[:, 1])


@pytest.mark.parametrize("classes", [*range(1, 36), 47, 64, 65, 131])
def test_sparse_lines_of_every_width_stay_inside(fenced, dtype, classes, each_route):
    random = np.random.default_rng(classes)
    X = random.standard_normal((40, 150)) * (random.random((40, 150)) < np.linspace(0, 1, 40)[:, None])
    X, weights, y = (
        X.astype(dtype),
        random.normal(0, 0.1, (150, classes)).astype(dtype),
        np.arange(40) % classes,
    )
    found = fs.loss_and_gradient(sparse.csr_array(X), y, fenced(weights), None)[1]
    residuals = special.softmax(X.astype(float) @ weights, axis=1) - np.eye(classes)[y]
    np.testing.assert_allclose(found, X.T @ residuals / 40, atol=20 * np.finfo(dtype).eps)


def test_sgd_update_stays_inside(fenced, dtype):
    for length in ref.WIDTHS:
        parameters, gradient, velocity = map(fenced, normal((3, length), dtype))
        expected = parameters - 0.1 * (0.9 * velocity + gradient)
        fs.sgd_update(parameters, gradient, 0.1, momentum=0.9, velocity=velocity)
        assert_close(parameters, expected, dtype)
