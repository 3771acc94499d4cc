"""Read an Excel workbook's first sheet, as the CSV that it would be saved as."""

import csv
import io
import warnings
import zipfile
from pathlib import Path

from fastsoftmax.support.extras import require
from fastsoftmax.tables.readers.delimited import TextTable
from fastsoftmax.tables.readers.faults import decoding, quote
from fastsoftmax.tables.readers.limits import MAX_TEXT_RATIO, SPARE_TEXT_BYTES
from fastsoftmax.tables.readers.records import Request


def is_workbook(path: Path) -> bool:
    with decoding(path, "a .npz or .xlsx file"), zipfile.ZipFile(path) as archive:
        return "xl/workbook.xml" in archive.namelist()


def open_sheet(path: Path, request: Request) -> TextTable:
    openpyxl, text = require("openpyxl", "tables"), io.StringIO()
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > MAX_TEXT_RATIO * path.stat().st_size + SPARE_TEXT_BYTES:
        raise ValueError(
            f"{path} unpacks to over {MAX_TEXT_RATIO} times its size, the limit. Save it as CSV."
        )
    with (
        decoding(path, "a .xlsx workbook"),
        path.open("rb") as file,
        warnings.catch_warnings(action="ignore"),
    ):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheet, *others = (each for each in book.worksheets if each.sheet_state == "visible")
        sheet.reset_dimensions()  # some programs state them wrongly
        rows = list(sheet.values)
    if others:
        warnings.warn(f"Of the sheets in {path}, only the first is read, {quote(sheet.title)}.", stacklevel=1)
    if request.decimal == ",":  # that is for numbers in cells of text, and the others must then agree
        rows = [
            [str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows
        ]
    width = max(map(len, rows), default=0)
    csv.writer(text).writerows([*row, *[""] * (width - len(row))] if row else () for row in rows)
    content = text.getvalue().encode()
    return TextTable(path, request._replace(content=content, separator=",", quotes=True, encoding=None))
