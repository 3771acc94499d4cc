"""Peak memory as the C allocator sees it. tracemalloc alone misses the kernels' scratch memory."""

import ctypes
import threading
import tracemalloc
from contextlib import contextmanager

import pytest

POLL_SECONDS = 1e-4


class _Usage(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = (
        ("_0", ctypes.c_size_t * 4),
        ("hblkhd", ctypes.c_size_t),
        ("_1", ctypes.c_size_t * 2),
        ("uordblks", ctypes.c_size_t),
        ("_2", ctypes.c_size_t * 2),
    )


def _allocated():
    """Bytes that malloc has handed out, whether or not they have been touched."""
    try:
        mallinfo = ctypes.CDLL(None).mallinfo2
    except (AttributeError, TypeError):
        pytest.skip("measuring native memory needs glibc 2.33")
    mallinfo.restype = _Usage
    usage = mallinfo()
    return usage.uordblks + usage.hblkhd


@contextmanager
def peak_memory(every=POLL_SECONDS):
    """Yield a list that receives the most bytes in use at once by what the block allocates.

    A thread polls malloc while the kernels run, and tracemalloc catches arrays that live between two polls.
    """
    before, finished, peak = _allocated(), threading.Event(), []
    highest = before

    def watch():
        nonlocal highest
        while not finished.wait(every):
            highest = max(highest, _allocated())

    watcher = threading.Thread(target=watch)
    tracemalloc.start()
    watcher.start()
    try:
        yield peak
        peak.append(max(max(highest, _allocated()) - before, tracemalloc.get_traced_memory()[1]))
    finally:
        finished.set()
        watcher.join()
        tracemalloc.stop()
