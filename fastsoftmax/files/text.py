"""The bytes and lines of a file, gzipped or not."""

import gzip
import zlib
from collections.abc import Generator
from pathlib import Path

from fastsoftmax.files.limits import MAX_LABEL_LENGTH, MAX_LINE_LENGTH, decoding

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
        with opener(path, "rt", encoding="utf-8-sig") as file:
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
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated or damaged ({error}). Download it again.") from error


def quote(text: str) -> str:
    """Return a file's text for a message: short, and with no control characters."""
    return repr(text if len(text) <= 40 else text[:40] + "…")


def label_fault(label: str) -> str | None:
    """Return why this text cannot be a label, or None if it can."""
    if not label:
        return "the label is empty. Fill it in, delete the row, or choose another column with --label."
    if len(label) > MAX_LABEL_LENGTH or "\n" in label or "\r" in label:
        return (
            f"{quote(label)} is not a label: one line of at most {MAX_LABEL_LENGTH} characters. Look for a "
            "stray quote, or choose another column with --label."
        )
    return None
