"""Measure the way from a CSV file to a model: `python -m bench.loading`.

Every measurement finds its file in the page cache.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from pyarrow import csv, table

from fastsoftmax.tables.readers import read_data

from . import report

FEATURES = 50
CLASSES = 10
ROWS_PER_WRITE = 10_000


def write_table(path: Path, megabytes: int) -> None:
    """Write normal features at full precision, as a data frame is saved, and a text label."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            columns = {f"x{i}": random.standard_normal(ROWS_PER_WRITE) for i in range(FEATURES)}
            columns["label"] = [f"class {k}" for k in random.integers(CLASSES, size=ROWS_PER_WRITE)]
            csv.write_csv(table(columns), file, csv.WriteOptions(include_header=file.tell() == 0))


def _peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts from the parent's peak, which here is that of writing the file.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def load(reader: str, path: str) -> None:
    """Print one load's seconds, the size of its result, and the process's peak memory, imports included."""
    start = time.perf_counter()
    result = read_data(path).X if reader == "fastsoftmax" else csv.read_csv(path)
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "bytes": result.nbytes, "peak": _peak_bytes()}))


def load_in_subprocess(reader: str, path: Path) -> dict[str, float]:
    code = f"from bench.loading import load; load({reader!r}, {str(path)!r})"
    return json.loads(subprocess.check_output([sys.executable, "-c", code]))


def write_awkward_files(folder: Path) -> tuple[Path, Path, Path]:
    """A tidy table, the same with trailing commas, and LIBSVM text."""
    from scipy import sparse
    from sklearn.datasets import dump_svmlight_file

    tidy, trailing, svm = folder / "tidy.csv", folder / "trailing.csv", folder / "rows.svm"
    write_table(tidy, 100)
    trailing.write_bytes(tidy.read_bytes().replace(b"\n", b",,\n"))
    X = sparse.random(100_000, 10_000, density=0.003, format="csr", rng=0)
    dump_svmlight_file(X, np.arange(X.shape[0]) % CLASSES, str(svm))
    return tidy, trailing, svm


def compare(
    work: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object], repeats: int
) -> list[str]:
    """A row of the report, from turns in this process."""
    turns = [[timeit.timeit(each, number=1) for each in (ours, theirs)] for _ in range(repeats)]
    mine, other = np.median(turns, axis=0)
    return [f"{work}: {mine:.2f} s over {peer} {other:.2f} s", f"{mine / other:.2f}×"]


def awkward_rows(folder: Path, repeats: int) -> list[list[str]]:
    from sklearn.datasets import load_svmlight_file

    tidy, trailing, svm = write_awkward_files(folder)
    return [
        compare(
            "100 MB with trailing commas",
            lambda: read_data(trailing),
            "a tidy table's",
            lambda: read_data(tidy),
            repeats,
        ),
        compare(
            "LIBSVM, 3 million values",
            lambda: read_data(svm),
            "scikit-learn's",
            lambda: load_svmlight_file(svm),
            repeats,
        ),
    ]


def time_training(path: Path, folder: Path) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "fastsoftmax", "train", str(path.resolve())]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise click.ClickException(f"Training failed:\n{result.stderr}")
    return time.perf_counter() - start


@click.command(help=__doc__)
@click.option("--megabytes", default=1000, show_default=True, type=click.IntRange(1), help="The CSV's size.")
@click.option("--repeats", default=5, show_default=True, type=click.IntRange(1), help="Runs of each.")
def main(megabytes: int, repeats: int) -> None:
    rows, notes = [], []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "table.csv"
        write_table(path, megabytes)
        # Taking turns spreads a busy spell over both readers.
        turns = [[load_in_subprocess(r, path) for r in ("fastsoftmax", "pyarrow")] for _ in range(repeats)]
        ours, arrow = (statistics.median(turn[side]["seconds"] for turn in turns) for side in (0, 1))
        peak, size = max(turn[0]["peak"] for turn in turns), turns[0][0]["bytes"]
        work = f"load {path.stat().st_size / 1e6:,.0f} MB: {ours:.2f} s over pyarrow's {arrow:.2f} s"
        rows.append([work, f"{ours / arrow:.2f}×"])
        work = f"peak memory: {peak / 1e6:,.0f} MB over the array's {size / 1e6:,.0f} MB"
        rows.append([work, f"{peak / size:.2f}×"])

        rows += awkward_rows(Path(scratch), repeats)
        for name in ("dry_bean/dry_bean.csv", "tables/adult-train.csv.gz"):
            if (file := Path(os.environ.get("FASTSOFTMAX_DATA", "")) / name).is_file():
                # The first run fills the cache of compiled kernels.
                times = [time_training(file, Path(scratch)) for _ in range(repeats + 1)][1:]
                rows.append([f"train {file.name}, whole warm process", f"{statistics.median(times):.2f} s"])
            else:
                notes.append(f"A fit is skipped: FASTSOFTMAX_DATA has no {name}")
    legend = f"Times are medians of {repeats}, taken in turns. The large file is loaded in fresh processes.\n"
    body = report.table(["work", "measured"], rows)
    report.publish(report.compose("loading", legend, body, *notes))


if __name__ == "__main__":
    main()
