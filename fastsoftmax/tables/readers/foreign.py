"""Formats that are not read. Each is refused by name, with a line of Python that converts it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

_FASTTEXT = "pandas.DataFrame([line.split(maxsplit=1)[::-1] for line in open({})], columns=['text', 'label'])"
_H5AD = "(cells := anndata.read_h5ad({})).to_df().join(cells.obs['LABEL'])"
# A name, and the frame that a path gives; by the file's suffix, and by how it starts.
_FORMATS = {
    (".dta", b"<stata_dta>"): ("a Stata file", "pandas.read_stata({})"),
    (".sav", b"$FL"): ("an SPSS file", "pandas.read_spss({})"),
    (".sas7bdat", None): ("a SAS file", "pandas.read_sas({})"),
    (".h5ad", None): ("an AnnData file (.h5ad)", _H5AD),
    (None, b"\x89HDF"): ("an HDF5 file", "pandas.read_hdf({})"),
    (".ods", b"\xd0\xcf\x11\xe0"): ("a workbook, but not .xlsx", "pandas.read_excel({})"),
    (None, b"ARROW1"): ("a Feather file", "pandas.read_feather({})"),
}
_DELTA = "a Delta table", "deltalake.DeltaTable({}).to_pandas()"
_ICEBERG = "an Iceberg table", "pyiceberg.table.StaticTable.from_metadata({}).scan().to_pandas()"


def _refuse(path: Path, name: str, frame: str, why: str = "which is not read") -> NoReturn:
    line = f"{frame.format(repr(str(path)))}.to_parquet('table.parquet')"
    raise ValueError(f"{path} is {name}, {why}. Convert it in Python: {line}")


def refuse_foreign_file(path: Path, start: bytes) -> None:
    is_binary = b"\0" in start
    for (suffix, magic), (name, frame) in _FORMATS.items():
        if (is_binary and path.suffix.lower() == suffix) or (magic and start.startswith(magic)):
            _refuse(path, name, frame)


def refuse_foreign_text(path: Path, first_line: str) -> None:
    word = first_line.partition(" ")[0]
    if word.startswith("__label__") and not set(word) & set(",;\t\n"):
        _refuse(path, "fastText's format", _FASTTEXT)
    if first_line == "[" or first_line.replace(" ", "").startswith("[{"):
        _refuse(path, "a JSON array, not JSON lines", "pandas.read_json({})")


def refuse_logged_tables(files: Iterable[Path]) -> None:
    """These keep the files of deleted rows, and only their logs say which."""
    for folder in {folder for file in files for folder in file.absolute().parents}:
        if (folder / "_delta_log").is_dir():
            _refuse(folder, *_DELTA, "whose files include deleted rows")
        if any(re.match(r"v?\d+[-.]", file.name) for file in folder.glob("metadata/*.metadata.json")):
            _refuse(folder, *_ICEBERG, "whose files include deleted rows")
