"""Find the files of a data set that is stored in parts: those in a folder, or those that a glob matches."""

import glob
import re
from pathlib import Path

from fastsoftmax.data import safetensors
from fastsoftmax.tables.readers import idx

SUFFIXES = (".npy", ".npz", safetensors.SUFFIX)
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".parq", ".pq", ".part")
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


def find_parts(path: Path) -> list[Path] | None:
    """Return the parts of a table, or None if the path is one file, an IDX folder or shards."""
    if not (is_glob(path) or (path.is_dir() and not idx.files_in(path))):
        return None
    files = files_of(path)
    if any(file.suffix in SUFFIXES for file in files):
        return None
    # Spark and Dask leave notes such as _SUCCESS and _metadata.
    found = [file for file in files if not file.name.startswith("_")]
    parts = found if is_glob(path) else list(filter(is_table_name, found))
    inner = {part.parent for part in parts} if is_glob(path) else set(filter(Path.is_dir, path.iterdir()))
    if (not is_glob(path) or len(inner) > 1) and (
        keyed := sorted(each for each in inner if "=" in each.name)
    ):
        raise ValueError(
            f"{path} is partitioned: the column {keyed[0].name.partition('=')[0]!r} is only in the names of "
            "its folders, which are not read. Write the table without partitions."
        )
    splits = {named[1].lower(): part for part in parts if (named := SPLIT.search(part.name))}
    if len(splits) > 1 and not is_glob(path):
        one, other = (part.name for part in list(splits.values())[:2])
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
