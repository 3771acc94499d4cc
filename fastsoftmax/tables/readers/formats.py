"""Tell a file's format from its content, and hand it to that format's reader."""

import re
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fastsoftmax.data.safetensors import TensorFile, is_safetensors
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.spelling import spelled
from fastsoftmax.tables.readers import arff, arrays, delimited, foreign, idx, libsvm, typed, workbook
from fastsoftmax.tables.readers.columns import NoSuchColumnError, check_feature_count
from fastsoftmax.tables.readers.records import Data, Labels, Request, split
from fastsoftmax.tables.readers.shards import files_of, find_parts, find_shards, is_glob, root_of
from fastsoftmax.tables.readers.tables import PartedTable, TablePart
from fastsoftmax.tables.readers.text import check_expansion, first_bytes, is_gzipped, read_lines

MAGIC = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"PAR1\x15": "Parquet", b"\0\0": "IDX"}
TABLES: dict[str, Callable[[Path, Request], TablePart]] = {
    "CSV": delimited.TextTable,
    "Parquet": typed.ParquetTable,
    "JSON lines": typed.JsonTable,
    "a workbook": workbook.open_sheet,
    "ARFF": arff.ArffTable,
}


def read_data(path: str | PathLike[str], **options: Any) -> Data:
    """Read a file of samples, or an IDX folder's training pair. Bad input raises ValueError.

    The options are those of `Request`. `y` is None for a format that has no labels. For a folder or a glob
    of shards, X is the list of their paths, which are not opened.
    """
    path, request = Path(path), Request(**options)
    kind = _checked_format(path, request)
    if kind in TABLES:
        return _table(path, kind, request).read()
    if kind == "shards":
        return Data(find_shards(path))
    return libsvm.read(path, request) if kind == "LIBSVM" else _read_array(path, kind, request)


def stream_data(path: str | PathLike[str], **options: Any) -> Iterator[Data]:
    """As `read_data`, but yield the rows in blocks. Only .npz, IDX, JSON and .xlsx are loaded whole."""
    path, request = Path(path), Request(**options)
    kind = _checked_format(path, request)
    if kind in TABLES:
        return _table(path, kind, request).stream()
    if kind == "shards":
        return (block for shard in find_shards(path) or () for block in split(_read_shard(shard, request)))
    return libsvm.stream(path, request) if kind == "LIBSVM" else split(_read_array(path, kind, request))


def read_labels(path: str | PathLike[str], encoding: str | None = None) -> Labels:
    """Read a file of labels: .npy, .safetensors, IDX, or one column of text or Parquet.

    The files of a folder or a glob are joined in natural order.
    """
    kinds = {file: _format(file, Request(encoding=encoding)) for file in files_of(Path(path))}
    parts = {file: _read_label_file(file, kind, encoding) for file, kind in kinds.items()}
    if not parts:
        raise ValueError(f"{path} has no files of labels.")
    by_kind = {labels.dtype.kind == "U": file for file, labels in parts.items()}
    if len(by_kind) > 1:
        raise ValueError(
            f"{by_kind[True]} has labels as text, but {by_kind[False]} has numbers. Use one kind."
        )
    return Labels(np.concatenate(list(parts.values())), kinds[min(kinds)] == "CSV")


def read_test_split(path: str | PathLike[str], **options: Any) -> Data | None:
    """Return the test samples that come with the data: an IDX folder's t10k pair, or X_test and y_test."""
    path = Path(path)
    kind = _format(path, Request(**options))
    if kind == "folder":
        return idx.read_split(path, "test")
    return arrays.read_npz_test_split(path) if kind == "npz" else None


def has_test_split(path: Path, **options: Any) -> bool:
    kind = _format(path, Request(**options))
    if kind == "folder":
        return any("train" not in file.name for file in idx.files_in(path))
    return kind == "npz" and arrays.test_key(path) is not None


def _format(path: Path, request: Request) -> str:
    if parts := find_parts(path):
        kinds = {_format(part, request): part for part in parts if not part.exists() or part.stat().st_size}
        if len(kinds) > 1 or kinds.keys() - TABLES.keys():
            found = " and ".join(f"{part.name} is {kind}" for kind, part in kinds.items())
            raise ValueError(f"The parts of {path} must be tables of one format, but {found}.")
        return next(iter(kinds), "CSV")
    if path.is_dir() or is_glob(path):
        return "shards" if find_shards(path) else "folder"
    if not path.is_file():
        fault = "is a pipe or a device. Save it to a file first" if path.exists() else "does not exist"
        raise ValueError(f"{path} {fault}.")
    start = first_bytes(path, 16)
    foreign.refuse_foreign_file(path, start)
    binary = next((kind for magic, kind in MAGIC.items() if start.startswith(magic)), None)
    binary = "safetensors" if is_safetensors(start) and binary in (None, "IDX") else binary
    if binary not in (None, "IDX") and is_gzipped(path):
        raise ValueError(f"{path} is a gzipped {binary} file. Unpack it first.")
    if binary:
        return "a workbook" if binary == "npz" and workbook.is_workbook(path) else binary
    check_expansion(path)
    if request.describes_text_table:
        return "CSV"
    first_line = next(filter(None, map(str.strip, read_lines(path, request.encoding))), "")
    foreign.refuse_foreign_text(path, first_line)
    if re.match(r'\{\s*("|$)', first_line):
        return "JSON lines"
    if arff.is_arff(path, request.encoding):
        return "ARFF"
    return "LIBSVM" if libsvm.is_libsvm(path, request.encoding) else "CSV"


def _checked_format(path: Path, request: Request) -> str:
    """Return the format's name, once it is clear that it takes the request's options."""
    kind = _format(path, request)
    if request.decimal not in (None, ".", ","):
        raise ValueError(f"{spelled('decimal')} is {request.decimal!r}, but must be '.' or ','.")
    if kind not in TABLES:
        if options := " and ".join(map(spelled, request.column_options)):
            raise NoSuchColumnError(f"{path} is not a table, so {options} cannot apply to it.")
        if request.encoder is not None:
            request.encoder.refuse_for(f"so it needs a table, which {path} is not.")
    return kind


def _table(path: Path, kind: str, request: Request) -> PartedTable:
    parts = [part for part in find_parts(path) or () if part.stat().st_size]
    if not parts and not path.is_file():
        raise ValueError(f"{path} has only empty files.")
    return PartedTable(parts or [path], TABLES[kind], request._replace(root=root_of(path) if parts else None))


def _read_label_file(path: Path, kind: str, encoding: str | None) -> Array:
    if kind in ("npy", "IDX"):
        return arrays.as_labels(path, arrays.map_npy(path) if kind == "npy" else idx.read_idx(path))
    if kind == "safetensors":
        return arrays.as_labels(path, TensorFile(path).labels())
    if kind == "CSV":
        return delimited.read_labels(path, encoding)
    if kind == "Parquet":
        data = PartedTable([path], typed.ParquetTable, Request(survey=True, is_labels=True)).read()
        return np.asarray(data.y)
    raise ValueError(
        f"{path} is not a file of labels. Give .npy, .safetensors, IDX, or one column of text or Parquet."
    )


def _read_shard(path: Path, request: Request) -> Data:
    kind = _format(path, request)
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
