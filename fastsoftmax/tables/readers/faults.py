"""The wording that the readers share for what is wrong with a file."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fastsoftmax.support.spelling import spelled
from fastsoftmax.support.wording import first_few
from fastsoftmax.tables.encoding.numerals import is_numeral
from fastsoftmax.tables.readers.limits import MAX_LABEL_LENGTH


class NoRowsError(ValueError):
    """A table has no rows, which is no fault in one of several parts."""


def all_of(faults: Sequence[str]) -> str:
    """Return a line for each fault, unless there are too many to read."""
    lines = list(faults[:50])
    if len(faults) > 50:
        lines.append(f"And {len(faults) - 50:,} more columns.")
    return "\n".join(lines)


def quote(text: str) -> str:
    """Return a file's text for a message: short, and with no control characters."""
    return repr(text if len(text) <= 40 else text[:40] + "…")


def listing(names: Sequence[str]) -> str:
    """Return the first few names, for a message."""
    return first_few(map(quote, names))


def label_fault(label: str) -> str | None:
    """Return why this text cannot be a label, or None if it can."""
    if len(label) <= MAX_LABEL_LENGTH and "\n" not in label and "\r" not in label:
        return None
    return (
        f"{quote(label)} is not a label: one line of at most {MAX_LABEL_LENGTH} characters. Look for a "
        f"stray quote, or choose another column with {spelled('label')}."
    )


def mark_fault(cell: str) -> str | None:
    """Return why a cell was not read as a number, if its decimal mark is the reason."""
    if not is_numeral(cell) or "e" in cell.lower():  # or else it has overflowed
        return None
    return (
        f"{quote(cell)} is not a plain number with the table's decimal mark. Give the mark with "
        f"{spelled('decimal')}, which also allows thousands separators, and use one mark throughout."
    )


@contextmanager
def decoding(path: Path, kind: str) -> Iterator[None]:
    """Wrap a library's decoder, which has no fixed set of exceptions for a damaged file."""
    try:
        yield
    except Exception as error:
        raise ValueError(
            f"{path} is truncated, damaged or not {kind} ({str(error).strip()[:200]!r}). Save it again."
        ) from error


@contextmanager
def unzipping(path: Path) -> Iterator[None]:
    """Report a damaged gzip stream, and let a reader's own errors pass."""
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated or damaged ({error}). Download it again.") from error
