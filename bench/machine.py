"""The machine: its name, the threads that every contender gets, and its limit for each case."""

import math
import os
import platform
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
from llvmlite import binding

from fastsoftmax.kernels.runtime import cpu

from .cases import Case

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
THREADS = min(CORES, numba.config.NUMBA_NUM_THREADS)

# How many arrays the size of its first input a memory-bound kernel reads plus writes. The rest are bound
# by their two matrix products.
ARRAYS_MOVED = {
    "softmax": 2,
    "log_softmax": 2,
    "logsumexp": 1,
    "cross_entropy": 1,
    "cross_entropy_gradient": 2,
    "cross_entropy_with_gradient": 2,
    "predict_proba": 1,
    "estimator_predict_proba": 1,
    "causal_softmax": 2,
    "softmax_backward": 3,
    "sgd_update": 5,
    "adam_update": 7,
}
# Below this a copy is over before a second thread wakes.
THREADED_COPY_BYTES = 1 << 20
# Wide enough for BLAS to reach its peak rate.
GEMM_WIDTH = 768


def cpu_name() -> str:
    """Return the processor's name, with its design and vector width, which a virtual machine's name omits."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    name = model[1] if model else platform.processor() or platform.machine()
    return f"{name} ({binding.get_host_cpu_name()}, {8 * cpu.VECTOR_BYTES}-bit vectors)"


def limit_name(case: Case) -> str:
    """Return the operation that bounds this case."""
    return "copy" if case.kernel in ARRAYS_MOVED else "gemm"


def limit(case: Case) -> Callable[[], object]:
    """Return a call that moves as many bytes, or does as many multiplications, as the case must."""
    size = math.prod(case.shape)
    if case.kernel in ARRAYS_MOVED:
        return _copy(np.ones(math.prod(case.shape[:2]) * ARRAYS_MOVED[case.kernel] // 2, case.dtype))
    products = 3 if case.kernel == "head_gradients" else 2
    left = np.ones((products * size // GEMM_WIDTH**2, GEMM_WIDTH), case.dtype)
    right, out = np.ones((GEMM_WIDTH, GEMM_WIDTH), case.dtype), np.empty_like(left)
    return lambda: np.matmul(left, right, out=out)


def _copy(source: np.ndarray) -> Callable[[], object]:
    out = np.empty_like(source)
    if source.nbytes < THREADED_COPY_BYTES:
        return lambda: np.copyto(out, source)
    pool = ThreadPoolExecutor(THREADS)
    outs, sources = np.array_split(out, THREADS), np.array_split(source, THREADS)
    return lambda: list(pool.map(np.copyto, outs, sources))
