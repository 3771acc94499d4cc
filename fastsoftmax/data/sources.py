"""X that is not in memory: where its blocks of rows lie, and how one is read."""

import bisect
import functools
import itertools
import mmap
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fastsoftmax.data import safetensors
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.api.foreign import stored_dtype
from fastsoftmax.kernels.api.maps import refuse_short_file
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.kernels.simd.dtypes import dtype_name
from fastsoftmax.support.background import in_background

BLOCK_BYTES = 64 << 20
# Mini-batch solvers shuffle this much at a time, made of about this many runs from all over the data.
BUFFER_BYTES, BUFFER_PIECES = 64 << 20, 256
# Mapping a file anew costs a fault for every few pages, but each map holds a file descriptor. All sources
# together keep this many at most, and no more than this share of the process's limit, which is 256 on macOS.
_MOST_MAPS, _MAPS_SHARE = 256, 0.25
_kept_maps = weakref.WeakValueDictionary[int, Any]()

Item = TypeVar("Item")
Span = tuple[int, int]


def ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, each made on another thread while the one before is in use."""
    remaining, end = iter(items), object()
    fetch = functools.partial(next, remaining, end)
    coming: Any = in_background(fetch)
    try:
        while (item := coming.result()) is not end:
            coming = in_background(fetch)
            yield item
    finally:
        coming.exception()  # no reading goes on behind the caller's back


def add_up(*parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add tuples of numbers and arrays field by field, in order and in float64."""
    add = functools.partial(np.add, dtype=np.float64)
    return tuple(functools.reduce(add, field) for field in zip(*parts, strict=True))


class Source:
    """Rows that are read a block at a time. A block never crosses one of `seams`."""

    ndim = 2
    sparse = False

    def __init__(self, seams: Sequence[int], features: int, dtype: np.dtype[Any], grain: int) -> None:
        self.seams, self.shape, self.dtype = list(seams), (seams[-1], features), stored_dtype(dtype)
        self._row_bytes = features * dtype.itemsize
        self._grain = grain  # reading fewer rows than this saves nothing
        if not checks.is_real(self.dtype):
            raise TypeError(f"X must hold real numbers, but its dtype is {dtype}.")

    def read(self, first: int, end: int) -> Any:
        """A checked matrix of the rows in a span."""
        raise NotImplementedError

    def spans(self, size: int | None = None) -> list[Span]:
        """The rows in runs of about `size` bytes, by default a block's."""
        rows = (size or BLOCK_BYTES) // max(self._row_bytes, 1)
        step = max(rows // self._grain, 1) * self._grain
        return [
            (first, min(first + step, end))
            for start, end in itertools.pairwise(self.seams)
            for first in range(start, end, step)
        ]

    def fix_order(self) -> None:
        """From now on, refuse rows that are not in today's order, which their labels have."""

    def attach(self, spans: list[Span], companions: list[Any]) -> list[Any]:
        """Pair each span with what goes with it, for many calls of `apply`."""
        return list(zip(spans, companions, strict=True))

    def apply(self, task: Callable[[Any, Any], Item], pairs: list[Any]) -> Iterable[Item]:
        """task(rows, companion) for each pair, in order."""
        return itertools.starmap(task, ahead((self.read(*span), companion) for span, companion in pairs))

    def total(self, task: Callable[[Any, Any], tuple[Any, ...]], pairs: list[Any]) -> tuple[Any, ...]:
        return functools.reduce(add_up, self.apply(task, pairs))

    def collect(self, task: Callable[[Any, int], Any], empty: Any) -> Any:
        """task(rows, their first row's number) for all rows, joined into one array like `empty`."""
        spans, out = self.spans(), np.empty((self.shape[0], *empty.shape[1:]), empty.dtype)
        results = self.apply(task, self.attach(spans, [first for first, _ in spans]))
        for (first, end), result in zip(spans, results, strict=True):
            out[first:end] = result
        return out


def _fetched(rows: Any) -> Any:
    """Checked rows. Those of a mapped file are brought in by touching each page."""
    checked = checks.features(rows)
    if isinstance(rows, np.memmap) and rows.flags.c_contiguous and rows.size:
        np.asarray(rows).reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].max()
    return checked


def _may_keep_a_map() -> bool:
    if sys.platform != "win32":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if limit != resource.RLIM_INFINITY and len(_kept_maps) >= _MAPS_SHARE * limit:
            return False
    return len(_kept_maps) < _MOST_MAPS


def _check_matrix(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(f"{name} must be 2-D (rows, features), but has shape {shape}.")


class Sliced(Source):
    """A memory map, an h5py or Zarr array, or a matrix in memory."""

    def __init__(self, array: Any) -> None:
        _check_matrix("X", array.shape)
        if isinstance(array, np.ndarray):
            refuse_short_file("X", array)
        chunks = getattr(array, "chunks", None)
        super().__init__([0, array.shape[0]], array.shape[1], array.dtype, chunks[0] if chunks else 1)
        self._array, self.sparse = array, is_sparse(array)
        if self.sparse:
            self._row_bytes = (array.data.nbytes + array.indices.nbytes) // array.shape[0]

    def read(self, first: int, end: int) -> Any:
        return _fetched(self._array[first:end])


class Batched(Source):
    """Checked dense matrices in memory, one below another. Each may be tiny, so a block joins several."""

    def __init__(self, batches: Sequence[Any]) -> None:
        self._batches, first = batches, batches[0]
        for number, batch in enumerate(batches):
            if (batch.shape[1], batch.dtype) != (first.shape[1], first.dtype):
                found, wanted = (
                    f"{each.shape[1]} features of {dtype_name(each.dtype)}" for each in (batch, first)
                )
                raise ValueError(f"Batch {number} of X has {found}, but batch 0 has {wanted}.")
        self._starts = [0, *itertools.accumulate(map(len, batches))]
        super().__init__([0, self._starts[-1]], first.shape[1], first.dtype, 1)
        # Reading all the rows at once then copies no more than a block.
        self.is_one_piece = len(batches) == 1 or len(self.spans()) <= 1

    def read(self, first: int, end: int) -> Any:
        low, high = bisect.bisect_right(self._starts, first) - 1, bisect.bisect_left(self._starts, end)
        pairs = zip(self._batches[low:high], self._starts[low:high], strict=True)
        parts = [batch[max(first - start, 0) : end - start] for batch, start in pairs]
        return parts[0] if len(parts) == 1 else np.concatenate(parts or self._batches)


class Shards(Source):
    """Matrices one below another: in .npy, .safetensors or SciPy's sparse .npz files, or in memory."""

    def __init__(self, shards: Sequence[Any]) -> None:
        self._shards, self._maps = list(shards), dict[int, tuple[Any, Any]]()
        self._forms = [self._guarded(number, self._describe) for number in range(len(shards))]
        (_, features), _, sparse = self._forms[0]
        for number, (shape, _, other) in enumerate(self._forms):
            if shape[1] != features or other != sparse:
                found, wanted = (
                    f"{'sparse' if kind else 'dense'} with {width} features"
                    for kind, width in ((other, shape[1]), (sparse, features))
                )
                raise ValueError(f"{self._name(number)} is {found}, but {self._name(0)} is {wanted}.")
        dtypes = {dtype for _, dtype, _ in self._forms}
        dtype = dtypes.pop() if len(dtypes) == 1 else np.result_type(*map(checks.working_dtype, dtypes))
        seams = [0, *itertools.accumulate(shape[0] for shape, _, _ in self._forms)]
        self.sparse = sparse
        super().__init__(seams, features, dtype, max(seams[-1], 1) if sparse else 1)

    def _name(self, number: int) -> str:
        shard = self._shards[number]
        return f"Shard {os.fspath(shard) if isinstance(shard, str | os.PathLike) else number}"

    def _guarded(self, number: int, action: Callable[[int], Item]) -> Item:
        try:
            return action(number)
        except (MemoryError, FileNotFoundError, PermissionError):
            raise
        except Exception as error:  # NumPy, zipfile and zlib raise a dozen types for a damaged file
            raise ValueError(f"{self._name(number)} cannot be read: {error}") from error

    def _describe(self, number: int) -> tuple[tuple[int, ...], np.dtype[Any], bool]:
        shard = self._shards[number]
        if isinstance(shard, str | os.PathLike) and Path(shard).suffix == ".npz":
            with Path(shard).open("rb") as file, np.load(file) as archive:
                if "format" not in archive:
                    raise ValueError("it is not a matrix from scipy.sparse.save_npz")
                with archive.zip.open("data.npy") as values:  # its header alone gives the dtype
                    np.lib.format.read_magic(values)
                    dtype = np.lib.format.read_array_header_1_0(values)[2]
                shape, sparse = tuple(archive["shape"].tolist()), True
        else:
            matrix = self._open(number)
            shape, dtype, sparse = matrix.shape, matrix.dtype, is_sparse(matrix)
        _check_matrix("it", shape)
        if not checks.is_real(stored_dtype(dtype)):
            raise ValueError(f"its dtype is {dtype}, not one of real numbers")
        return shape, dtype, sparse

    def _open(self, number: int) -> Any:
        shard = self._shards[number]
        if isinstance(shard, np.ndarray):
            refuse_short_file("it", shard)
        if not isinstance(shard, str | os.PathLike):
            return shard
        if Path(shard).suffix == ".npz":
            from scipy import sparse

            with Path(shard).open("rb") as file:
                return sparse.load_npz(file)
        status = Path(shard).stat()  # reading a map of a file that has shrunk would kill the process
        stamp = status.st_ino, status.st_size, status.st_mtime_ns
        if number in self._maps and self._maps[number][0] == stamp:
            return self._maps[number][1]
        if Path(shard).suffix == safetensors.SUFFIX:
            matrix = safetensors.TensorFile(Path(shard)).features()
        else:
            matrix = np.lib.format.open_memmap(shard, "r")
        if number in self._maps or _may_keep_a_map():
            self._maps[number], _kept_maps[id(matrix)] = (stamp, matrix), matrix
        return matrix

    def read(self, first: int, end: int) -> Any:
        def rows(number: int) -> Any:
            matrix, start = self._open(number), self.seams[number]
            if (matrix.shape, matrix.dtype) != self._forms[number][:2]:
                raise ValueError("it has changed since the call began")
            if self.sparse:
                return _fetched(matrix)
            block = matrix[first - start : end - start]
            if matrix is self._shards[number] or number in self._maps:
                return _fetched(block)
            # A view would hold the file open, and a buffer for SGD has rows from hundreds of files.
            return checks.features(np.array(block))

        return self._guarded(bisect.bisect_right(self.seams, first) - 1, rows)
