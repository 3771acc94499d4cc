"""The instruction sets and registers that kernels are compiled for."""

import contextlib
from typing import NamedTuple

import numba
from llvmlite import binding

_SSE = frozenset({"sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16", "sahf"})
_AVX2 = _SSE | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
# Every CPU that has a level's instruction sets gets that level's code, so one cache or wheel serves them all.
LEVELS = {
    "x86-64-v4": _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    "x86-64-v3": _AVX2,
}


class Target(NamedTuple):
    """As LLVM spells them."""

    name: str
    features: str


def spelled(features: frozenset[str]) -> str:
    return ",".join(f"+{name}" for name in sorted(features))


def _allowed_features() -> frozenset[str]:
    """The host's, unless NUMBA_CPU_NAME, NUMBA_CPU_FEATURES or NUMBA_ENABLE_AVX say otherwise."""
    features, banned = numba.config.CPU_FEATURES, tuple[str, ...]()
    if features is None:
        features = ""
        banned = () if numba.config.ENABLE_AVX else ("+avx", "+fma", "+f16c", "+vaes", "+vpclmul")
        with contextlib.suppress(RuntimeError):  # LLVM cannot ask on every system
            features = binding.get_host_cpu_features().flatten()
    return frozenset(
        name[1:] for name in features.split(",") if name.startswith("+") and not name.startswith(banned)
    )


_allowed = _allowed_features()
_name, FEATURES = next((level for level in LEVELS.items() if level[1] <= _allowed), ("generic", _allowed))
TARGET = Target(_name, spelled(FEATURES))
ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))
VECTOR_BYTES = 64 if "avx512f" in FEATURES else 32 if "avx" in FEATURES else 16
REGISTERS = 32 if ARM or VECTOR_BYTES == 64 else 16
LINE_BYTES = 64


def lanes_of(itemsize: int) -> int:
    """Lanes in a vector. Kernels count on four, so on 128-bit CPUs a float64 vector is two registers."""
    return max(4, VECTOR_BYTES // itemsize)
