"""Bounds on what a file may claim."""

import os
from pathlib import Path

# Deflate spends at least two bits on a run of 258 bytes.
MAX_GZIP_RATIO = 1032
# NumPy gives every text label the room of the longest.
MAX_LABEL_LENGTH = 500
MAX_LINE_LENGTH, MAX_CELL_LENGTH = 1 << 24, 1_000_000
# Tables shrink about 3 to 50 times, and those that are nearly all zeros up to 200.
MAX_TEXT_RATIO, SPARE_TEXT_BYTES = 256, 32 << 20
# Twice the rows of a spreadsheet, which may save every empty one.
MAX_BLANK_LINES = 1 << 21
# A sparse shape costs the file nothing, but a fit allocates for every row and feature. This is the
# widest that feature hashing commonly goes.
MAX_EMPTY_EXTENT = 1 << 24


def check_sparse_extent(where: object, extent: int, unit: str, entries: int) -> None:
    """Refuse a number of rows or features that the stored entries cannot account for."""
    if extent > max(MAX_EMPTY_EXTENT, entries):
        raise ValueError(
            f"{where} claims {extent:,} {unit} for {entries:,} stored values. The limit is "
            f"{MAX_EMPTY_EXTENT:,}, or one for each value. Number the {unit} without gaps."
        )


def check_fits_in_memory(path: Path, claimed: int) -> None:
    """Refuse to unpack more bytes than the machine has."""
    if hasattr(os, "sysconf") and claimed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise ValueError(
            f"{path} claims {claimed:,} bytes of data, more than this machine's memory. If that is right, "
            "save it as .npy, which is memory-mapped."
        )
