"""Read IDX files, and folders of them laid out like MNIST."""

import gzip
import io
import math
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.tables.readers.arrays import as_rows
from fastsoftmax.tables.readers.faults import unzipping
from fastsoftmax.tables.readers.limits import MAX_GZIP_RATIO
from fastsoftmax.tables.readers.records import Data
from fastsoftmax.tables.readers.text import is_gzipped

# The first three bytes of a file give its element type; the fourth counts its dimensions.
DTYPES = {
    b"\0\0\x08": "u1",
    b"\0\0\x09": "i1",
    b"\0\0\x0b": ">i2",
    b"\0\0\x0c": ">i4",
    b"\0\0\x0d": ">f4",
    b"\0\0\x0e": ">f8",
}
CHUNK_BYTES = 1 << 20
# Names that start with a dot are other programs' records, such as macOS's "._" files.
FILE_NAME = re.compile(
    r"(?!\.)(?P<prefix>.*?)(?P<split>train|t10k|test)[-_.](?P<role>images|labels)[-_.]idx\d[-_.]ubyte(\.gz)?",
    re.IGNORECASE,
)


def files_in(folder: Path) -> list[Path]:
    """Return the folder's files that are named like MNIST's."""
    return [path for path in folder.iterdir() if FILE_NAME.fullmatch(path.name)]


def read_split(folder: Path, split: str) -> Data | None:
    """Read a folder's "train" or "test" pair, if it has that one."""
    pair = _find_pairs(folder).get(split)
    if pair is None:
        return None
    images, labels = read_images(pair["images"]), read_idx(pair["labels"])
    if labels.ndim != 1:
        raise ValueError(f"{pair['labels']} has shape {labels.shape}, but labels need one axis.")
    if len(images.X) != len(labels):
        raise ValueError(
            f"{pair['images']} has {len(images.X):,} images, but {pair['labels'].name} has {len(labels):,} "
            "labels. Use files from one data set."
        )
    return images._replace(y=labels)


def read_images(path: Path) -> Data:
    """Read each image as one row. Unsigned bytes are pixels, and become float32 divided by 255."""
    images = read_idx(path)
    if images.ndim < 2:
        raise ValueError(f"{path} has shape {images.shape}, but images need two or more axes.")
    return as_rows(path, np.divide(images, 255, dtype=np.float32) if images.dtype == np.uint8 else images)


def read_idx(path: Path) -> Array:
    """Return the array in one IDX file, in native byte order. The content, not the name, shows gzip."""
    size = path.stat().st_size
    if is_gzipped(path):
        with unzipping(path), gzip.open(path) as stream:
            return _read_array(stream, path, max_bytes=size * MAX_GZIP_RATIO)
    with path.open("rb") as file:
        return _read_array(file, path, max_bytes=size)


def _read_header(stream: io.BufferedIOBase, path: Path) -> tuple[np.dtype[Any], tuple[int, ...]]:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:3] not in DTYPES or magic[3] == 0:
        raise ValueError(f"{path} is not an IDX file: it starts with {magic!r}.")
    sizes = struct.Struct(f">{magic[3]}I")
    header = stream.read(sizes.size)
    if len(header) < sizes.size:
        raise ValueError(f"{path} is truncated: it ends inside its header. Download it again.")
    return np.dtype(DTYPES[magic[:3]]), sizes.unpack(header)


def _read_array(stream: io.BufferedIOBase, path: Path, max_bytes: int) -> Array:
    dtype, shape = _read_header(stream, path)
    claimed = math.prod(shape) * dtype.itemsize
    claim = f"its header gives shape {shape}, which takes {claimed:,} bytes"
    if claimed == 0:
        raise ValueError(f"{path} is empty: its header gives shape {shape}.")
    if claimed > max_bytes:
        raise ValueError(f"{path} is truncated or damaged: {claim}, more than the file can hold.")

    # Memory grows with the bytes that arrive, never with the claim. Reading to the end checks gzip's CRC.
    data = bytearray()
    while len(data) <= claimed and (chunk := stream.read(CHUNK_BYTES)):
        data += chunk
    if len(data) < claimed:
        raise ValueError(f"{path} is truncated: {claim}, but {len(data):,} follow. Download it again.")
    if len(data) > claimed:
        raise ValueError(f"{path} is damaged: {claim}, but more follow. Download it again.")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _find_pairs(folder: Path) -> dict[str, dict[str, Path]]:
    """Return the files by split ("train", "test") and then by role ("images", "labels")."""
    pairs: dict[str, dict[str, Path]] = {}
    prefixes = set()
    # In this order a plain file comes before its gzipped copy, and is the one that is read.
    for path in sorted(folder.iterdir()):
        if (name := FILE_NAME.fullmatch(path.name)) and path.is_file():
            split = "train" if name["split"].lower() == "train" else "test"
            pairs.setdefault(split, {}).setdefault(name["role"].lower(), path)
            prefixes.add(name["prefix"])

    if len(prefixes) > 1:
        patterns = ", ".join(f"{prefix or 'train-'}*" for prefix in sorted(prefixes))
        raise ValueError(f"{folder} holds several data sets ({patterns}). Give each its own folder.")
    if "train" not in pairs:
        raise ValueError(
            f"{folder} has no training files. Expected names like train-images-idx3-ubyte and "
            "train-labels-idx1-ubyte, gzipped or not."
        )
    for split, pair in pairs.items():
        for role, partner in (("images", "labels"), ("labels", "images")):
            if role not in pair:
                raise ValueError(f"{folder} has {pair[partner].name}, but no {split} {role} to go with it.")
    return pairs
