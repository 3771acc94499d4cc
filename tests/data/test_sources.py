"""Training and prediction on data that is read a block at a time, against the same data in memory."""

import dask.array as da
import newton
import numpy as np
import problems
import pytest
import reference as ref
import stores
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from stores import CLASSES, FEATURES, ROWS, STORES, assert_as_good, assert_optimal, assert_same_bits

import fastsoftmax as fs
from fastsoftmax.data import sources

X, y = stores.problem()
ROW_BYTES = X[0].nbytes
METHODS = ["decision_function", "predict_proba", "predict_log_proba"]

every_store = pytest.mark.parametrize("kind", STORES)
main_stores = pytest.mark.parametrize("kind", ["memmap", "npz shards", "dask"])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 150 * ROW_BYTES)
    monkeypatch.setattr(sources, "BUFFER_BYTES", 400 * ROW_BYTES)


@pytest.fixture
def store(kind, tmp_path):
    return lambda values: STORES[kind](values, tmp_path)


@pytest.fixture(scope="module")
def fitted():
    return fs.train(X, y)


def assert_close_fit(model, expected):
    assert model.weights.dtype == expected.weights.dtype
    assert_allclose(model.weights, expected.weights, atol=2e-5)
    assert_allclose(model.bias, expected.bias, atol=2e-5)
    assert_allclose([r.loss for r in model.history], [r.loss for r in expected.history], rtol=1e-5)


# Exact


@every_store
def test_exact_reaches_the_optimum(store):
    model = fs.train(store(X), y)
    assert model.weights.dtype == np.float32
    assert_optimal(model, X, y)


@main_stores
@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
def test_l1_reaches_the_optimum_with_exact_zeros(store, l1_ratio):
    options = {"C": 0.02, "l1_ratio": l1_ratio}
    model = fs.train(store(X), y, **options)
    assert_as_good(model, fs.train(X, y, **options), X, y, **options)
    assert 0 < np.count_nonzero(model.weights) < model.weights.size


@main_stores
def test_rows_of_weight_zero_are_as_good_as_deleted_even_in_whole_blocks(store):
    weights, spoiled = ref.sample_weights(ROWS), X.copy()
    weights[250:710] = 0
    spoiled[3, 0] = spoiled[600, 1] = np.nan
    assert_optimal(fs.train(store(spoiled), y, sample_weight=weights), X, y, sample_weight=weights)


@main_stores
def test_soft_targets_are_smoothed_and_fitted(store):
    targets = (np.eye(CLASSES)[y] + ref.targets("soft", ROWS, CLASSES)) / 2
    assert_optimal(fs.train(store(X), targets, label_smoothing=0.1), X, 0.9 * targets + 0.1 / CLASSES)


@main_stores
def test_classes_are_balanced_over_all_blocks_of_a_sorted_file(store):
    labels = np.minimum(y, 2)
    order = np.argsort(labels, kind="stable")
    model = fs.train(store(X[order]), np.array(["a", "b", "c"])[labels[order]], class_weight="balanced")
    assert model.classes.tolist() == ["a", "b", "c"]
    assert_optimal(model, X, labels, sample_weight=(ROWS / 3 / np.bincount(labels))[labels])


@main_stores
def test_unscaled_features_need_no_preparation(store):
    unscaled = (X + np.float32(5)) * np.logspace(-2, 3, FEATURES, dtype=np.float32)
    assert_optimal(fs.train(store(unscaled), y), unscaled, y)


@main_stores
def test_each_model_of_a_path_is_optimal(store):
    Cs = [1.0, 0.01]
    for C, model in zip(Cs, fs.train_path(store(X), y, Cs), strict=True):
        assert_optimal(model, X, y, C=C)


@pytest.mark.parametrize("kind", ["memmap", "dask"])
def test_labels_and_weights_may_be_dask_arrays_with_chunks_of_their_own(store):
    weights = ref.sample_weights(ROWS)
    model = fs.train(store(X), da.from_array(y, chunks=400), sample_weight=da.from_array(weights, chunks=90))
    assert_optimal(model, X, y, sample_weight=weights)


# SGD and Adam


@every_store
def test_unshuffled_sgd_takes_the_same_batches_as_in_memory(store):
    solver = fs.SGD(batch_size=64, epochs=2, momentum=0.5, schedule="cosine", shuffle=False)
    assert_close_fit(fs.train(store(X), y, solver=solver), fs.train(X, y, solver=solver))


@main_stores
@pytest.mark.parametrize(
    "solver",
    [
        fs.SGD(0.01, batch_size=1, epochs=1, shuffle=False),
        fs.SGD(batch_size=600, epochs=2, shuffle=False),
        fs.SGD(batch_size=None, epochs=3, momentum=0.5),
        fs.Adam(0.01, batch_size=64, epochs=2, shuffle=False),
    ],
    ids=["one row", "more than the buffer", "full batch", "Adam"],
)
def test_weighted_batches_of_any_size_match_those_in_memory(store, solver):
    options = {"solver": solver, "sample_weight": ref.sample_weights(ROWS)}
    assert_close_fit(fs.train(store(X), y, **options), fs.train(X, y, **options))


@main_stores
def test_a_shuffled_epoch_meets_every_row_once_with_its_own_label(store, fitted):
    # Steps this small leave the model as it is, so the running figures are those of the whole data.
    record = fs.train(store(X), y, solver=fs.SGD(1e-12, batch_size=64, epochs=1), start=fitted).history[0]
    assert (record.loss, record.error) == pytest.approx(fitted.evaluate(X, y), rel=1e-5)


@main_stores
def test_the_seed_fixes_the_shuffle(store):
    stored = store(X)
    first, again, other = (fs.train(stored, y, solver=fs.SGD(epochs=2, seed=seed)) for seed in (1, 1, 2))
    assert_same_bits(again, first)
    assert not np.array_equal(other.weights, first.weights)


@main_stores
def test_sgd_learns_from_a_file_sorted_by_class(store):
    order, least = np.argsort(y, kind="stable"), newton.solve(X, y).objective
    stored = store(X[order])

    def gap(shuffle):
        solver = fs.SGD(0.3, batch_size=16, epochs=10, schedule="cosine", shuffle=shuffle)
        model = fs.train(stored, y[order], solver=solver)
        return problems.objective(X, y, model.weights, model.bias) / least - 1

    assert gap(shuffle=True) < min(0.02, gap(shuffle=False))


# Narrow types and threads


@pytest.mark.parametrize("kind", ["memmap", "npy shards", "dask"])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float16, 0), (np.uint8, 128), (np.int8, 0)])
def test_narrow_types_are_computed_in_float32(store, dtype, offset):
    narrow = (np.clip(25 * X, -127, 127) + offset).astype(dtype)
    stored = store(narrow)
    model = fs.train(stored, y)
    assert model.weights.dtype == np.float32
    assert_optimal(model, narrow, y)
    assert_allclose(model.predict_proba(stored), model.predict_proba(narrow.astype(np.float32)), atol=1e-5)


@pytest.mark.parametrize("kind", ["memmap", "dask"])
@pytest.mark.parametrize("solver", [fs.Exact(), fs.SGD(batch_size=2048, epochs=2, momentum=0.5)], ids=repr)
def test_fits_have_the_same_bits_on_one_thread_and_two(store, solver, monkeypatch):
    # Blocks must be large enough to be shared between threads.
    values, labels, *_ = problems.generate(30_000, FEATURES, CLASSES)
    monkeypatch.setattr(sources, "BLOCK_BYTES", 12_000 * ROW_BYTES)
    monkeypatch.setattr(sources, "BUFFER_BYTES", 24_000 * ROW_BYTES)
    stored = store(values)
    assert_same_bits(*(fs.train(stored, labels, solver=solver, threads=threads) for threads in (1, 2)))


# Prediction


@every_store
def test_predictions_match_those_in_memory(store, kind, fitted):
    stored = store(X)
    model = fs.Model(fitted.weights, fitted.bias, np.array(["ant", "bee", "cicada", "dragonfly"]))
    for method in [*METHODS, "predict"]:
        result, expected = getattr(model, method)(stored), getattr(model, method)(X)
        assert isinstance(result, da.Array if kind.startswith("dask") else np.ndarray)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        if method == "predict":
            assert_array_equal(np.asarray(result), expected)
        else:
            assert_allclose(np.asarray(result), expected, atol=1e-5)


@every_store
def test_evaluation_matches_that_in_memory(store, fitted):
    weights = ref.sample_weights(ROWS)
    expected = fitted.evaluate(X, y, sample_weight=weights)
    assert fitted.evaluate(store(X), y, sample_weight=weights) == pytest.approx(expected, rel=1e-5)


@main_stores
def test_validation_data_may_be_streamed(store):
    model = fs.train(X[:500], y[:500], solver=fs.SGD(epochs=2), validation=(store(X), y))
    last = model.history[-1]
    assert (last.validation_loss, last.validation_error) == pytest.approx(model.evaluate(X, y), rel=1e-5)


def test_a_dask_prediction_reads_only_the_chunks_that_are_asked_for(fitted):
    read = []

    def watch(chunk):
        read.append(len(chunk))
        return chunk

    lazy = fitted.predict_proba(stores.dask_dense(X).map_blocks(watch, meta=X[:0]))
    assert read == []
    assert_allclose(lazy[:10].compute(), fitted.predict_proba(X[:10]), atol=1e-6)
    assert read == [stores.CUTS[0]]


def test_a_shard_without_rows_is_passed_over():
    assert_optimal(fs.train([X[:0], X[:500], X[:0], X[500:]], y), X, y)


def test_a_list_of_rows_is_still_one_matrix(fitted):
    assert_array_equal(fitted.predict(list(X[:5])), fitted.predict(X[:5]))


# Errors


@main_stores
@pytest.mark.parametrize("work", ["Exact", "SGD", "predict", "evaluate"])
def test_a_nan_is_reported_by_its_row_in_the_whole_data(store, work, fitted):
    spoiled = X.copy()
    spoiled[871, 9] = np.nan
    stored = store(spoiled)
    run = {
        "Exact": lambda: fs.train(stored, y),
        "SGD": lambda: fs.train(stored, y, solver=fs.SGD()),
        "predict": lambda: np.asarray(fitted.predict(stored)),
        "evaluate": lambda: fitted.evaluate(stored, y),
    }[work]
    with pytest.raises(ValueError, match=r"row 871\b.*column 9\b"):
        run()


@main_stores
def test_shapes_that_do_not_match_are_refused(store, fitted):
    stored = store(X[:, :-1])
    with pytest.raises(ValueError, match=r"\by\b"):
        fs.train(stored, y[:-1])
    with pytest.raises(ValueError, match=f"{FEATURES - 1} features"):
        fitted.predict(stored)


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-200]),
    "text": lambda path: path.write_text("1,2,3\n"),
}


@pytest.mark.parametrize("kind", ["npy shards", "npz shards"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unreadable_shard_is_named(store, damage, tmp_path):
    shards = store(X)
    DAMAGE[damage](next(tmp_path.glob("part-2.*")))
    with pytest.raises((ValueError, OSError), match=r"part-2\.np"):
        fs.train(shards, y)


@pytest.mark.parametrize(
    "change",
    [lambda a: a[:, 1:], lambda a: a[:, 0], lambda a: a.astype(str), lambda a: a.astype(object)],
    ids=["narrower", "one axis", "strings", "pickled"],
)
def test_a_shard_that_holds_something_else_is_named(change, tmp_path):
    shards = stores.npy_shards(X, tmp_path)
    np.save(shards[2], change(stores.pieces(X)[2]))
    with pytest.raises(ValueError, match=r"part-2\.npy"):
        fs.train(shards, y)


def test_a_sparse_shard_of_another_width_is_named(tmp_path):
    shards = stores.npz_shards(X, tmp_path)
    sparse.save_npz(shards[2], sparse.csr_array(stores.pieces(X)[2][:, 1:]))
    with pytest.raises(ValueError, match=r"part-2\.npz"):
        fs.train(shards, y)
