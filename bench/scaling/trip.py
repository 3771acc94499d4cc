"""How far apart two threads' cores are. A virtual machine's can move while it runs."""

import time

import numpy as np

from fastsoftmax.kernels.runtime.compiler import FLOAT64, Indices, entry
from fastsoftmax.kernels.runtime.pool import _read, _write
from fastsoftmax.support.background import in_background

TRIPS = 20_000


@entry
def _answer(word: Indices, first: int) -> None:
    for count in range(first, 2 * TRIPS, 2):
        while _read(word) != count:
            pass
        _write(word, count + 1)


def round_trip() -> float:
    """Seconds. It needs two cores."""
    word, answer = np.zeros(1, np.int64), _answer[FLOAT64]
    other, began = in_background(lambda: answer(word, 1)), time.perf_counter()
    answer(word, 0)
    other.result()
    return (time.perf_counter() - began) / TRIPS
