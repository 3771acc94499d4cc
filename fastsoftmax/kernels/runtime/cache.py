"""Machine code on disk: one checked file for each kernel, dtype, platform and state of its sources."""

import contextlib
import functools
import hashlib
import os
import re
import stat
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba

from fastsoftmax.kernels.runtime import numba_internals

KERNELS = Path(__file__).parents[1]
# `make wheel` fills this in the wheel. Nothing else writes there.
PACKAGED = KERNELS / "machine_code"
_IMPORT = re.compile(r"from fastsoftmax\.kernels\.([\w.]+) import (\([^)]*\)|.*)")
_SEAL_BYTES = hashlib.sha256().digest_size
# A draft this old belongs to a process that was killed.
_DRAFT_SECONDS = 60
# Whatever the umask, nobody else may write to what is saved, or it would not be read again.
_FOLDER_MODE, _FILE_MODE = 0o755, 0o644


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _read_sources() -> dict[str, bytes]:
    """The modules of kernels/, where all compiled code lives. Empty if they are not plain files."""
    try:
        return {
            ".".join(path.relative_to(KERNELS).with_suffix("").parts): path.read_bytes()
            for path in KERNELS.rglob("[!.]*.py")
        }
    except OSError:
        return {}


# Read at import: a process that outlives an upgrade must not file its old code under the new sources.
_SOURCES = _read_sources()


@functools.cache
def _imported_by(module: str) -> set[str]:
    """A pattern finds them, for parsing the sources would add a tenth of a second to every start."""
    found = set()
    for package, names in _IMPORT.findall(_SOURCES[module].decode()):
        found |= {package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))}
    return found & _SOURCES.keys()


def reached_from(module: str) -> set[str]:
    """A module of kernels/, and all there that it imports, directly or not."""
    reached, newest = {module}, {module}
    while newest:
        newest = set().union(*map(_imported_by, newest)) - reached
        reached |= newest
    return reached


@functools.cache
def _source_digest(module: str) -> str:
    return _digest(b"\0".join(_SOURCES[each] for each in sorted(reached_from(module))))


def platform() -> str | None:
    """A digest of all else that machine code depends on, or None if none can be kept."""
    if (target := numba_internals.target()) is None or not _SOURCES:
        return None
    # Windows has no abiflags, and its cache tag is the same with and without the GIL.
    free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    python = sys.implementation.cache_tag, getattr(sys, "abiflags", ""), free_threaded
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


def _readable_folders() -> list[Path]:
    """They need not be writable, as in an image that another user built, nor this installation's."""
    folders = [PACKAGED, *_own_folders()]
    with contextlib.suppress(OSError):
        folders += sorted(set(folders[-1].parent.glob("fastsoftmax-*")) - set(folders))
    return folders


def _is_trusted(status: os.stat_result) -> bool:
    """Whether only this user, root and those who can change the package's source can change a file or folder.

    Loading a cache file runs its code. Windows reports no owners, so there everything is trusted.
    """
    if sys.platform == "win32":
        return True
    package = KERNELS.stat()
    if status.st_uid not in (0, os.geteuid(), package.st_uid):
        return False
    if package.st_mode & stat.S_IWOTH:
        return True
    if status.st_mode & stat.S_IWOTH:
        return False
    if status.st_mode & stat.S_IWGRP:
        return bool(package.st_mode & stat.S_IWGRP) and status.st_gid == package.st_gid
    return True


def _read_trusted(folder: Path, name: str) -> bytes:
    """A file's content, or nothing unless it and its folder are trusted.

    Each is judged once it is open, so neither can be swapped between the check and the read.
    """
    if sys.platform == "win32":
        return (folder / name).read_bytes()
    with contextlib.ExitStack() as opened:
        # In a shared place, anyone can make a link under the folder's name.
        place = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        opened.callback(os.close, place)
        if not _is_trusted(os.fstat(place)):
            return b""
        descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK, dir_fd=place)  # a pipe would wait for ever
        opened.callback(os.close, descriptor)
        status = os.fstat(descriptor)
        if not (stat.S_ISREG(status.st_mode) and _is_trusted(status)):
            return b""
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            return file.read()


def _folders_to_write() -> Iterator[Path]:
    """Our own. If somebody else has the last one's name, then a stand-in from before, or a new one."""
    folders = _own_folders()
    yield from folders
    parent, prefix = folders[-1].parent, f"{folders[-1].name}-"
    if parent != KERNELS and os.path.lexists(folders[-1]):
        with contextlib.suppress(OSError):
            yield from sorted(parent.glob(f"{prefix}*"))
        yield parent / f"{prefix}{os.urandom(8).hex()}"


@functools.cache
def writable_folder() -> Path | None:
    """The first that can be written, and whose files will be read again."""
    for folder in _folders_to_write():
        with contextlib.suppress(OSError):
            folder.mkdir(_FOLDER_MODE, parents=True, exist_ok=True)
            status = folder.lstat()
            if stat.S_ISDIR(status.st_mode) and _is_trusted(status):
                tempfile.TemporaryFile(dir=folder).close()
                return folder
    return None


class CodeFile:
    """One kernel's code for one dtype."""

    def __init__(self, function: Callable[..., Any], dtype: str) -> None:
        module = function.__module__.removeprefix("fastsoftmax.kernels.")
        # Code from any other source is not kept, for nothing would show that it is stale.
        is_ours = function.__module__.startswith("fastsoftmax.kernels.") and module in _SOURCES
        self._platform = platform() if is_ours else None
        self._kernel = f"{module}.{function.__name__}.{dtype}.{self._platform}."
        self._name = f"{self._kernel}{_source_digest(module) if is_ours else None}.nbc"

    def _seal(self, code: bytes) -> bytes:
        return hashlib.sha256(self._name.encode() + code).digest()

    def find(self) -> tuple[Path, bytes] | None:
        """The first file that is trusted and whole, and its code. LLVM aborts on damaged code, or runs it."""
        if not self._platform:
            return None
        for folder in _readable_folders():
            with contextlib.suppress(OSError):
                content = _read_trusted(folder, self._name)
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
                draft.touch(_FILE_MODE, exist_ok=False)
                draft.write_bytes(self._seal(code) + code)
                draft.replace(folder / self._name)
            finally:
                draft.unlink(missing_ok=True)
            # A process that still wants one of these compiles it again. Other platforms keep theirs.
            for path in folder.iterdir():
                is_dead = (
                    path.name.endswith(".nbc.tmp") and time.time() - path.stat().st_mtime > _DRAFT_SECONDS
                )
                is_outdated = path.name.startswith(self._kernel) and path.name != self._name
                is_orphan = path.suffix == ".nbc" and path.name.rsplit(".", 5)[0] not in _SOURCES
                if is_dead or is_outdated or is_orphan:
                    path.unlink(missing_ok=True)
