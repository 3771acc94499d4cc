"""Damaged files give data or a ValueError that names the file, within caps on memory and time.

For a longer search: python tests/tables/readers/test_fuzz.py SEED ROUNDS
"""

import gzip
import io
import os
import random
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from fastsoftmax.tables.readers import read_data, read_labels, read_test_split, stream_data
from fastsoftmax.tables.readers.delimited import TextTable
from fastsoftmax.tables.readers.records import Request

MEMORY_CAP = 2 << 30
SPLICES = [bytes([byte]) for byte in b"\0\xff\"',;\t\r\n .-+e:#09"] + [b"\xff" * 8, b"9" * 12, b"nan"]


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def samples():
    X, y = np.arange(12.0).reshape(4, 3), ["x", "y", "x", "y"]
    table = b'Title\n\na,b,kind\n1,2.5,x\n-3,4e2,"y z"\n5,.6,x\n7,8,007\n'
    return [
        table,
        table.replace(b",", b";").replace(b".", b","),
        b"1 2 0\n3 4 1\n5 6 0\n",
        gzip.compress(table, mtime=0),
        b"+1 1:0.5 3:2\n-1 2:1\n",
        b"@relation r\n@attribute a real\n@attribute 'b c' {x,'y z'}\n@data\n1,x\n2,'y z',{3}\n",
        b'{"a": 1, "y": "x"}\n{"a": 2.5, "y": "y"}\n',
        b"\0\0\x08\x02\0\0\0\x02\0\0\0\x02abcd",
        saved(lambda file: np.save(file, X)),
        saved(lambda file: np.savez(file, X=X, y=y, X_test=X, y_test=y)),
        saved(lambda file: sparse.save_npz(file, sparse.csc_array(X))),
        saved(lambda file: sparse.save_npz(file, sparse.coo_array(X))),
        saved(lambda file: pq.write_table(pa.table({"e": X.tolist(), "y": y}), file, store_schema=False)),
    ]


def damage(content, rng):
    if content.startswith(b"PK") and rng.random() < 0.7:
        return saved(lambda file: damage_member(content, file, rng))
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at, splice = rng.randrange(len(content) + 1), rng.choice([*SPLICES, rng.randbytes(1)])
        content[at : at + rng.choice([0, len(splice), len(splice), 5])] = splice
    return bytes(content[: rng.randrange(len(content))] if rng.random() < 0.1 else content)


def damage_member(content, file, rng):
    """Damage an array under a valid checksum, so that the reader gets as far as its content."""
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
        chosen = rng.choice(old.namelist())
        for name in old.namelist():
            new.writestr(name, damage(old.read(name), rng) if name == chosen else old.read(name))


def read_and_compare(path):
    """Whatever is read of a text table, the csv module reads the same."""
    data = read_data(path)
    if isinstance(data.X, np.ndarray) and path.suffix == ".csv":
        table = TextTable(path, Request())
        rows = [row.cells + [""] * table.layout.present.stop for row in table._rows()]
        assert data.X.tolist() == [[table.parse(row[at]) for at in table.columns.features] for row in rows]
        assert data.y.tolist() == [row[table.columns.label] for row in rows]


def fuzz(seed, rounds, folder):
    rng, originals = random.Random(seed), samples()
    for _ in range(rounds):
        for index, original in enumerate(originals):
            path = folder / ("damaged.csv" if index < 4 else "damaged")
            path.write_bytes(content := damage(original, rng))
            for read in read_and_compare, lambda path: list(stream_data(path)), read_labels, read_test_split:
                try:
                    read(path)
                except Exception as error:
                    clean = isinstance(error, ValueError) and str(path) in str(error)
                    if not clean or isinstance(error.__cause__, MemoryError):
                        raise AssertionError(content) from error


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_damaged_files_give_only_clean_errors():
    # Threads' stacks and an allocator's reserves count against the cap.
    env = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "2"}
    command = [sys.executable, __file__, "0", "100"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    with tempfile.TemporaryDirectory() as scratch:
        fuzz(int(sys.argv[1]), int(sys.argv[2]), Path(scratch))
