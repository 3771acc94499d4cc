"""From a CSV of mixed columns to a model, beside pandas and scikit-learn: `python -m bench.tables`.

Each fit is a fresh process, timed whole, with the file in the page cache and the kernels compiled.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import pandas as pd

from . import report

CLASSES = 5
# Each prints its training loss. Linux's ru_maxrss would start from the parent's peak.
PEAK = "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
COMMAND_LINE = """
import contextlib, io, json, sys
from fastsoftmax.cli import main
with contextlib.redirect_stdout(io.StringIO()) as printed:
    main(["train", sys.argv[1], "--json"], standalone_mode=False)
print(json.loads(printed.getvalue())["train"]["loss"])
"""
PYTHON = """
import sys, pandas, fastsoftmax
X = pandas.read_csv(sys.argv[1], engine="{engine}")
y = X.pop("label")
print(fastsoftmax.train(X, y).history[-1].loss)
"""
PEER = """
import sys, pandas
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
X = pandas.read_csv(sys.argv[1], engine="{engine}")
y, numbers = X.pop("label"), list(X.select_dtypes("number"))
features = make_column_transformer(
    (make_pipeline(SimpleImputer(copy=False), StandardScaler(copy=False)), numbers),
    (MissingIndicator(), numbers),
    (OneHotEncoder(handle_unknown="ignore"), list(X.select_dtypes(exclude="number"))),
).fit_transform(X)
del X
print(log_loss(y, LogisticRegression(max_iter=1000).fit(features, y).predict_proba(features)))
"""
CONTENDERS = {
    "fastsoftmax train": COMMAND_LINE,
    "pandas, then fastsoftmax.train": PYTHON.format(engine="c"),
    "pandas, ColumnTransformer, LogisticRegression": PEER.format(engine="c"),
    "the same, with pandas' pyarrow engine": PEER.format(engine="pyarrow"),
}


def write_mixed(path: Path, rows: int, columns: int) -> None:
    """Seven tenths are numbers in any unit, of which a third have gaps. The others have 2 to 40 levels."""
    random, table = np.random.default_rng(0), {}
    scores = random.gumbel(size=(rows, CLASSES))
    for column in range(columns):
        if column % 10 < 7:
            values = random.standard_normal(rows)
            scores += values[:, None] * random.normal(0, 2 / columns**0.5, CLASSES)
            gaps = random.random(rows) < 0.05 * (column % 3 == 0)
            table[f"x{column}"] = np.where(gaps, np.nan, values * 10.0 ** random.integers(-2, 4))
        else:
            codes = random.integers(levels := random.integers(2, 41), size=rows)
            scores += random.normal(0, 2 / columns**0.5, (levels, CLASSES))[codes]
            table[f"x{column}"] = pd.Categorical.from_codes(codes, [f"level_{at}" for at in range(levels)])
    frame = pd.DataFrame(table | {"label": [f"class {best}" for best in scores.argmax(axis=1)]})
    frame.to_csv(path, index=False, float_format="%.6g")


def measure(code: str, path: Path) -> tuple[float, float, float]:
    """Seconds, peak megabytes, and the training loss."""
    start = time.perf_counter()
    result = subprocess.run([sys.executable, "-c", code + PEAK, path], capture_output=True, text=True)
    if result.returncode:
        raise click.ClickException(result.stderr)
    loss, kibibytes = map(json.loads, result.stdout.split())
    return time.perf_counter() - start, kibibytes * 1024 / 1e6, loss


def in_turns(runs: dict[str, tuple[str, Path]], repeats: int) -> dict[str, list[float]]:
    """Each run's medians. A first turn fills the caches."""
    turns = [[measure(*run) for run in runs.values()] for _ in range(repeats + 1)][1:]
    by_run = zip(runs, zip(*turns, strict=True), strict=True)
    return {name: list(map(statistics.median, zip(*each, strict=True))) for name, each in by_run}


@click.command(help=__doc__)
@click.option("--repeats", default=3, show_default=True, type=click.IntRange(1), help="Runs of each.")
def main(repeats: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_mixed(tall := Path(scratch, "tall.csv"), 100_000, 100)
        runs = {f"100,000 × 100: {name}": (code, tall) for name, code in CONTENDERS.items()}
        for columns in (2_000, 20_000):
            write_mixed(wide := Path(scratch, f"{columns}.csv"), 500, columns)
            runs[f"500 × {columns:,}: fastsoftmax train"] = COMMAND_LINE, wide
        rows = [
            [name, f"{seconds:.2f} s", f"{peak:,.0f} MB", f"{loss:.5f}"]
            for name, (seconds, peak, loss) in in_turns(runs, repeats).items()
        ]
    legend = (
        f"Whole processes, imports included; medians of {repeats}, taken in turns. Seven tenths of the\n"
        f"columns are numbers, some with gaps, and the rest categories. There are {CLASSES} classes.\n"
        "Fits have their defaults, but scikit-learn's may take 1,000 iterations.\n"
    )
    body = report.table(["rows × columns: way", "time", "peak memory", "training loss"], rows)
    report.publish(report.compose("tables", legend, body))


if __name__ == "__main__":
    main()
