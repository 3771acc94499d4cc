"""Files that are written whole or not at all, and archives of arrays that are checked as they are read."""

import contextlib
import math
import os
import shutil
import sys
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

PathLike: TypeAlias = str | os.PathLike[str]

# Archives are written uncompressed. One that has been compressed since may unpack to this much.
_MOST_GROWTH, _SPARE_BYTES = 100, 64 << 20


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an error."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device must stay what it is
        with Path(path).open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(OSError):  # there may be no old file, or no permissions to copy
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def save_arrays(path: PathLike, arrays: Mapping[str, ArrayLike]) -> None:
    """Write an .npz archive to exactly this path, atomically and without pickle."""
    plain: dict[str, Any] = {name: np.asarray(array) for name, array in arrays.items()}
    for name, array in plain.items():
        if array.dtype.hasobject:
            raise TypeError(f"{name} holds Python objects, which cannot be saved without pickle.")
    with replacing(path) as file:
        np.savez(file, **plain)


def load_arrays(path: PathLike) -> dict[str, NDArray[Any]]:
    """Read an .npz archive. One that is damaged, foreign or larger than it can be raises ValueError."""
    with Path(path).open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not an .npz archive.")
        try:
            with zipfile.ZipFile(file) as archive:
                members, size = archive.infolist(), os.fstat(file.fileno()).st_size
                claimed = sum(member.file_size for member in members)
                if claimed > _MOST_GROWTH * size + _SPARE_BYTES:
                    raise ValueError(f"its {size:,} bytes claim to hold {claimed:,}")
                return {each.filename.removesuffix(".npy"): _read_array(archive, each) for each in members}
        except MemoryError:
            raise
        except Exception as error:  # zipfile, its decompressors and NumPy's parser raise a dozen types
            raise ValueError(f"{path} is truncated, damaged or not an archive of arrays: {error}") from error


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    npy = np.lib.format
    with archive.open(member) as file:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        )
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError(f"{member.filename} holds pickled objects")
        # NumPy allocates what the header claims, and zipfile checks the CRC only at a member's last byte.
        if math.prod(shape) * max(dtype.itemsize, 1) != member.file_size - file.tell():
            raise ValueError(f"{member.filename} claims shape {shape}, but has {member.file_size:,} bytes")
        file.seek(0)
        array = npy.read_array(file, allow_pickle=False)
    if dtype.kind == "U" and (array.ravel().view(f"{dtype.byteorder}u4") > sys.maxunicode).any():
        raise ValueError(f"{member.filename} holds text that is not Unicode")
    return array
