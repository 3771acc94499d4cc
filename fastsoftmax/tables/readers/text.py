"""The bytes and lines of a file, gzipped or not."""

import functools
import gzip
import io
from collections.abc import Generator
from pathlib import Path
from typing import Any

from fastsoftmax.support.spelling import spelled
from fastsoftmax.tables.readers.faults import decoding, unzipping
from fastsoftmax.tables.readers.limits import (
    MAX_BLANK_LINES,
    MAX_LINE_LENGTH,
    MAX_TEXT_RATIO,
    SPARE_TEXT_BYTES,
)

GZIP_MAGIC = b"\x1f\x8b"


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == GZIP_MAGIC


def first_bytes(path: Path, count: int) -> bytes:
    """Return the start of the file's content."""
    opener = gzip.open if is_gzipped(path) else open
    with decoding(path, "gzip"), opener(path, "rb") as file:
        return file.read(count)


def check_expansion(path: Path) -> None:
    """Refuse gzipped text that unpacks to more than any real table does."""
    if is_gzipped(path):
        status = path.stat()
        _check_expansion(path, status.st_size, status.st_mtime_ns)


@functools.lru_cache
def _check_expansion(path: Path, size: int, version: int) -> None:
    """The length that gzip records is only that of the last member, modulo 4 GiB, so this unpacks it all."""
    left = MAX_TEXT_RATIO * size + SPARE_TEXT_BYTES
    with unzipping(path), gzip.open(path) as file:
        while piece := file.read(1 << 20):
            if (left := left - len(piece)) < 0:
                raise ValueError(
                    f"{path} unpacks to over {MAX_TEXT_RATIO} times its size plus {SPARE_TEXT_BYTES >> 20} "
                    "MiB, which is the limit for gzipped text. If that is right, unpack it first."
                )


def read_lines(path: Path, encoding: str | None = None, content: bytes | None = None) -> Generator[str]:
    """Yield the lines of the file, or of `content`, with their endings. A byte-order mark is dropped."""
    opener, blank = gzip.open if is_gzipped(path) else open, 0
    try:
        source: Any = opener(path, "rb") if content is None else io.BytesIO(content)
        with unzipping(path), io.TextIOWrapper(source, encoding or "utf-8") as file:
            while line := file.readline(MAX_LINE_LENGTH):
                if len(line) == MAX_LINE_LENGTH:
                    raise ValueError(f"{path} has a line of {MAX_LINE_LENGTH:,} characters or more.")
                if "\0" in line:
                    raise UnicodeError
                if (blank := 0 if line.lstrip(" \t\n,;|") else blank + 1) > MAX_BLANK_LINES:
                    raise ValueError(
                        f"{path} has over {MAX_BLANK_LINES:,} empty lines in a row. Delete them."
                    )
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding or 'UTF-8'} text, nor IDX, .npy, .npz or Parquet. Name its encoding, "
            f"as in {spelled('encoding', 'cp1252')} or {spelled('encoding', 'utf-16')}, "
            "or save the table as 'CSV UTF-8'."
        ) from error
