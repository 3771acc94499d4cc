"""How many threads a call may use, and how many its work repays."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from typing import Any

import numba

from fastsoftmax.kernels.runtime import costs

MOST_THREADS = 1024

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _quota(*files: Path) -> float:
    with contextlib.suppress(OSError, ValueError):  # "max" means no quota, as does -1
        quota, period = map(int, " ".join(file.read_text() for file in files).split())
        if quota > 0:
            return math.ceil(quota / period)
    return math.inf


def _container_cores() -> float:
    """The cores' worth of CPU time that this process's cgroup and those above it allow, in version 2 or 1."""
    groups = {PurePosixPath()}
    with contextlib.suppress(OSError, ValueError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                groups |= {group, *group.parents}
    version_1 = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min(
        min(
            _quota(CGROUPS / group / "cpu.max"),
            _quota(*(CGROUPS / "cpu" / group / name for name in version_1)),
        )
        for group in groups
    )


@functools.cache
def default_threads() -> int:
    """NUMBA_NUM_THREADS if set; else the cores that affinity, a quota and OMP_NUM_THREADS allow."""
    if "NUMBA_NUM_THREADS" in os.environ:
        return int(numba.config.NUMBA_NUM_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(min(cores, _container_cores(), int(asked) if asked.isdecimal() else math.inf)) or 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=default_threads.cache_clear)  # a pool may pin its workers to cores

_limit: ContextVar[int | None] = ContextVar("fastsoftmax_threads", default=None)


@contextlib.contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Set the thread count for the calling thread's kernels. None keeps the present count."""
    token = _limit.set(threads or _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


def thread_count() -> int:
    """The most threads that a kernel called from here may use."""
    threads = _limit.get()
    if threads is None:
        threads = default_threads()
        # numba.get_num_threads() starts Numba's pool, and takes locks that a fork can leave held for ever.
        numbas_pool: Any = sys.modules.get("numba.np.ufunc.parallel")
        if getattr(numbas_pool, "_is_initialized", False):
            threads = min(threads, max(1, numbas_pool._get_num_threads()))
    return min(threads, MOST_THREADS)


def threads_for(work: float) -> int:
    """How many threads this much work repays."""
    return max(1, min(thread_count(), int(work // costs.THREAD_WORK)))
