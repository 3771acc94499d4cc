"""Two worker processes of one thread each, against one process of two threads."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import fastsoftmax as fs

from . import data
from .rows import ratio_row, scaled, shape

ROWS, FEATURES, CLASSES = 360_000, 1024, 100
WORKERS = 2
CHUNKS = 8
WARM_UP_STRIDE = 16


def _timed_fit(X: Any, y: np.ndarray) -> tuple[float, fs.Model]:
    # A short fit on every chunk loads the kernels in every process.
    few = X[::WARM_UP_STRIDE], y[::WARM_UP_STRIDE]
    fs.train(few[0].copy(), few[1], threads=WORKERS, progress=False, callback=lambda record: record.step > 9)
    start = time.perf_counter()
    model = fs.train(X, y, threads=WORKERS, progress=False)
    return time.perf_counter() - start, model


def _load(path: Path) -> da.Array:
    header = np.load(path, mmap_mode="r")
    return da.from_delayed(dask.delayed(np.load)(path), header.shape, header.dtype)


def workers(scale: float, folder: Path) -> Iterator[list[str]]:
    """Time the default fit, with the data already in the memory of whoever computes."""
    X, y = data.in_memory(scaled(ROWS, scale), FEATURES, CLASSES, np.float32)
    baseline, local = _timed_fit(X, y)
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # Even without a dashboard the scheduler serves HTTP, by default on a fixed port.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=str(folder),
    )
    with cluster, Client(cluster):
        chunked = da.concatenate([_load(path) for path in data.write_shards(X, folder, CHUNKS)]).persist()
        wait(chunked)
        seconds, remote = _timed_fit(chunked, y)
    gap = abs(remote.history[-1].objective / local.history[-1].objective - 1)
    if not (local.converged and remote.converged and gap <= 10 * fs.Exact().tol):
        raise RuntimeError("The two fits did not reach one optimum, so their times cannot be compared.")
    work = (
        f"fit, {WORKERS} workers × 1 thread ({len(remote.history)} iterations) "
        f"over {WORKERS} threads ({len(local.history)})"
    )
    yield ratio_row(work, shape(*X.shape, CLASSES), seconds, baseline)
