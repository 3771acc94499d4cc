"""Machine code on disk: one checked file for each kernel, dtype, platform and state of the sources."""

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba

from fastsoftmax.kernels.runtime import numba_internals

KERNELS = Path(__file__).parents[1]
# `make wheel` fills this in the wheel. Nothing else writes there.
PACKAGED = KERNELS / "machine_code"
_SEAL_BYTES = hashlib.sha256().digest_size
# A draft this old belongs to a process that was killed.
_DRAFT_SECONDS = 60


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _source_digest() -> str | None:
    """A digest of kernels/, where all compiled code lives. None if the sources are not plain files."""
    try:
        sources = [path.read_bytes() for path in sorted(KERNELS.rglob("[!.]*.py"))]
    except OSError:
        return None
    return _digest(b"\0".join(sources)) if sources else None


# Taken at import: a process that outlives an upgrade must not file its old code under the new sources.
_SOURCES = _source_digest()


def platform() -> str | None:
    """A digest of all else that machine code depends on, or None if none can be kept."""
    if (target := numba_internals.target()) is None or _SOURCES is None:
        return None
    python = sys.implementation.cache_tag, getattr(sys, "abiflags", "")
    options = (getattr(numba.config, name, None) for name in ("OPT", "BOUNDSCHECK", "DEBUGINFO_DEFAULT"))
    return _digest(
        repr((target, python, numba.__version__, llvmlite.__version__, *map(str, options))).encode()
    )


def _own_folders() -> list[Path]:
    """Where this installation may write, best first. Each has its own, so none clears another's files."""
    own = f"fastsoftmax-{_digest(os.fsencode(KERNELS))}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, own)]
    folders = [KERNELS / "__pycache__"]
    with contextlib.suppress(RuntimeError):  # there may be no home
        home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
        folders.append(Path(home, "fastsoftmax", own))
    return folders


@functools.cache
def _readable_folders() -> list[Path]:
    """They need not be writable, as in an image that another user built, nor this installation's."""
    folders = [PACKAGED, *_own_folders()]
    with contextlib.suppress(OSError):
        trusted = 0, KERNELS.stat().st_uid, getattr(os, "getuid", int)()  # for this code is run
        folders += sorted(
            each for each in folders[-1].parent.glob("fastsoftmax-*") if each.stat().st_uid in trusted
        )
    return folders


@functools.cache
def writable_folder() -> Path | None:
    for folder in _own_folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


class CodeFile:
    """One kernel's code for one dtype."""

    def __init__(self, function: Callable[..., Any], dtype: str) -> None:
        module, self._platform = function.__module__.removeprefix("fastsoftmax.kernels."), platform()
        self._kernel = f"{module}.{function.__name__}.{dtype}.{self._platform}."
        self._name = f"{self._kernel}{_SOURCES}.nbc"
        if not function.__module__.startswith("fastsoftmax.kernels."):  # the digest does not cover its source
            self._platform = None

    def _seal(self, code: bytes) -> bytes:
        return hashlib.sha256(self._name.encode() + code).digest()

    def find(self) -> tuple[Path, bytes] | None:
        """The first file that is whole, and its code. LLVM aborts on damaged machine code, or runs it."""
        for folder in _readable_folders() if self._platform else ():
            with contextlib.suppress(OSError):
                content = (folder / self._name).read_bytes()
                if content[:_SEAL_BYTES] == self._seal(code := content[_SEAL_BYTES:]):
                    return folder / self._name, code
        return None

    def load(self) -> bytes | None:
        return None if (found := self.find()) is None else found[1]

    def save(self, code: bytes) -> None:
        """A full disk costs only the next start-up."""
        if not self._platform or (folder := writable_folder()) is None:
            return
        draft = folder / f"{os.urandom(8).hex()}.nbc.tmp"
        with contextlib.suppress(OSError):
            try:
                draft.write_bytes(self._seal(code) + code)
                draft.replace(folder / self._name)
            finally:
                draft.unlink(missing_ok=True)
            # A process that still wants one of these compiles it again. Other platforms keep theirs.
            for path in folder.iterdir():
                is_dead = (
                    path.name.endswith(".nbc.tmp") and time.time() - path.stat().st_mtime > _DRAFT_SECONDS
                )
                if is_dead or (path.name.startswith(self._kernel) and path.name != self._name):
                    path.unlink(missing_ok=True)
