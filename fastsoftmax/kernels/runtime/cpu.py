"""The instruction sets and registers that kernels are compiled for."""

import functools

import numba
from llvmlite import binding
from numba.core import codegen


@functools.cache
def cpu_features() -> frozenset[str]:
    """The instruction sets Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can limit."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = codegen.get_host_cpu_features()
    return frozenset(name[1:] for name in features.split(",") if name.startswith("+"))


ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))
VECTOR_BYTES = 64 if "avx512f" in cpu_features() else 32 if "avx" in cpu_features() else 16
REGISTERS = 32 if ARM or VECTOR_BYTES == 64 else 16


def lanes_of(itemsize: int) -> int:
    """Lanes in a vector. Kernels count on four, so on 128-bit CPUs a float64 vector is two registers."""
    return max(4, VECTOR_BYTES // itemsize)


LINE_BYTES = 64
