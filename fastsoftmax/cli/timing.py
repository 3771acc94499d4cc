"""Time calls against each other."""

import contextvars
import functools
import math
import time
from collections.abc import Callable, Sequence

from fastsoftmax.kernels.runtime.threads import using_threads


def on_threads(count: int, call: Callable[[], object]) -> Callable[[], object]:
    """The call, with its count of threads set beforehand so that setting it is not timed."""
    with using_threads(count):
        return functools.partial(contextvars.copy_context().run, call)


def fastest(
    calls: Sequence[Callable[[], object]], turns: int, seconds: float, pause: float = 0
) -> list[float]:
    """Return each call's best time. They take turns of `seconds`, so a busy spell hits them all."""
    best = [math.inf] * len(calls)
    for _ in range(turns):
        for index, call in enumerate(calls):
            time.sleep(pause)
            end = time.perf_counter() + seconds
            while True:
                began = time.perf_counter()
                call()
                ended = time.perf_counter()
                best[index] = min(best[index], ended - began)
                if ended >= end:
                    break
    return best
