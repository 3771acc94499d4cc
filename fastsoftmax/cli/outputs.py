"""Finding, before any work is done, an output that cannot or must not be written."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from fastsoftmax.tables.readers import idx, shards


def check_outputs(outputs: Iterable[Path | None], *, inputs: Iterable[Path | None]) -> None:
    given = list(filter(None, inputs))
    sources = [file for path in given for file in _files(path) if file.exists()]
    targets: set[Path] = set()
    for path in filter(None, outputs):
        if path.exists() and not path.is_file():  # a pipe or a device
            continue
        if path.exists() and any(map(path.samefile, sources)):
            raise ValueError(f"{path} is an input of this command. Write to another file.")
        for source in given:
            if _would_join(path, source):
                raise ValueError(
                    f"{path} would be read as a shard of {source} next time. Write it elsewhere."
                )
        if (target := Path(os.path.realpath(path))) in targets:
            raise ValueError(f"{path} is given for two outputs. Give each a file of its own.")
        targets.add(target)
        try:
            target.exists()  # raises for a name that is too long
            tempfile.TemporaryFile(dir=target.parent).close()
        except OSError as error:
            raise ValueError(f"Cannot write {path}: {error.strerror}.") from None


def _files(path: Path) -> list[Path]:
    """The files that an input stands for."""
    found = shards.files_of(path)
    if not path.is_dir():
        return found
    return (
        idx.files_in(path)
        or shards.find_parts(path)
        or [file for file in found if file.suffix in shards.SUFFIXES]
        or found
    )


def _would_join(output: Path, source: Path) -> bool:
    if shards.is_glob(source):
        output, pattern = output.absolute(), str(source.absolute())
        # Path.match reads ** as exactly one folder.
        depths = (pattern.replace("**", "/".join("*" * depth)) for depth in range(len(output.parts)))
        return not output.name.startswith(".") and any(map(output.match, depths))
    beside = source.is_dir() and source.resolve() == output.parent.resolve()
    if not beside or idx.files_in(source):
        return False
    return output.suffix in shards.SUFFIXES or (
        shards.is_table_name(output) and bool(shards.find_parts(source))
    )
