"""Machine code on disk: one checked file for each kernel, dtype, CPU and state of the sources."""

import contextlib
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

_SEAL_BYTES = hashlib.sha256().digest_size


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _source_digest() -> str | None:
    """A digest of kernels/, where all compiled code lives. None if the sources are not plain files."""
    try:
        sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py"))]
    except OSError:
        return None
    return _digest(b"\0".join([numba.__version__.encode(), *sources])) if sources else None


# Taken at import: a process that outlives an upgrade must not file its old code under the new sources.
_SOURCES = _source_digest()


class _File:
    """Stands in for Numba's index and data files, which have no checksum and are not written as one."""

    def __init__(self, folder: str, kernel: str, line: int) -> None:
        self._kernel, self._current = f"{kernel}.", f"{kernel}.{_SOURCES}."
        self._path = Path(folder, f"{self._current}{line}.nbc")

    def load(self, key: object) -> Any:
        """None unless the file is whole: LLVM aborts on damaged machine code, or runs it."""
        try:
            content = self._path.read_bytes()
        except OSError:
            return None
        seal, payload = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
        if seal != hashlib.sha256(payload).digest():
            return None
        saved_key, code = pickle.loads(payload)
        return code if saved_key == key else None

    def save(self, key: object, code: Any) -> None:
        payload = serialize.dumps((key, code))
        draft = self._path.with_suffix(f".{os.urandom(8).hex()}.tmp")
        try:
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)
        # A process that still wants one of these compiles it again. Other CPUs and Pythons keep theirs.
        for path in self._path.parent.iterdir():
            if path.name.startswith(self._kernel) and not path.name.startswith(self._current):
                path.unlink(missing_ok=True)


class _Cache(caching.FunctionCache):
    """Numba's choice of folder, with our files in it. Numba alone misses an edit to a callee's file."""

    def __init__(self, function: Callable[..., Any], variant: str, target: object) -> None:
        super().__init__(function)
        platform = _digest(repr((target, sys.implementation.cache_tag, function.__qualname__)).encode())
        kernel = f"{function.__module__.rpartition('.')[2]}.{function.__name__}.{variant}.{platform}"
        self._cache_file = _File(self.cache_path, kernel, function.__code__.co_firstlineno)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Numba would first import every implementation it has, for half a second. Only compiling needs them.
        return self._load_overload(signature, target_context)

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the next start-up
            super().save_overload(signature, data)


def cache_for(function: Callable[..., Any], variant: str, target: object) -> Any:
    """The cache for one compiled variant of a function; none if no folder can be written."""
    with contextlib.suppress(RuntimeError):
        if _SOURCES:
            return _Cache(function, variant, target)
    return caching.NullCache()
