"""Project a fit onto more cores than the machine has.

One thread runs the tasks that a team of CORES would get, and times each. They are then dealt to that team as
the pool deals them. The projection leaves out memory bandwidth, and the moving of data between caches.
This replaces the pool's launcher, so it needs a process and a cache of its own: `python -m bench.everyday`
starts it.
"""

import heapq
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastsoftmax.kernels.runtime import pool, threads
from fastsoftmax.kernels.runtime.compiler import FLOAT64, entry
from fastsoftmax.kernels.runtime.pointers import as_indices
from fastsoftmax.kernels.runtime.pool import _call, team_size
from fastsoftmax.kernels.runtime.primitives import primitive
from fastsoftmax.kernels.runtime.threads import using_threads

from .scaling import FITS

CORES, LOG_WORDS = 16, 1 << 26
# What it costs to start and end one region.
REGION_SECONDS = 2e-6


@primitive
def _ticks(like: Any) -> Any:
    return like.call("llvm.readcyclecounter", types.int64)


@entry
def _read_ticks(like: int) -> int:
    return _ticks(like)


def _logged_launch(team: int, function: int, job: int, tasks: int) -> None:
    """The log's first word is its length. A region adds its team's size, its tasks, and each one's ticks."""
    log = as_indices(team - team_size(team))
    shared = team_size(team) > 1 and log[0] + tasks + 2 < LOG_WORDS
    if shared:
        log[log[0]], log[log[0] + 1], log[0] = team_size(team), tasks, log[0] + 2
    for task in range(tasks):
        began = _ticks(task)
        _call(function, job, task, 0)
        if shared:
            log[log[0]], log[0] = _ticks(task) - began, log[0] + 1


def project(fit: Callable[[], object], log: np.ndarray) -> dict[str, float]:
    threads.usable_cores = lambda: CORES
    with using_threads(CORES):
        fit()
        log[0], began, first = 1, time.perf_counter(), _read_ticks[FLOAT64](0)
        fit()
        seconds = time.perf_counter() - began
    tick, words = seconds / (_read_ticks[FLOAT64](0) - first), log[1 : log[0]].tolist()
    place, inside, spans, counts = 0, 0.0, 0.0, []
    while place < len(words):
        size, tasks = words[place : place + 2]
        ticks, ends, place = words[place + 2 : place + 2 + tasks], [0] * size, place + 2 + tasks
        for each in ticks:
            heapq.heapreplace(ends, ends[0] + each)
        inside, spans = inside + sum(ticks) * tick, spans + max(ends) * tick + REGION_SECONDS
        counts.append((tasks, sum(ticks)))
    tasks, weights = np.array(sorted(counts)).T
    median = tasks[np.searchsorted(weights.cumsum(), weights.sum() / 2)]
    return {
        "work": seconds,
        "outside": seconds - inside,
        "span": seconds - inside + spans,
        "regions": len(counts),
        "tasks": int(median),
    }


def main() -> None:
    room = np.zeros(LOG_WORDS + pool.TEAM_RANGE, np.int64)
    log = room[-room.ctypes.data % pool.TEAM_RANGE // 8 :]
    pool._launch, pool._pool.threads, pool._pool.address, log[0] = _logged_launch, CORES, log.ctypes.data, 1
    print(json.dumps({name: project(FITS[name](), log) for name in sys.argv[1:]}))


if __name__ == "__main__":
    main()
