"""What work costs, and how long work is cut into short calls."""

from collections.abc import Iterator

# Work is counted in multiply-adds, of which a core does some 50,000 a microsecond.
EXP_WORK = 32
MEMORY_WORK = 16
# The work that a call from Python is worth.
PYTHON_WORK = 100_000
# Handing work to another thread costs about a microsecond, and much more if it has gone to sleep.
THREAD_WORK = 500_000
# Ctrl-C is noticed between compiled calls, so a long job returns to Python after this much work.
CALL_WORK = 20_000_000_000


def spans(count: int, work_each: float, multiple: int = 1) -> Iterator[tuple[int, int]]:
    """Cut `count` items into (first, end) ranges of one compiled call each, in multiples of so many."""
    step = max(1, int(CALL_WORK / max(work_each * multiple, 1))) * multiple
    return ((first, min(first + step, count)) for first in range(0, count, step))
