"""Replay recorded tasks on a team, dealt as the pool deals them."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

from .recording import Recording, record

# Handing a region to a polling worker and hearing back; waking one; and the wait after which it sleeps.
HANDOVER, WAKING, IDLE = 0.5e-6, 50e-6, 200e-6
# What all cores together can draw from memory, in bytes a second.
BANDWIDTH = 100e9


class Projection(NamedTuple):
    """In seconds."""

    work: float  # of one thread that does it all
    serial: float  # outside every region
    span: float


@numba.njit
def _region(durations: np.ndarray, starts: np.ndarray) -> float:
    """When the last task ends. Each member starts at its own time, on its own range, and then helps."""
    size, tasks, last = len(starts), len(durations), 0.0
    edges = (np.arange(size + 1) * tasks + size - 1) // size
    fronts, backs, free = edges[:-1].copy(), edges[1:].copy(), starts.copy()
    for _ in range(tasks):
        member = owner = free.argmin()
        while fronts[owner] == backs[owner]:
            owner = (owner + 1) % size
        if owner == member:
            task, fronts[owner] = fronts[owner], fronts[owner] + 1
        else:
            task, backs[owner] = backs[owner] - 1, backs[owner] - 1
        free[member] += durations[task]
        last = max(last, free[member])
    return last


@numba.njit
def _regions(log: np.ndarray, tick: float, ended: int, awake: float) -> tuple[float, float, int, float]:
    """A call's regions' work and span; when the last ended; and how long after it the workers are awake."""
    place, work, span = 0, 0.0, 0.0
    while place < len(log):
        size, tasks = min(log[place], log[place + 1]), log[place + 1]
        times = log[place + 2 : place + 3 + tasks]
        gap = (times[0] - ended) * tick
        awake = WAKING if gap > IDLE else awake - gap
        starts = np.zeros(size)
        for member in range(1, size):  # each level of the tree wakes the next
            starts[member] = max(HANDOVER, awake + WAKING * (int(np.log2(member + 1)) - 1) * (awake > 0))
        seconds = _region(np.diff(times) * tick, starts)
        work, span, awake = work + (times[-1] - times[0]) * tick, span + seconds, awake - seconds
        place, ended = place + 3 + tasks, times[-1]
    return work, span, ended, awake


def _replay(recording: Recording, bandwidth: float) -> Projection:
    """No call is quicker than its traffic allows."""
    log, tick, ended, awake = recording.log, recording.tick, recording.began, WAKING
    total = serial = span = (recording.ended - recording.began) * tick
    for call in recording.calls:
        work, shared, ended, awake = _regions(log[call.first : call.end], tick, ended, awake)
        seconds = (call.ended - call.began) * tick
        serial -= work
        span += max(seconds - work + shared, min(call.traffic / bandwidth, seconds)) - seconds
    return Projection(total, serial, span)


def project(fit: Callable[[], object], cores: int, folds: int) -> Projection:
    """Folds run side by side on equal shares of the cores, but take turns in Python."""
    together = min(folds, cores)
    recording = record(fit, cores // together)
    work, serial, span = _replay(recording, BANDWIDTH / together)
    in_python = work - sum(call.ended - call.began for call in recording.calls) * recording.tick
    return Projection(work, serial, max(span / together, in_python))
