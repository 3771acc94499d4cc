"""Dask arrays on a real cluster of worker processes, on the loopback address."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import problems
import pytest
import reference as ref
import stores
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose
from stores import CLASSES, FEATURES, ROWS, assert_as_good, assert_optimal, assert_same_bits

import fastsoftmax as fs

X, y = stores.problem()

each_form = pytest.mark.parametrize("form", [stores.dask_dense, stores.dask_sparse])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # Even without a dashboard the scheduler serves HTTP, by default on a fixed port.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("workers")),
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def on_disk(values, folder, chunks=6):
    """Return an array whose chunks any worker can load, and load again when they are lost."""
    parts = []
    for place, piece in enumerate(np.array_split(values, chunks)):
        np.save(path := folder / f"{place}.npy", piece)
        parts.append(da.from_delayed(dask.delayed(np.load)(path), piece.shape, piece.dtype))
    return da.concatenate(parts)


@each_form
def test_exact_reaches_the_optimum(client, form):
    weights = ref.sample_weights(ROWS)
    model = fs.train(form(X), da.from_array(y, chunks=400), sample_weight=da.from_array(weights, chunks=300))
    assert_optimal(model, X, y, sample_weight=weights)


@each_form
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
def test_weighted_rows_reach_the_optimum_under_any_penalty(client, form, l1_ratio):
    options = {"C": 0.1, "l1_ratio": l1_ratio, "sample_weight": ref.sample_weights(ROWS)}
    assert_as_good(fs.train(form(X), y, **options), fs.train(X, y, **options), X, y, **options)


def test_an_l1_path_reaches_each_optimum(client):
    Cs = [0.02, 0.05]
    for C, model in zip(Cs, fs.train_path(stores.dask_dense(X), y, Cs, l1_ratio=1.0), strict=True):
        assert_as_good(model, fs.train(X, y, C=C, l1_ratio=1.0), X, y, C=C, l1_ratio=1.0)
        assert not model.weights.all()


def test_the_order_in_which_workers_finish_changes_no_bit(client):
    chunked = da.from_array(X, chunks=(100, FEATURES))
    assert_same_bits(fs.train(chunked, y), fs.train(chunked, y))


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_without_a_client_the_local_scheduler_serves(scheduler, tmp_path):
    with dask.config.set(scheduler=scheduler):
        assert_optimal(fs.train(on_disk(X, tmp_path), y), X, y)


def test_sgd_streams_the_chunks(client):
    solver = fs.SGD(batch_size=64, epochs=2, shuffle=False)
    model, expected = (fs.train(each, y, solver=solver) for each in (stores.dask_dense(X), X))
    assert_allclose(model.weights, expected.weights, atol=2e-5)


@each_form
def test_prediction_is_a_dask_array_with_the_chunks_of_its_input(client, form):
    model, chunked = fs.train(X, y), form(X)
    lazy = model.predict_proba(chunked)
    assert lazy.chunks == (chunked.chunks[0], (CLASSES,))
    assert_allclose(lazy.compute(), model.predict_proba(X), atol=1e-5)
    assert model.evaluate(chunked, y) == pytest.approx(model.evaluate(X, y), rel=1e-5)


def test_a_nan_on_a_worker_is_reported_by_its_row_in_the_whole_data(client):
    spoiled = X.copy()
    spoiled[871, 9] = np.nan
    with pytest.raises(ValueError, match=r"row 871\b.*column 9\b"):
        fs.train(stores.dask_dense(spoiled), y)


def test_a_typical_iteration_moves_far_less_than_a_chunk(client, tmp_path):
    values, labels, *_ = problems.generate(120_000, FEATURES, CLASSES)
    chunked, totals = on_disk(values, tmp_path).persist(), []
    wait(chunked)

    def count(record):
        totals.append(sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values()))

    assert fs.train(chunked, labels, callback=count).converged
    # The median leaves out the few iterations that fetch a sample of rows for curvature.
    assert 0 < np.median(np.diff(totals)) < values.nbytes / chunked.npartitions / 20


def test_a_fit_outlives_a_killed_worker(client, tmp_path):
    chunked = on_disk(X, tmp_path).persist()
    wait(chunked)
    holdings = client.has_what()
    victim = max(holdings, key=lambda address: len(holdings[address]))
    process = client.run(os.getpid)[victim]

    def kill(record):
        if record.step == 2:
            os.kill(process, signal.SIGKILL)

    model = fs.train(chunked, y, callback=kill)
    assert len(model.history) > 2
    assert victim not in client.nthreads()
    assert_optimal(model, X, y)


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize("repeats", [(2, 1), (1, 2)])
def test_a_chunk_of_another_shape_than_declared_is_refused(request, on_cluster, repeats):
    if on_cluster:
        request.getfixturevalue("client")
    rows = da.from_array(X, chunks=(ROWS // 2, -1)).map_blocks(np.tile, repeats, dtype=X.dtype)
    model = fs.train(X, y)
    with pytest.raises(ValueError, match="the Dask array declares"):
        fs.train(rows, y)
    with pytest.raises(ValueError, match="the Dask array declares"):
        model.evaluate(rows, y)
    with pytest.raises(ValueError, match="the Dask array declares"):
        model.predict(rows).compute()


def reshuffled(array):
    return array.map_blocks(
        lambda rows: rows[np.random.default_rng().permutation(rows.shape[0])], meta=array._meta
    )


@each_form
@pytest.mark.parametrize("on_cluster", [False, True])
def test_chunks_that_come_back_in_another_order_are_refused(request, form, on_cluster):
    if on_cluster:
        request.getfixturevalue("client")
    rows, model = reshuffled(form(X)), fs.train(X, y)
    for call in (fs.train, model.evaluate, lambda *data: fs.train(*data, solver=fs.SGD())):
        with pytest.raises(ValueError, match=r"X comes back different.*persist"):
            call(rows, y)


def test_a_shuffled_table_is_refused_until_it_is_persisted_whole():
    whole = reshuffled(da.from_array(np.column_stack([X, y]), chunks=(400, -1)))
    with pytest.raises(ValueError, match=r"y comes back different.*persist"):
        fs.train(whole[:, :-1].persist(), whole[:, -1])
    whole = whole.persist()
    assert_optimal(fs.train(whole[:, :-1], whole[:, -1]), X, y)


@pytest.mark.parametrize(
    "reorder", [lambda frame: frame.drop_duplicates(), lambda frame: frame.sort_values("y")]
)
def test_a_reordered_frame_is_refused_until_it_is_persisted_on_the_workers(client, reorder):
    table = pd.DataFrame(X).add_prefix("x")
    frame = reorder(dd.from_pandas(table.assign(y=y), npartitions=4))
    with pytest.raises(ValueError, match=r"X comes from a lazy Dask frame.*persist"):
        fs.train(frame[list(table)].to_dask_array(), frame["y"])
    frame = frame.persist()
    assert_optimal(fs.train(frame[list(table)].to_dask_array(), frame["y"]), X, y)


def test_reordered_rows_are_refused_though_most_of_their_columns_are_zero():
    wide = np.zeros((len(y), 2000), np.float32)
    wide[np.arange(len(y)), 1 + np.arange(len(y)) % 30] = 1
    with pytest.raises(ValueError, match="X comes back different"):
        fs.train(reshuffled(da.from_array(wide, chunks=(400, -1))), y)
