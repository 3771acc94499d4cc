"""Tell a file's format from its content, and hand it to that format's reader."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsoftmax.data.safetensors import TensorFile, is_safetensors
from fastsoftmax.files import arrays, delimited, idx, libsvm, parquet
from fastsoftmax.files.columns import NoSuchColumnError, check_feature_count
from fastsoftmax.files.records import Data, Request, split
from fastsoftmax.files.shards import files_of, find_shards, is_glob
from fastsoftmax.files.text import first_bytes, is_gzipped

MAGIC = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"PAR1\x15": "Parquet", b"\0\0": "IDX"}
# These decode rows as they go. The other formats are mapped, or loaded whole.
ROW_READERS = {"CSV": delimited, "Parquet": parquet, "LIBSVM": libsvm}


def read_data(
    path: str | PathLike[str],
    *,
    label: str | None = None,
    labelled: bool = True,
    drop: Sequence[str] = (),
    weight: str | None = None,
    features: Sequence[str] | int | None = None,
    decimal: str | None = None,
) -> Data:
    """Read a file of samples, or an IDX folder's training pair. Bad input raises ValueError.

    `label`, `drop` and `weight` give a table's columns by name or by number from 1. The label is by
    default the last column left; with `labelled=False` none is taken. `y` is None for a format that
    has no labels. `features` is what a model expects: names, which select and order a table's columns,
    or a count. `decimal` is "." or ",", for a text table that leaves it in doubt.

    For a folder or a glob of shards, X is the list of their paths, which are not opened.
    """
    path, request = Path(path), Request(label, labelled, drop, weight, features, decimal)
    kind = _format(path, request)
    if kind == "shards":
        return Data(find_shards(path))
    return ROW_READERS[kind].read(path, request) if kind in ROW_READERS else _read_array(path, kind, request)


def stream_data(path: str | PathLike[str], **options: Any) -> Iterator[Data]:
    """As `read_data`, but yield the rows in blocks. Only .npz and IDX files are loaded whole."""
    path, request = Path(path), Request(**options)
    kind = _format(path, request)
    if kind in ROW_READERS:
        return ROW_READERS[kind].stream(path, request)
    if kind == "shards":
        return (block for shard in find_shards(path) or () for block in split(_read_shard(shard, request)))
    return split(_read_array(path, kind, request))


def read_labels(path: str | PathLike[str]) -> NDArray[Any]:
    """Read a file of labels: .npy, .safetensors, IDX, or one column of text or Parquet.

    The files of a folder or a glob are joined in natural order.
    """
    parts = {file: _read_label_file(file) for file in files_of(Path(path))}
    if not parts:
        raise ValueError(f"{path} has no files of labels.")
    by_kind = {labels.dtype.kind == "U": file for file, labels in parts.items()}
    if len(by_kind) > 1:
        raise ValueError(
            f"{by_kind[True]} has labels as text, but {by_kind[False]} has numbers. Use one kind."
        )
    return np.concatenate(list(parts.values()))


def read_test_split(path: str | PathLike[str]) -> Data | None:
    """Return the test samples that come with the data: an IDX folder's t10k pair, or X_test and y_test."""
    path = Path(path)
    kind = _format(path)
    if kind == "folder":
        return idx.read_split(path, "test")
    return arrays.read_npz_test_split(path) if kind == "npz" else None


def _format(path: Path, request: Request | None = None) -> str:
    """Return the format's name, once it is clear that it takes the request's options."""
    if path.is_dir() or is_glob(path):
        kind = "shards" if find_shards(path) else "folder"
    elif not path.is_file():
        fault = "is a pipe or a device. Save it to a file first" if path.exists() else "does not exist"
        raise ValueError(f"{path} {fault}.")
    else:
        start = first_bytes(path, 9)
        binary = next((kind for magic, kind in MAGIC.items() if start.startswith(magic)), None)
        binary = "safetensors" if is_safetensors(start) and binary in (None, "IDX") else binary
        if binary not in (None, "IDX") and is_gzipped(path):
            raise ValueError(f"{path} is a gzipped {binary} file. Unpack it first.")
        kind = binary or ("LIBSVM" if libsvm.is_libsvm(path) else "CSV")
    if request is not None:
        if request.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal is {request.decimal!r}, but must be '.' or ','.")
        names_columns = request.drop or request.weight or (request.label and request.labelled)
        if names_columns and kind not in ("CSV", "Parquet"):
            raise NoSuchColumnError(
                f"{path} is not a table, so --label, --drop and --weight do not apply to it."
            )
    return kind


def _read_label_file(path: Path) -> NDArray[Any]:
    kind = _format(path)
    if kind in ("npy", "IDX"):
        return arrays.as_labels(path, arrays.map_npy(path) if kind == "npy" else idx.read_idx(path))
    if kind == "safetensors":
        return arrays.as_labels(path, TensorFile(path).labels())
    if kind in ("CSV", "Parquet"):
        return ROW_READERS[kind].read_labels(path)
    raise ValueError(
        f"{path} is not a file of labels. Give .npy, .safetensors, IDX, or one column of text or Parquet."
    )


def _read_shard(path: Path, request: Request) -> Data:
    kind = _format(path)
    if kind not in ("npy", "npz", "safetensors"):
        raise ValueError(f"{path} is damaged, or not a {path.suffix} file. Save it again.")
    data = _read_array(path, kind, request)
    if kind == "npz" and isinstance(data.X, np.ndarray):
        raise ValueError(f"{path} is dense, but an .npz shard must be sparse. Save it as .npy.")
    return data


def _read_array(path: Path, kind: str, request: Request) -> Data:
    if kind == "npy":
        data = arrays.as_rows(path, arrays.map_npy(path))
    elif kind == "npz":
        data = arrays.read_npz(path, request.labelled)
    elif kind == "safetensors":
        data = arrays.read_safetensors(path, request.labelled)
    elif kind == "IDX":
        data = idx.read_images(path)
    else:
        training = idx.read_split(path, "train")
        assert training is not None
        data = training if request.labelled else training._replace(y=None)
    check_feature_count(path, data.X.shape[1], request)
    return data
