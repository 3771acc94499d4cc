"""Find the files of a data set that is stored in parts: those in a folder, or those that a glob matches."""

import glob
import re
from pathlib import Path
from urllib.parse import unquote

from fastsoftmax.data import safetensors
from fastsoftmax.tables.readers import idx
from fastsoftmax.tables.readers.foreign import refuse_logged_tables
from fastsoftmax.tables.readers.text import first_bytes

SUFFIXES = (".npy", ".npz", safetensors.SUFFIX)
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".part", *PARQUET_SUFFIXES)
_WHOLE, _NULL = re.compile(r"0|-?[1-9]\d{0,17}"), "__HIVE_DEFAULT_PARTITION__"
SPLIT = re.compile(r"(?<![a-z])(train|test|valid|val|dev)(?:ing|ation)?(?![a-z])", re.IGNORECASE)


def is_glob(path: Path) -> bool:
    """A file that exists stands for itself, whatever its name."""
    return any(wildcard in str(path) for wildcard in "*?[") and not path.exists()


def files_of(path: Path) -> list[Path]:
    """Return the visible files of a folder or a glob in natural order, or else the path itself."""
    if is_glob(path):
        # Path.glob takes no absolute pattern, and matches hidden files.
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    elif path.is_dir():
        found = [file for file in path.iterdir() if not file.name.startswith(".")]
    else:
        return [path]
    # A broken link stays in the list, so that reading names it and no rows go missing unseen.
    return sorted((file for file in found if not file.is_dir()), key=_natural)


def is_table_name(path: Path) -> bool:
    return Path(path.name.lower().removesuffix(".gz")).suffix in TABLE_SUFFIXES


def root_of(path: Path) -> Path:
    """A folder, or the one that a glob searches."""
    return next(each for each in (path, *path.parents) if not is_glob(each))


def partition_of(part: Path, root: Path | None) -> dict[str, object]:
    """The values that folders named column=value give to a part's rows."""
    folders = () if root is None else part.parent.relative_to(root).parts
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
    return {
        name: int(value) if _WHOLE.fullmatch(value) else None if value == _NULL else value
        for name, value in pairs
    }


def _is_parquet(file: Path) -> bool:
    return file.suffix.lower() in PARQUET_SUFFIXES or (not file.suffix and first_bytes(file, 4) == b"PAR1")


def find_parts(path: Path) -> list[Path] | None:
    """Return the parts of a table, or None if the path is one file, an IDX folder or shards."""
    if not (is_glob(path) or (path.is_dir() and not idx.files_in(path))):
        return None
    files, root = files_of(path), root_of(path)
    if any(file.suffix in SUFFIXES for file in files):
        return None
    # Spark and Dask leave notes such as _SUCCESS, and unfinished parts in _temporary.
    files = files if is_glob(path) else files_of(Path(glob.escape(str(path))) / "**" / "*")
    parts = [file for file in files if not any(name[0] == "_" for name in file.relative_to(root).parts)]
    refuse_logged_tables(parts)
    keyed = [
        part for part in parts if is_table_name(part) and partition_of(part, root) and not _is_parquet(part)
    ]
    if keyed and (not is_glob(path) or len({part.parent for part in keyed}) > 1):
        raise ValueError(
            f"{path} is partitioned into folders such as {keyed[0].parent.name}, whose names are read "
            "only for Parquet. Write the table without partitions."
        )
    if not is_glob(path):
        own = [part for part in parts if part.parent == root and is_table_name(part)]
        parts = own if own and not all(map(_is_parquet, own)) else list(filter(_is_parquet, parts))
    splits = {
        named[1].lower(): part for part in parts if (named := SPLIT.search(str(part.relative_to(root))))
    }
    if len(splits) > 1 and not is_glob(path):
        one, other = (part.relative_to(root) for part in list(splits.values())[:2])
        raise ValueError(
            f"{path} has both {one} and {other}, which look like different splits. Choose the parts with a "
            f"glob in quotes, such as '{path / '*train*'}'."
        )
    return parts or None


def find_shards(path: Path) -> list[Path] | None:
    """Return the shards of features, or None if the path is one file or an IDX folder."""
    if is_glob(path):
        shards = files_of(path)
    elif path.is_dir() and not idx.files_in(path):
        shards = [file for file in files_of(path) if file.suffix in SUFFIXES]
    else:
        return None
    if not shards:
        raise ValueError(
            f"{path} has no training files. Expected .csv or .parquet parts; .npy, .safetensors or sparse "
            ".npz shards; or names like train-images-idx3-ubyte and train-labels-idx1-ubyte."
        )
    for shard in shards:
        if shard.suffix not in SUFFIXES:
            raise ValueError(f"{path} matches {shard}, but shards must be .npy, .safetensors or sparse .npz.")
        if shard.suffix != shards[0].suffix:
            raise ValueError(
                f"{path} has both {shards[0].name} and {shard.name}. Choose the shards with a glob in quotes."
            )
    return shards


def _natural(path: Path) -> tuple[list[str | int], Path]:
    """part-2 comes before part-10."""
    pieces = re.split(r"(\d+)", str(path))
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path
