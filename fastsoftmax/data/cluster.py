"""A Dask array as a source. With a dask.distributed client, tasks go to the workers that hold the chunks."""

import bisect
import functools
import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import dask
import numpy as np

from fastsoftmax.data.lazy import UNSTABLE, refuse_reordered
from fastsoftmax.data.sources import Item, Source, Span, add_up
from fastsoftmax.data.spacing import spread_evenly
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.support.arrays import Array

# Partial sums are added in a tree with this many branches at each node.
BRANCHES = 8
# A chunk is recognised by this many of its rows, to this share of their range, which allows for rounding.
_MARKED_ROWS, _MARK_TOLERANCE = 64, 1e-3


class _Expected(NamedTuple):
    """What a chunk must be."""

    shape: tuple[int, int]
    marks: Array | None = None


def _marks(matrix: Any) -> Array:
    """For a few rows, some columns and a mixture of all; or if sparse, sums of values and column numbers."""
    count = min(matrix.shape[0], _MARKED_ROWS)
    rows = matrix[np.arange(count) * matrix.shape[0] // max(count, 1)]
    if not is_sparse(rows):
        rows = computable(rows)
        with np.errstate(all="ignore"):
            mixed = np.einsum("rc,c->r", rows, spread_evenly(0, rows.shape[1]))
        return np.column_stack([rows[:, :: rows.shape[1] // _MARKED_ROWS + 1], mixed])
    stored = np.repeat(np.arange(count), np.diff(rows.indptr))
    return np.column_stack([np.bincount(stored, each, count) for each in (rows.data, rows.indices + 1)])


def _marks_of(chunk: Any, expected: _Expected) -> Array:
    return _marks(_matrix(chunk, expected))


def _has_client() -> bool:
    if "distributed" not in sys.modules:
        return False
    try:
        sys.modules["distributed"].get_client()
    except ValueError:
        return False
    return True


def _matrix(chunk: Any, expected: _Expected) -> Any:
    """A chunk as a checked matrix. Those of pydata/sparse are no SciPy matrices, but can become one."""
    matrix = checks.features(chunk.tocsr() if hasattr(chunk, "tocsr") and not is_sparse(chunk) else chunk)
    # Dask takes the declared shape on trust, and kernels have no bounds checks.
    if matrix.shape != (shape := expected.shape):
        raise ValueError(
            f"A chunk of X has shape {matrix.shape}, but the Dask array declares {shape}. "
            "If map_blocks changes the shape, give it chunks=."
        )
    if expected.marks is not None and len(expected.marks):
        marks = np.nan_to_num([_marks(matrix), expected.marks], posinf=0, neginf=0)
        if (abs(marks[0] - marks[1]) > _MARK_TOLERANCE * np.ptp(marks, axis=(0, 1))).any():
            raise ValueError(UNSTABLE.format("X"))
    return matrix


def _is_sparse(chunk: Any) -> bool:
    return hasattr(chunk, "tocsr")


class _OnChunk:
    """A task that uses one thread, because Dask runs one task for each of a worker's cores.

    Dask would also search a tuple or a partial for keys, and leaves an object alone.
    """

    def __init__(self, task: Callable[[Any, Any], Any]) -> None:
        self.task = task

    def __call__(self, chunk: Any, parcel: "_Parcel") -> Any:
        with using_threads(1):
            return self.task(_matrix(chunk, parcel.expected), parcel.contents)


def _run(task: _OnChunk, chunk: Any, parcel: "_Parcel") -> Any:
    return task(chunk, parcel)


class _Parcel:
    """What goes with a chunk, and what the chunk should be."""

    def __init__(self, contents: Any, expected: _Expected) -> None:
        self.contents, self.expected = contents, expected


def _node(value: object) -> Any:
    """One object in a graph, sent once however many tasks use it."""
    return dask.delayed(value, traverse=False, pure=False)


class DaskRows(Source):
    def __init__(self, array: Any) -> None:
        if array.ndim != 2:
            raise ValueError(f"X must be 2-D (rows, features), but has shape {array.shape}.")
        refuse_reordered("X", array)
        if any(size != size for size in array.shape):
            array = array.copy().compute_chunk_sizes()
        self._array, self.on_cluster = array.rechunk({1: -1}), _has_client()
        self._chunks = list(self._array.to_delayed()[:, 0])
        self._persisted = False
        self._marks: dict[int, Array] = {}  # by each chunk's first row
        seams = [0, *itertools.accumulate(self._array.chunks[0])]
        super().__init__(seams, array.shape[1], array.dtype, max(seams[-1], 1))

    @functools.cached_property
    def sparse(self) -> bool:  # type: ignore[override]
        """Judged by a chunk, because an array's meta may not say."""
        return dask.delayed(_is_sparse)(self._chunks[0]).compute()

    def _chunk(self, first: int) -> Any:
        return self._chunks[bisect.bisect_right(self.seams, first) - 1]

    def _expected(self, first: int, end: int) -> _Expected:
        return _Expected((end - first, self.shape[1]), self._marks.get(first))

    def fix_order(self) -> None:
        """This computes X once more, which is the only way to learn whether it comes back the same."""
        if not self._marks:
            mark, spans = dask.delayed(_marks_of, pure=False), self.spans()
            tasks = [mark(self._chunk(span[0]), _node(self._expected(*span))) for span in spans]
            self._marks = dict(zip((first for first, _ in spans), dask.compute(*tasks), strict=True))
            # Check one before any is persisted: a second try would find that copy, and take it for stable.
            for span in spans[:1]:
                mark(self._chunk(span[0]), _node(self._expected(*span))).compute()

    def read(self, first: int, end: int) -> Any:
        return _matrix(self._chunk(first).compute(), self._expected(first, end))

    def attach(self, spans: list[Span], companions: list[Any]) -> list[Any]:
        """On a cluster, both stay in the workers' memory. Nothing is scattered, so a lost part is remade."""
        if not self.on_cluster:
            return super().attach(spans, companions)
        if not self._persisted:
            self._array = self._array.persist()
            # Before Dask 2025.4, optimising turns each persisted chunk into its key.
            self._chunks, self._persisted = list(self._array.to_delayed(optimize_graph=False)[:, 0]), True
        wrap, pairs = dask.delayed(_Parcel, pure=False), zip(spans, companions, strict=True)
        parcels = dask.persist(*(wrap(_node(each), _node(self._expected(*span))) for span, each in pairs))
        return [(self._chunk(first), parcel) for (first, _), parcel in zip(spans, parcels, strict=True)]

    def _tasks(self, task: Callable[[Any, Any], Any], pairs: list[Any]) -> list[Any]:
        shared, run = _node(_OnChunk(task)), dask.delayed(_run, pure=False)
        return [run(shared, chunk, parcel) for chunk, parcel in pairs]

    def apply(self, task: Callable[[Any, Any], Item], pairs: list[Any]) -> Iterable[Item]:
        if not self.on_cluster:
            return super().apply(task, pairs)
        return dask.compute(*self._tasks(task, pairs), optimize_graph=False)

    def total(self, task: Callable[[Any, Any], tuple[Any, ...]], pairs: list[Any]) -> tuple[Any, ...]:
        if not self.on_cluster:
            return super().total(task, pairs)
        level, add = self._tasks(task, pairs), dask.delayed(add_up, pure=False)
        while len(level) > 1:
            level = [add(*level[first : first + BRANCHES]) for first in range(0, len(level), BRANCHES)]
        return level[0].compute(optimize_graph=False)

    def collect(self, task: Callable[[Any, int], Any], empty: Any) -> Any:
        """A lazy Dask array, with X's chunks of rows."""
        import dask.array

        shared, run = _node(_OnChunk(task)), dask.delayed(_run, pure=False)
        parts = [
            dask.array.from_delayed(
                run(shared, chunk, _Parcel(first, self._expected(first, end))),
                (end - first, *empty.shape[1:]),
                meta=empty,
            )
            for chunk, (first, end) in zip(self._chunks, itertools.pairwise(self.seams), strict=True)
        ]
        return dask.array.concatenate(parts)
