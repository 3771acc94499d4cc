"""Files that are written whole or not at all, and archives of arrays that are checked as they are read."""

import contextlib
import math
import os
import shutil
import sys
import time
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from fastsoftmax.support.arrays import Array

PathLike: TypeAlias = str | os.PathLike[str]

# Archives are written uncompressed. One that has been compressed since may unpack to this much.
_MOST_GROWTH, _SPARE_BYTES = 100, 64 << 20
_DRAFTS, _NEW_SECONDS = ".fastsoftmax-*.tmp", 10


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an error."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device must stay what it is
        with Path(path).open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    _clear_dead_drafts(target.parent)
    draft = target.with_name(_DRAFTS.replace("*", uuid.uuid4().hex))
    try:
        with contextlib.ExitStack() as held:
            with draft.open("xb") as file:
                held.callback(os.close, lock := os.dup(file.fileno()))
                with contextlib.suppress(OSError):
                    _lock(lock, shared=False)
                with contextlib.suppress(OSError):  # there may be no old file, or no permissions to copy
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            if sys.platform == "win32":  # it cannot rename an open file
                held.close()
            draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _lock(descriptor: int, *, shared: bool) -> None:
    """Until it is closed, or its process dies. Windows needs none, for it cannot delete an open file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


def _clear_dead_drafts(folder: Path) -> None:
    """Those that nobody holds. An empty one may be so new that its writer has yet to lock it."""
    with contextlib.suppress(OSError):
        for draft in list(folder.glob(_DRAFTS)):
            with contextlib.suppress(OSError):
                if draft.is_file() and (
                    draft.stat().st_size or time.time() - draft.stat().st_mtime > _NEW_SECONDS
                ):
                    with draft.open("rb") as file:
                        _lock(file.fileno(), shared=True)
                    draft.unlink()


def save_arrays(path: PathLike, arrays: Mapping[str, ArrayLike]) -> None:
    """Write an .npz archive to exactly this path, atomically and without pickle."""
    plain: dict[str, Any] = {name: np.asarray(array) for name, array in arrays.items()}
    for name, array in plain.items():
        if array.dtype.hasobject:
            raise TypeError(f"{name} holds Python objects, which cannot be saved without pickle.")
    with replacing(path) as file:
        np.savez(file, **plain)


def load_arrays(path: PathLike) -> dict[str, Array]:
    """Read an .npz archive. One that is damaged, foreign or larger than it can be raises ValueError."""
    with Path(path).open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not an .npz archive.")
        try:
            with zipfile.ZipFile(file) as archive:
                check_claims(archive, _MOST_GROWTH * os.fstat(file.fileno()).st_size + _SPARE_BYTES)
                return {
                    each.filename.removesuffix(".npy"): _read_array(archive, each)
                    for each in archive.infolist()
                }
        except MemoryError:
            raise
        except Exception as error:  # zipfile, its decompressors and NumPy's parser raise a dozen types
            raise ValueError(f"{path} is truncated, damaged or not an archive of arrays: {error}") from error


def check_claims(archive: zipfile.ZipFile, most_bytes: int) -> int:
    """The bytes that the arrays unpack to, once each header is found to match its array's size."""
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    claimed = sum(member.file_size for member in members)
    if claimed > most_bytes:
        raise ValueError(f"its arrays claim to hold {claimed:,} bytes, more than the file can hold")
    for member in members:
        with archive.open(member) as file:
            old = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
            size = member.file_size - file.tell()
        # NumPy allocates what the header claims, and zipfile checks the CRC only at a member's last byte.
        # A pickle has no fixed size, and is never read.
        if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) != size:
            raise ValueError(f"{member.filename} claims shape {shape}, but has {size:,} bytes")
    return claimed


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    if not member.filename.endswith(".npy"):
        raise ValueError(f"{member.filename} is not an array")
    with archive.open(member) as file:
        array = npy.read_array(file, allow_pickle=False)
    if array.dtype.kind == "U" and (array.ravel().view(f"{array.dtype.byteorder}u4") > sys.maxunicode).any():
        raise ValueError(f"{member.filename} holds text that is not Unicode")
    return array
