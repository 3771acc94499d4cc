"""The bytes and lines of a file, gzipped or not."""

import gzip
from collections.abc import Generator
from pathlib import Path

from fastsoftmax.files.faults import decoding, unzipping
from fastsoftmax.files.limits import MAX_LINE_LENGTH

GZIP_MAGIC = b"\x1f\x8b"


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == GZIP_MAGIC


def first_bytes(path: Path, count: int) -> bytes:
    """Return the start of the file's content."""
    opener = gzip.open if is_gzipped(path) else open
    with decoding(path, "gzip"), opener(path, "rb") as file:
        return file.read(count)


def read_lines(path: Path) -> Generator[str]:
    """Yield the lines of UTF-8 text, with their endings."""
    opener = gzip.open if is_gzipped(path) else open
    try:
        with unzipping(path), opener(path, "rt", encoding="utf-8-sig") as file:
            while line := file.readline(MAX_LINE_LENGTH):
                if len(line) == MAX_LINE_LENGTH:
                    raise ValueError(f"{path} has a line of {MAX_LINE_LENGTH:,} characters or more.")
                if "\0" in line:
                    raise UnicodeError
                yield line
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text, nor IDX, .npy, .npz or Parquet. Save a table as 'CSV UTF-8'."
        ) from error
