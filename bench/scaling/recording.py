"""Record a fit's tasks: one thread runs those that a larger team would get, and times each.

Importing this replaces the pool's launcher, so kernels get a cache of their own, and none may be loaded yet.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numba
import numpy as np
from numba import types

from fastsoftmax.kernels import catalogue
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime import cache, pool, threads
from fastsoftmax.kernels.runtime.compiler import FLOAT64, entry
from fastsoftmax.kernels.runtime.pointers import as_indices
from fastsoftmax.kernels.runtime.pool import _call, _launch, team_size
from fastsoftmax.kernels.runtime.primitives import primitive
from fastsoftmax.training import selection

from .. import report

LOG_WORDS = 1 << 27
# A spare word of the pool's memory has the log's address while one is kept.
LOG = 2
# An array of this size is taken to come from memory, and not from a cache.
UNCACHED_BYTES = 32 << 20


class Call(NamedTuple):
    """A kernel's call from Python. Places are in the log, and times in ticks."""

    first: int
    end: int
    began: int
    ended: int
    traffic: float  # bytes


class Recording(NamedTuple):
    log: np.ndarray  # for each region: its team's size, its tasks, when it began, and when each task ended
    calls: list[Call]
    began: int
    ended: int
    tick: float  # seconds


@primitive
def _ticks(like: Any) -> Any:
    return like.call("llvm.readcyclecounter", types.int64)


@entry
def _read_ticks(like: int) -> int:
    return _ticks(like)


def _logged_launch(team: int, function: int, job: int, tasks: int) -> None:
    """The log's first word is its length."""
    if team_size(team) < 2 or tasks < 2 or not as_indices(team - team_size(team))[LOG]:
        _launch(team, function, job, tasks)
        return
    log = as_indices(as_indices(team - team_size(team))[LOG])
    region = log + (log[0] if log[0] + tasks + 3 < LOG_WORDS else 1)
    log[0] += tasks + 3
    region[0], region[1], region[2] = team_size(team), tasks, _ticks(tasks)
    for task in range(tasks):
        _call(function, job, task, 0)
        region[3 + task] = _ticks(task)


pool._launch = _logged_launch
numba.config.CACHE_DIR, cache.PACKAGED = str(report.RESULTS / "logged-kernels"), report.RESULTS / "no-wheel"
_log = np.zeros(LOG_WORDS, np.int64)


def _arrays(value: object) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from _arrays(each)


def _traffic(name: str, arguments: tuple) -> float:
    """The bytes of a call's large arrays, each moved once. Of X, only the rows that are taken."""
    total = 0.0
    for argument in arguments:
        size = sum(each.nbytes for each in {id(each): each for each in _arrays(argument)}.values())
        if size >= UNCACHED_BYTES and isinstance(argument, Rows) and name in ("run_sweep", "run_pass"):
            first, end = arguments[-2:] if name == "run_sweep" else arguments[3][:2]
            starts = arguments[4].slices if name == "run_sweep" else 1  # for each sparse row
            rows = len(argument.starts) // starts if argument.layout.sparse else argument.values.rows
            total += size * (end - first) / rows
        elif size >= UNCACHED_BYTES:
            total += size
    return total


def _watched(name: str, kernel: Callable[..., Any], calls: list[Call]) -> Callable[..., Any]:
    now = _read_ticks[FLOAT64]

    def watched(*arguments: Any) -> Any:
        first, began = int(_log[0]), now(0)
        result = kernel(*arguments)
        calls.append(Call(first, int(_log[0]), began, now(0), _traffic(name, arguments)))
        return result

    return watched


_FORMS = [(form.entry, form.dtype, form.name) for form in catalogue.forms()]


def record(fit: Callable[[], object], cores: int) -> Recording:
    """For a fit whose kernels have been loaded. A search's folds are taken in turn."""
    pool._pool.grow(2)
    calls: list[Call] = []
    loaded = [(kernel, dtype, name, kernel[dtype]) for kernel, dtype, name in _FORMS if dtype in kernel]
    hired, usable, now = pool._pool.threads, threads.usable_cores, _read_ticks[FLOAT64]
    for kernel, dtype, name, function in loaded:
        kernel[dtype] = _watched(name, function, calls)
    pool._pool.threads, threads.usable_cores, _log[0] = cores, lambda: cores, 1
    pool._pool.memory[LOG] = _log.ctypes.data
    try:
        with threads.using_threads(cores), mock.patch.object(selection, "_are_small", return_value=False):
            start, began = time.perf_counter(), now(0)
            fit()
            seconds, ended = time.perf_counter() - start, now(0)
    finally:
        pool._pool.threads, threads.usable_cores, pool._pool.memory[LOG] = hired, usable, 0
        for kernel, dtype, _, function in loaded:
            kernel[dtype] = function
    if _log[0] >= LOG_WORDS:
        raise RuntimeError("The fit has more tasks than the log holds.")
    return Recording(_log[: _log[0]], calls, began, ended, seconds / (ended - began))
