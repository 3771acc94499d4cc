"""A Dask array as a source. With a dask.distributed client, tasks go to the workers that hold the chunks."""

import bisect
import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import dask

from fastsoftmax.data.sources import Item, Source, Span, add_up
from fastsoftmax.kernels import checks
from fastsoftmax.kernels.machine.policy import using_threads

# Partial sums are added in a tree with this many branches at each node.
BRANCHES = 8


def _has_client() -> bool:
    if "distributed" not in sys.modules:
        return False
    try:
        sys.modules["distributed"].get_client()
    except ValueError:
        return False
    return True


def _matrix(chunk: Any) -> Any:
    """A chunk as a checked matrix. Those of pydata/sparse are no SciPy matrices, but can become one."""
    return checks.features(
        chunk.tocsr() if hasattr(chunk, "tocsr") and not checks.is_sparse(chunk) else chunk
    )


def _is_sparse(chunk: Any) -> bool:
    return hasattr(chunk, "tocsr")


class _OnChunk:
    """A task that uses one thread, because Dask runs one task for each of a worker's cores.

    Dask would also search a tuple or a partial for keys, and leaves an object alone.
    """

    def __init__(self, task: Callable[[Any, Any], Any]) -> None:
        self.task = task

    def __call__(self, chunk: Any, companion: Any) -> Any:
        with using_threads(1):
            return self.task(_matrix(chunk), companion)


def _run(task: _OnChunk, chunk: Any, companion: "_Parcel") -> Any:
    return task(chunk, companion.contents)


class _Parcel:
    def __init__(self, contents: Any) -> None:
        self.contents = contents


def _node(value: object) -> Any:
    """One object in a graph, sent once however many tasks use it."""
    return dask.delayed(value, traverse=False, pure=False)


class DaskRows(Source):
    def __init__(self, array: Any) -> None:
        if array.ndim != 2:
            raise ValueError(f"X must be 2-D (rows, features), but has shape {array.shape}.")
        if any(size != size for size in array.shape):
            array = array.copy().compute_chunk_sizes()
        self._array, self._distributed = array.rechunk({1: -1}), _has_client()
        self._chunks = list(self._array.to_delayed()[:, 0])
        self._persisted = False
        seams = [0, *itertools.accumulate(self._array.chunks[0])]
        sparse = dask.delayed(_is_sparse)(self._chunks[0]).compute()  # an array's meta may not say
        super().__init__(seams, array.shape[1], array.dtype, sparse, max(seams[-1], 1))

    def _chunk(self, first: int) -> Any:
        return self._chunks[bisect.bisect_right(self.seams, first) - 1]

    def read(self, first: int, end: int) -> Any:
        return _matrix(self._chunk(first).compute())

    def hold(self, spans: list[Span], companions: list[Any]) -> list[Any]:
        """On a cluster, both stay in the workers' memory. Nothing is scattered, so a lost part is remade."""
        if not self._distributed:
            return super().hold(spans, companions)
        if not self._persisted:
            self._array = self._array.persist()
            self._chunks, self._persisted = list(self._array.to_delayed()[:, 0]), True
        parcels = dask.persist(*(dask.delayed(_Parcel, pure=False)(_node(each)) for each in companions))
        return [(self._chunk(first), parcel) for (first, _), parcel in zip(spans, parcels, strict=True)]

    def _tasks(self, task: Callable[[Any, Any], Any], held: list[Any]) -> list[Any]:
        shared, run = _node(_OnChunk(task)), dask.delayed(_run, pure=False)
        return [run(shared, chunk, parcel) for chunk, parcel in held]

    def apply(self, task: Callable[[Any, Any], Item], held: list[Any]) -> Iterable[Item]:
        if not self._distributed:
            return super().apply(task, held)
        return dask.compute(*self._tasks(task, held), optimize_graph=False)

    def total(self, task: Callable[[Any, Any], tuple[Any, ...]], held: list[Any]) -> tuple[Any, ...]:
        if not self._distributed:
            return super().total(task, held)
        level, add = self._tasks(task, held), dask.delayed(add_up, pure=False)
        while len(level) > 1:
            level = [add(*level[first : first + BRANCHES]) for first in range(0, len(level), BRANCHES)]
        return level[0].compute(optimize_graph=False)

    def collect(self, task: Callable[[Any, int], Any], empty: Any) -> Any:
        """A lazy Dask array, with X's chunks of rows."""
        import dask.array

        shared, run = _node(_OnChunk(task)), dask.delayed(_run, pure=False)
        parts = [
            dask.array.from_delayed(
                run(shared, chunk, _Parcel(first)), (end - first, *empty.shape[1:]), meta=empty
            )
            for chunk, (first, end) in zip(self._chunks, itertools.pairwise(self.seams), strict=True)
        ]
        return dask.array.concatenate(parts)
