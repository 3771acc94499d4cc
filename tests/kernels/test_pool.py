"""The pool itself, with tasks that note who has run them. Nothing here depends on how long they take."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastsoftmax.kernels.runtime.compiler import FLOAT64, Indices, entry
from fastsoftmax.kernels.runtime.pool import MOST_BOARDS, _add, _read, hire_workers, parallel, team_for
from fastsoftmax.kernels.runtime.threads import using_threads

# Polls after which a task stops waiting for the others, so that a failure is no hang.
PATIENCE = 10**10


@parallel
def _note(task: int, worker: int, runs: Indices, in_use: Indices, clashes: Indices) -> None:
    _add(in_use + worker, 1)
    _add(runs + task, 1)
    _add(clashes, _read(in_use + worker) - 1)
    _add(in_use + worker, -1)


@entry
def _note_all(team: int, tasks: int, rounds: int, runs: Indices, in_use: Indices, clashes: Indices) -> None:
    for _ in range(rounds):
        _note(team, tasks, runs, in_use, clashes)


@parallel
def _meet(task: int, worker: int, arrived: Indices, wanted: int, met: Indices) -> None:
    _add(arrived, 1)
    polls = 0
    while _read(arrived) < wanted and polls < PATIENCE and not _read(met + 1):
        polls += 1
    _add(met + (1 if polls == PATIENCE else 0), 1)


@entry
def _meet_all(team: int, tasks: int, arrived: Indices, wanted: int, met: Indices) -> None:
    _meet(team, tasks, arrived, wanted, met)


def team_of(threads):
    with using_threads(threads):
        return team_for(1e15)


@pytest.mark.parametrize("callers", [1, 3, MOST_BOARDS + 3])
def test_every_task_runs_once_and_no_two_threads_share_scratch(callers):
    note_all = _note_all[FLOAT64]

    def call(number):
        for threads, tasks in [(2 + number % 5, 1), (6, 4), (2 + number % 5, 37), (3, 1000)]:
            runs, in_use, clashes = np.zeros(tasks, np.int64), np.zeros(9, np.int64), np.zeros(1, np.int64)
            in_use[min(threads, tasks) :] = 1  # a worker's number is below both
            note_all(team_of(threads), tasks, 300, runs, in_use, clashes)
            assert (runs == 300).all()
            assert not clashes[0]

    with ThreadPoolExecutor(callers) as callers_pool:
        list(callers_pool.map(call, range(callers)))


def test_two_callers_at_once_both_get_workers():
    """Each of the four tasks waits until all are running."""
    with using_threads(3):
        hire_workers()
    arrived, met, meet_all = np.zeros(1, np.int64), np.zeros(2, np.int64), _meet_all[FLOAT64]
    time.sleep(0.2)  # a worker that is just falling asleep would miss its one chance
    with ThreadPoolExecutor(2) as callers:
        list(callers.map(lambda _: meet_all(team_of(2), 2, arrived, 4, met), range(2)))
    assert met.tolist() == [4, 0]
