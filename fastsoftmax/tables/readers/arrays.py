"""Read NumPy's .npy and .npz, SciPy's sparse .npz, and .safetensors."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from fastsoftmax.data.safetensors import TensorFile
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.storage import check_claims
from fastsoftmax.tables.readers.faults import decoding, listing
from fastsoftmax.tables.readers.limits import MAX_GZIP_RATIO, check_fits_in_memory, check_sparse_extent
from fastsoftmax.tables.readers.records import Data


def map_npy(path: Path) -> Array:
    """Map the file's array. A claim that is larger than the file fails, with nothing allocated."""
    with decoding(path, "a .npy file of numbers or text"), np.errstate(over="raise"):
        return npy.open_memmap(path, mode="r")  # type: ignore[no-untyped-call, unused-ignore]


def read_npz(path: Path, labelled: bool) -> Data:
    keys = _check_archive(path)
    if {"format", "shape", "data"} <= set(keys):
        return Data(_read_sparse(path))
    for X, y in (("X", "y"), ("X_train", "y_train"), ("x_train", "y_train"), ("x", "y")):
        if X in keys:
            return _read_pair(path, X, y if labelled and y in keys else None)
    if len(keys) == 1:
        return _read_pair(path, keys[0], None)
    raise ValueError(f"{path} has no array named X, only {listing(keys)}. Use numpy.savez(path, X=X, y=y).")


def read_safetensors(path: Path, labelled: bool) -> Data:
    file = TensorFile(path)
    return as_rows(
        path, file.features(), as_labels(path, file.labels()) if labelled and file.has_labels() else None
    )


def test_key(path: Path) -> str | None:
    """The name of the test rows in an .npz, if it has them and their labels."""
    keys = _check_archive(path)
    return next((X for X in ("X_test", "x_test") if X in keys and "y_test" in keys), None)


def read_npz_test_split(path: Path) -> Data | None:
    return None if (X := test_key(path)) is None else _read_pair(path, X, "y_test")


def as_rows(path: Path, X: Array, y: Array | None = None) -> Data:
    """Return an array of samples with each one flattened."""
    if not checks.is_real(X.dtype):
        raise ValueError(f"{path} holds {X.dtype}, but features must be real numbers.")
    if X.ndim < 2 or X.size == 0:
        raise ValueError(f"{path} has shape {X.shape}, but features need the shape (rows, features).")
    if y is not None and len(y) != len(X):
        raise ValueError(f"{path} has {len(X):,} rows, but {len(y):,} labels.")
    sides = [side for side in X.shape[1:] if side > 1]
    return Data(X.reshape(len(X), -1), y, image_shape=(sides[0], sides[1]) if len(sides) == 2 else None)


def as_labels(path: Path, y: Array) -> Array:
    y = computable(y[:, 0] if y.shape[1:] == (1,) else y)
    if y.ndim != 1 or y.nbytes == 0 or y.dtype.kind not in "biufSU":
        raise ValueError(f"{path} has labels of shape {y.shape} and type {y.dtype}. Give one for each row.")
    with decoding(path, "UTF-8"):
        return np.strings.decode(y, "utf-8") if y.dtype.kind == "S" else np.array(y)


def _check_archive(path: Path) -> list[str]:
    """Return the arrays' names, once it is clear that the file can hold what their headers claim."""
    with decoding(path, "a .npz file"), zipfile.ZipFile(path) as archive:
        claimed = check_claims(archive, path.stat().st_size * MAX_GZIP_RATIO)
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not names:
        raise ValueError(f"{path} is a zip file with no arrays. Unpack it.")
    check_fits_in_memory(path, claimed)
    return names


def _read_pair(path: Path, X_key: str, y_key: str | None) -> Data:
    with decoding(path, "a .npz file of numbers or text"), np.load(path) as archive:
        X, y = archive[X_key], None if y_key is None else archive[y_key]
    data = as_rows(path, X, None if y is None else as_labels(path, y))
    return data if data.y is None else data._replace(class_names=_class_names(path, data.y))


def _class_names(path: Path, y: Array) -> list[str] | None:
    """The array `classes`, if it is text with an entry for each label."""
    # One of Python objects cannot be loaded, and the labels do without it.
    with np.load(path) as archive, suppress(ValueError):
        names = archive.get("classes", np.empty(0))
        if (
            names.ndim == 1
            and names.dtype.kind in "SU"
            and y.dtype.kind in "iu"
            and 0 <= y.min() <= y.max() < len(names)
        ):
            return as_labels(path, names).tolist()
    return None


def _read_sparse(path: Path) -> Any:
    from scipy import sparse

    with decoding(path, "a sparse .npz file"):
        matrix = sparse.load_npz(path)
        # Neither SciPy's conversions nor the kernels check indices.
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"{path} has shape {matrix.shape} and type {matrix.dtype}, not rows of real numbers."
        )
    for extent, unit in zip(matrix.shape, ("rows", "features"), strict=True):
        check_sparse_extent(path, extent, unit, matrix.data.size)
    return sparse.csr_array(matrix)
