"""Time default fits of the hard cases with many parameters, and check each against its known objective."""

import argparse
import statistics
import time
import warnings

import numpy as np

import fastsoftmax as fs
from tests.problems import data_path, hard_case, objective

from . import report

TURNS = 3
LEGEND = f"""\
Default calls of `train` on the files of `hard_many/`, warm; each time is the median of {TURNS}.
The excess is the model's objective in float64 over one that is known to be reachable, less 1. `gap` is the
bound that the fit proved.
"""


def _row(name: str) -> list[str]:
    X, y, options, reachable = hard_case(f"hard_many/{name}")
    seconds = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(1 + TURNS):  # the first compiles or loads the kernels
            began = time.perf_counter()
            model = fs.train(X, y, progress=False, **options)
            seconds.append(time.perf_counter() - began)
    labels = y if y.ndim == 2 else np.searchsorted(model.classes, y)
    excess = objective(X, labels, model.weights, model.bias, **options) / reachable - 1
    return [
        name,
        report.dimensions((len(y), *model.weights.shape)),
        report.duration(statistics.median(seconds[1:])),
        f"{excess:+.0e}",
        "none" if model.gap is None else f"{model.gap:.0e}",
        "converged" if model.converged and not caught else "warned",
    ]


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.hard", description=__doc__).parse_args()
    rows = [_row(path.stem) for path in sorted(data_path("hard_many").glob("*.npz"))]
    table = report.table(["problem", "shape", "time", "excess", "gap", "outcome"], rows)
    report.publish(report.compose("hard", LEGEND, table))


if __name__ == "__main__":
    main()
