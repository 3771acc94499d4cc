"""Finding, before any work is done, an output that cannot or must not be written."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path


def check_outputs(outputs: Iterable[Path | None], *, inputs: Iterable[Path | None]) -> None:
    sources = [file for path in inputs if path is not None for file in _files(path)]
    targets: set[Path] = set()
    for path in filter(None, outputs):
        if path.exists() and not path.is_file():  # a pipe or a device
            continue
        if path.exists() and any(map(path.samefile, sources)):
            raise ValueError(f"{path} is an input of this command. Write to another file.")
        if (target := Path(os.path.realpath(path))) in targets:
            raise ValueError(f"{path} is given for two outputs. Give each a file of its own.")
        targets.add(target)
        try:
            target.exists()  # raises for a name that is too long
            tempfile.TemporaryFile(dir=target.parent).close()
        except OSError as error:
            raise ValueError(f"Cannot write {path}: {error.strerror}.") from None


def _files(path: Path) -> list[Path]:
    """The file itself, or a folder's IDX files."""
    return [file for file in path.glob("*[-.]idx[0-9]*") if file.exists()] if path.is_dir() else [path]
