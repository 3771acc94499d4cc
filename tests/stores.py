"""One matrix kept in each of the places that training reads from, and the problem that it holds."""

import dask.array as da
import h5py
import newton
import numpy as np
import problems
import zarr
from scipy import sparse

import fastsoftmax as fs

ROWS, FEATURES, CLASSES = 1003, 12, 4
# Uneven, with a piece of one row, so that no block or batch lines up with a piece.
CUTS = (257, 258, 700)


def problem():
    """Return float32 X, a third of it zeros, and labels of overlapping classes."""
    X, y, *_ = problems.generate(ROWS, FEATURES, CLASSES, separation=1.5)
    X[abs(X) < 0.43] = 0
    return X, y


def pieces(X):
    return np.split(X, CUTS)


def memmap(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def hdf5(X, folder):
    with h5py.File(folder / "X.h5", "w") as file:
        file.create_dataset("X", data=X, chunks=(50, X.shape[1]))
    # The file closes when its last data set is dropped.
    return h5py.File(folder / "X.h5")["X"]


def zarr_array(X, folder):
    zarr.create_array(folder / "X.zarr", shape=X.shape, dtype=X.dtype, chunks=(300, X.shape[1]))[:] = X
    return zarr.open_array(folder / "X.zarr", mode="r")


def npy_shards(X, folder):
    paths = [folder / f"part-{place}.npy" for place in range(len(CUTS) + 1)]
    for path, piece in zip(paths, pieces(X), strict=True):
        np.save(path, piece)
    return paths


def npz_shards(X, folder):
    paths = [str(folder / f"part-{place}.npz") for place in range(len(CUTS) + 1)]
    for path, piece in zip(paths, pieces(X), strict=True):
        sparse.save_npz(path, sparse.csr_array(piece))
    return paths


def dask_dense(X, folder=None):
    return da.from_array(X, chunks=(tuple(map(len, pieces(X))), X.shape[1]))


def dask_sparse(X, folder=None):
    return dask_dense(X).map_blocks(sparse.csr_matrix, meta=sparse.csr_matrix((0, 0), dtype=X.dtype))


STORES = {
    "memmap": memmap,
    "column-major memmap": lambda X, folder: memmap(np.asfortranarray(X), folder),
    "h5py": hdf5,
    "zarr": zarr_array,
    "npy shards": npy_shards,
    "npz shards": npz_shards,
    "array shards": lambda X, folder: pieces(X),
    "csr shards": lambda X, folder: [sparse.csr_array(piece) for piece in pieces(X)],
    "dask": dask_dense,
    "dask split by columns": lambda X, folder: da.from_array(X, chunks=(400, 5)),
    "dask sparse": dask_sparse,
}


def assert_optimal(model, X, y, **options):
    """Hold the model to the promise of `converged`: within ten times the default tolerance."""
    reached = problems.objective(X, y, model.weights, model.bias, **options)
    assert model.converged
    assert reached <= newton.solve(X, y, **options).objective * (1 + 10 * fs.Exact().tol)


def assert_as_good(model, expected, X, y, **options):
    """Compare two fits, where Newton's method is no reference."""
    reached, least = (problems.objective(X, y, m.weights, m.bias, **options) for m in (model, expected))
    assert model.converged
    assert reached <= least * (1 + 10 * fs.Exact().tol)


def assert_same_bits(model, expected):
    np.testing.assert_array_equal(model.weights, expected.weights)
    np.testing.assert_array_equal(model.bias, expected.bias)
