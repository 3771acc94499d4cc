"""Time the softmax of one row at a time inside @njit, against the loop that it replaces."""

import argparse

import numba
import numpy as np

import fastsoftmax as fs
from fastsoftmax.cli.timing import fastest

from . import report
from .answers import check

CLASSES = [3, 4, 10, 12, 37, 130, 1000]
ELEMENTS = 50_000
LEGEND = """\
`fs.softmax(z[i], out=out[i])` in a compiled loop over rows that are in the cache, on one thread. The peer is
the same loop written out, with `fastmath=True`. A ratio is its time over fastsoftmax's.
"""


@numba.njit
def ours(z, out):
    for i in range(len(z)):
        fs.softmax(z[i], out=out[i])


@numba.njit(fastmath=True, error_model="numpy")
def plain(z, out):
    for i in range(len(z)):
        peak, total = z[i, 0], z.dtype.type(0)
        for c in range(1, z.shape[1]):
            peak = max(peak, z[i, c])
        for c in range(z.shape[1]):
            out[i, c] = np.exp(z[i, c] - peak)
            total += out[i, c]
        for c in range(z.shape[1]):
            out[i, c] /= total


def _cells(classes: int, dtype: str, turns: int) -> list[str]:
    z = 3 * np.random.default_rng(0).standard_normal((ELEMENTS // classes, classes), dtype)
    found, expected = np.empty_like(z), np.empty_like(z)
    calls = [lambda: ours(z, found), lambda: plain(z, expected)]
    for call in calls:
        call()
    check(found, [expected], dtype)
    own, peer = fastest(calls, turns, 0.02)
    return [f"{own / len(z) * 1e9:.0f} ns", f"{peer / own:.2f}×"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.compiled", description=__doc__)
    parser.add_argument("--turns", type=int, default=5, help="turns for each contender (5)")
    turns = parser.parse_args().turns
    rows = [
        [f"{each:,}", *_cells(each, "float32", turns), *_cells(each, "float64", turns)] for each in CLASSES
    ]
    headings = ["classes", "float32, a row", "float32 ratio", "float64, a row", "float64 ratio"]
    report.publish(report.compose("compiled", LEGEND, report.table(headings, rows)))


if __name__ == "__main__":
    main()
