"""What train does around any solver: input, labels, weights, history and errors."""

import numba
import numpy as np
import pytest
import reference as ref
from memory import peak_memory
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_all_close, learnable

import fastsoftmax as fs
from fastsoftmax.kernels.runtime.compiler import Entry

main_matrices = pytest.mark.parametrize("matrix", ref.MAIN_MATRICES)


def fit(X, y, epochs=3, **options):
    return fs.train(X, y, solver=fs.SGD(0.1, batch_size=16, epochs=epochs, shuffle=False), **options)


def assert_same_fit(model, expected, dtype=np.float64):
    assert_all_close((model.weights, model.bias), (expected.weights, expected.bias), dtype)


# Input


@pytest.mark.parametrize("dtype", ref.FLOATS)
@pytest.mark.parametrize("matrix", ref.MATRICES)
def test_any_kind_of_matrix_is_trained_on_and_left_unchanged(dtype, matrix):
    X, y = learnable(dtype=dtype)
    stored = ref.MATRICES[matrix](X)
    assert_same_fit(fit(stored, ref.read_only(y)), ref.descend(X, y, 0.1, batch_size=16, epochs=3), dtype)
    assert_array_equal(ref.dense(stored), X)


@pytest.mark.parametrize(("given_type", "dtype"), ref.COMPUTED_IN.items())
def test_the_type_of_x_decides_the_models(given_type, dtype):
    X, y = learnable()
    X = np.abs(2 * X).astype(given_type)
    model = fit(X, y)
    assert model.weights.dtype == model.bias.dtype == dtype
    assert_same_fit(model, fit(X.astype(dtype), y), dtype)


def test_lists_are_trained_on():
    X, y = learnable()
    assert_same_fit(fit(X.tolist(), y.tolist()), fit(X, y))


@pytest.mark.parametrize("batch_size", [256, None])
@pytest.mark.parametrize(
    ("matrix", "dtype"),
    [(name, np.float32) for name in ("contiguous", "fortran", "spaced columns", "read-only", "csr")]
    + [("contiguous", np.float16), ("contiguous", np.int8)],
)
def test_x_is_not_copied(matrix, dtype, batch_size):
    values = np.ones((30_000, 400), dtype)
    X, y = ref.MATRICES[matrix](values), ref.targets("hard", len(values), 3)
    options = {"solver": fs.SGD(1e-3, batch_size=batch_size, epochs=1), "validation": (X, y)}
    options["sample_weight"] = ref.sample_weights(len(y))
    fs.train(X, y, **options)  # Compiling allocates too.
    with peak_memory() as peak:
        fs.train(X, y, **options).predict(X)
    assert peak[0] < values.nbytes / 2


# Labels


@pytest.mark.parametrize(
    "names",
    [
        np.array([1, 2, 3]),
        np.array([-7, 0, 10**12]),
        np.array([0, 5, 255], np.uint8),
        np.array([1.0, 2.0, 4.0]),
        np.array(["ant", "bee", "cicada"]),
        np.array(["ant", "bee", "cicada"], object),
        np.array([False, True]),
    ],
    ids=repr,
)
def test_any_labels_become_sorted_classes_and_come_back_from_predict(names):
    X, y = learnable(classes=len(names))
    y = len(names) - 1 - y  # The labels first appear in descending order.
    model, plain = fit(X, names[y]), fit(X, y)
    assert_array_equal(model.classes, names)
    assert_same_fit(model, plain)
    assert_array_equal(model.predict(X), names[plain.predict(X)])
    assert model.evaluate(X, names[y]).loss == plain.evaluate(X, y).loss


@pytest.mark.parametrize("dtype", [np.bool_, np.int64, np.float32])
def test_one_hot_targets_fit_like_their_labels(dtype):
    X, y = learnable()
    model = fit(X, np.eye(3, dtype=dtype)[y])
    assert_same_fit(model, fit(X, y))
    assert_array_equal(model.classes, [0, 1, 2])


def test_given_classes_keep_their_order_and_may_be_absent():
    X, y = learnable()
    classes = np.array(["c", "a", "b", "absent"])
    expected = ref.descend(X, np.eye(4)[y], 0.1, batch_size=16, epochs=3)
    for targets in (classes[y], np.eye(4)[y]):
        model = fit(X, targets, classes=list(classes))
        assert_array_equal(model.classes, classes)
        assert_same_fit(model, expected)


# Weights


@main_matrices
@pytest.mark.parametrize("shuffle", [False, True])
def test_rows_of_weight_zero_are_as_good_as_deleted(matrix, shuffle):
    (X, y), share = learnable(), ref.sample_weights(103)
    solver, kept = fs.SGD(batch_size=16, epochs=2, shuffle=shuffle), share > 0
    expected = fs.train(X[kept], y[kept], solver=solver, sample_weight=share[kept])
    X[3, 0], X[8, 1], y[13] = nan, inf, 99
    model = fs.train(ref.MATRICES[matrix](X), y, solver=solver, sample_weight=share)
    assert_array_equal(model.classes, [0, 1, 2])
    assert_same_fit(model, expected)


def test_whole_weights_act_as_repeated_rows_in_a_full_batch():
    (X, y), counts = learnable(), np.resize([1, 3, 2], 103)
    solver = fs.SGD(batch_size=None)
    repeated = fs.train(X.repeat(counts, axis=0), y.repeat(counts), solver=solver, C=0.1)
    assert_same_fit(fs.train(X, y, solver=solver, C=0.1, sample_weight=counts), repeated)


@pytest.mark.parametrize("by_class", [{"a": 3.0, "b": 0.5, "c": 2.0}, {"b": 4.0}], ids=str)
def test_class_weights_multiply_sample_weights(by_class):
    (X, y), share = learnable(), ref.sample_weights(103)
    labels = np.array(["a", "b", "c"])[y]
    product = share * [by_class.get(label, 1.0) for label in labels]
    model = fit(X, labels, class_weight=by_class, sample_weight=share)
    assert_same_fit(model, fit(X, labels, sample_weight=product))
    assert_array_equal(share, ref.sample_weights(103))


@pytest.mark.parametrize("share", [None, ref.sample_weights(103)], ids=["unweighted", "weighted"])
def test_balanced_gives_every_class_the_same_total_weight(share):
    X, y = learnable()
    totals = np.bincount(y, share)
    balanced = (totals.mean() / totals)[y] * (1 if share is None else share)
    model = fit(X, y, class_weight="balanced", sample_weight=share)
    assert_same_fit(model, fit(X, y, sample_weight=balanced))


# History, validation and callbacks


def test_history_has_a_record_per_epoch():
    history = fit(*learnable(), epochs=4, C=inf).history
    assert [record.step for record in history] == [1, 2, 3, 4]
    for record in history:
        assert record.seconds >= 0
        assert record.objective == pytest.approx(record.loss)
        assert record.validation_loss is None
        assert record.validation_error is None


@main_matrices
def test_with_validation_both_sets_are_measured_after_each_epoch(matrix):
    X, y = learnable(150)
    names, store = np.array(["a", "b", "c"]), ref.MATRICES[matrix]
    model = fit(store(X[:100]), names[y[:100]], C=0.5, validation=(store(X[100:]), names[y[100:]]))
    assert len(model.history) == 3
    for record in model.history:
        expected = ref.descend(X[:100], y[:100], 0.1, batch_size=16, epochs=record.step, C=0.5)
        z = X @ expected.weights + expected.bias
        losses, wrong = ref.cross_entropy(z, y, reduction="none")[0], z.argmax(axis=1) != y
        assert_allclose([record.loss, record.validation_loss], [losses[:100].mean(), losses[100:].mean()])
        assert_allclose([record.error, record.validation_error], [wrong[:100].mean(), wrong[100:].mean()])
        assert_allclose(record.objective, record.loss + (expected.weights**2).sum() / 2 / (0.5 * 100))


def test_the_callback_gets_every_record():
    seen = []
    model = fit(*learnable(), callback=seen.append)
    assert len(seen) == 3
    assert seen == list(model.history)


def test_the_callback_stops_the_fit_by_returning_true():
    model = fit(*learnable(), epochs=10, callback=lambda record: record.step == 2)
    assert len(model.history) == 2
    assert_same_fit(model, fit(*learnable(), epochs=2))


def test_an_error_in_the_callback_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        fit(*learnable(), callback=lambda record: 1 / 0)


@pytest.mark.parametrize(("progress", "shown"), [(None, False), (False, False), (True, True)])
def test_off_a_terminal_progress_shows_only_on_request(capsys, progress, shown):
    fit(*learnable(), progress=progress)
    assert any(capsys.readouterr()) == shown


# Starts and global state


@pytest.mark.parametrize("dtype", ref.FLOATS)
def test_start_continues_a_fit_and_is_left_unchanged(dtype):
    X, y = learnable()
    start = fit(X.astype(dtype), y, epochs=2)
    assert_same_fit(fit(X, y, epochs=3, start=start), fit(X, y, epochs=5), dtype)
    assert_same_fit(start, fit(X, y, epochs=2), dtype)


def test_a_start_with_other_features_is_refused():
    start = fit(*learnable(103, 8, 3))
    with pytest.raises(ValueError, match="start"):
        fit(*learnable(), start=start)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_threads_changes_neither_the_bits_nor_numbas_setting(threads):
    X, y = learnable(6000, 200, 10, np.float32)
    solver, before = fs.SGD(batch_size=2500, epochs=2), numba.get_num_threads()
    model = fs.train(X, y, solver=solver, threads=threads)
    assert numba.get_num_threads() == before
    assert_array_equal(model.weights, fs.train(X, y, solver=solver).weights)


def test_shuffling_leaves_the_global_random_state_alone():
    before = np.random.get_state()  # noqa: NPY002
    fs.train(*learnable(), solver=fs.SGD(batch_size=16))
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


# Errors


@main_matrices
@pytest.mark.parametrize("dtype", ref.FLOATS)
@pytest.mark.parametrize("value", [nan, inf, -inf])
def test_a_non_finite_feature_is_reported_by_row_and_column(matrix, dtype, value):
    X, y = learnable(900, 19, dtype=dtype)
    X[871, 18] = value
    with pytest.raises(ValueError, match=r"row 871\b.*column 18\b"):
        fs.train(ref.MATRICES[matrix](X), y, solver=fs.SGD())


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("X", np.ones(4)),
        ("X", np.ones((4, 2, 1))),
        ("y", [0, 1, 0]),
        ("y", [0, 1, nan, 1]),
        ("y", np.full((4, 2), 0.3)),
        ("y", [[1.5, -0.5]] * 4),
        ("C", 0),
        ("C", -1.0),
        ("C", nan),
        ("label_smoothing", 1.5),
        ("sample_weight", [1, 1, 1]),
        ("sample_weight", [1, 1, 1, -1]),
        ("sample_weight", [1, 1, 1, inf]),
        ("sample_weight", [0, 0, 0, 0]),
        ("class_weight", "even"),
        ("class_weight", {0: -1.0}),
        ("class_weight", {7: 1.0}),
        ("classes", [0, 2]),
        ("classes", [0, 1, 1]),
        ("validation", (np.ones((2, 3)), [0, 1])),
        ("validation", (np.ones((2, 2)), [0, 7])),
        ("validation", (np.ones((2, 2)), [0])),
        ("threads", 0),
    ],
)
def test_a_bad_argument_is_refused_by_name(argument, value):
    with pytest.raises(ValueError, match=rf"\b{argument}\b"):
        fit(**{"X": np.ones((4, 2)), "y": [0, 1, 0, 1], argument: value})


@pytest.mark.parametrize("y", [[], [3, 3], [[1.0], [1.0]]], ids=str)
def test_fewer_than_two_classes_are_refused(y):
    with pytest.raises(ValueError, match=r"class|rows"):
        fit(np.ones((len(y), 2)), y)


@pytest.mark.parametrize("bad_type", [complex, str])
def test_features_must_be_real_numbers(bad_type):
    with pytest.raises((TypeError, ValueError), match=r"\bX\b"):
        fit(np.eye(2).astype(bad_type), [0, 1])


@pytest.mark.parametrize("damage", ref.CSR_DAMAGE, ids=str)
def test_broken_sparse_indices_are_refused(damage):
    X, y = learnable()
    with pytest.raises(ValueError, match=r"\bX\b"):
        fit(ref.broken_csr(X, *damage), y)


# Ctrl-C


@main_matrices
def test_no_kernel_is_needed_after_ctrl_c(monkeypatch, matrix):
    X, y = ref.MATRICES[matrix](np.random.default_rng(0).standard_normal((80, 300))), np.arange(80) % 40
    expected = fit(X, y, epochs=1)

    def interrupt(record):
        monkeypatch.setattr(Entry, "__getitem__", lambda *_: pytest.fail("A compile could delay Ctrl-C."))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        fit(X, y, callback=interrupt)
    assert_same_fit(caught.value._model_so_far, expected)
