"""How many threads a call may use, and how many its work repays."""

import contextlib
import ctypes
import functools
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path, PurePosixPath

import numba

from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.numba_internals import thread_limit

MOST_THREADS = 1024
_BINDING = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"}
# Dask sets this together with OMP_NUM_THREADS.
_DASK_MARK = "MALLOC_TRIM_THRESHOLD_"
_AT_IMPORT = {name: os.environ[name] for name in (_DASK_MARK, "OMP_NUM_THREADS") if name in os.environ}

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


def _openmp_places() -> list[set[int]]:
    """The sets of cores that loaded OpenMP libraries bind threads to. They bind the first as they load."""
    places: list[set[int]] = []
    if os.environ.keys() & _BINDING:
        with contextlib.suppress(OSError):
            for path in set(re.findall(r"/\S*/lib[gi]?omp\S*", Path("/proc/self/maps").read_text())):
                with contextlib.suppress(OSError, AttributeError):
                    library = ctypes.CDLL(path)
                    for place in range(library.omp_get_num_places()):
                        cores = (ctypes.c_int * library.omp_get_place_num_procs(place))()
                        library.omp_get_place_proc_ids(place, cores)
                        places.append(set(cores))
    return places


def _affinity() -> set[int]:
    """The cores of this thread and the main one, and of the whole process if OpenMP has bound that."""
    own, main, places = set(os.sched_getaffinity(0)), set(os.sched_getaffinity(os.getpid())), _openmp_places()
    cores = own | main
    return cores.union(*places) if main in places and not _Fork.happened else cores


@contextlib.contextmanager
def on_every_core() -> Iterator[None]:
    """For starting threads, which inherit the starter's affinity."""
    if not hasattr(os, "sched_getaffinity") or (own := os.sched_getaffinity(0)) == (every := _affinity()):
        yield
        return
    os.sched_setaffinity(0, every)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)


@functools.cache
def usable_cores() -> int:
    """By affinity and any quota. More threads than this would only wait for each other."""
    cores = len(_affinity()) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(cores, _container_cores(), MOST_THREADS))


def _users_environment() -> Mapping[str, str]:
    """A Dask client that starts workers sets OMP_NUM_THREADS for them, but in its own process."""
    if (
        _DASK_MARK not in os.environ
        or "distributed" not in sys.modules
        or sys.modules["multiprocessing"].parent_process()
        or os.environ.get("OMP_NUM_THREADS") != "1"
    ):
        return os.environ
    if _DASK_MARK not in _AT_IMPORT:
        return _AT_IMPORT
    with contextlib.suppress(OSError):
        return dict(
            os.fsdecode(each).partition("=")[::2]
            for each in Path("/proc/self/environ").read_bytes().split(b"\0")
        )
    return {}


@functools.cache
def default_threads() -> int:
    """NUMBA_NUM_THREADS if set; else OMP_NUM_THREADS; else every core."""
    if "NUMBA_NUM_THREADS" in os.environ:
        return int(numba.config.NUMBA_NUM_THREADS)
    # OpenMP takes a list, with a count for each level of nested teams.
    asked = _users_environment().get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(int(asked), 1) if asked.isdecimal() else usable_cores()


class _Fork:
    happened = False


def _after_fork() -> None:
    """A pool may pin its workers to cores."""
    _Fork.happened = True
    usable_cores.cache_clear()
    default_threads.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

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
        # Numba's own most may come from a bound thread's affinity, so only a lower limit is the user's.
        if (limit := thread_limit()) is not None and limit < numba.config.NUMBA_NUM_THREADS:
            threads = min(threads, limit)
    return min(threads, usable_cores())


def threads_for(work: float) -> int:
    """How many threads this much work repays."""
    return max(1, min(thread_count(), int(work // costs.THREAD_WORK)))
