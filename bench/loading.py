"""Measure the way from a CSV file to a model: `python -m bench.loading`.

Every measurement has a process of its own, and finds its file in the page cache.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from pyarrow import csv, table

from fastsoftmax.files import read_data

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

        beans = Path(os.environ.get("FASTSOFTMAX_DATA", "")) / "dry_bean" / "dry_bean.csv"
        if beans.is_file():
            # The first run fills the cache of compiled kernels.
            times = [time_training(beans, Path(scratch)) for _ in range(repeats + 1)][1:]
            work = "train dry_bean.csv, whole warm process"
            rows.append([work, f"{statistics.median(times):.2f} s"])
        else:
            notes.append("Training is skipped: FASTSOFTMAX_DATA has no dry_bean/dry_bean.csv")
    legend = f"Each run is a process of its own. Times are medians of {repeats}; memory is the highest.\n"
    body = report.table(["work", "measured"], rows)
    report.publish(report.compose("loading", legend, body, *notes))


if __name__ == "__main__":
    main()
