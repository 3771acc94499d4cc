"""Sweep shapes, dtypes, layouts and densities against NumPy and SciPy, and list the worst ratios."""

import argparse
import statistics
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from fastsoftmax.cli.timing import fastest

from . import machine, report
from .answers import arrays, check
from .cases import Case, make_inputs
from .contenders import load

CLASSES = [2, 3, 5, 8, 16, 17, 33, 100, 1_000, 10_000, 100_000]
FEATURES = [1, 3, 17, 100, 1_000, 20_000]
DTYPES = ["float32", "float64"]
LAYOUTS = {
    "C": lambda array: array,
    "Fortran": np.asfortranarray,
    "every other column": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
}
DENSITIES = {"CSR, 0.1%": 0.001, "CSR, 3%": 0.03, "CSR, 50%": 0.5}
# The largest array and the most multiply-adds of a case, which keep the sweep under a minute.
ELEMENTS, PRODUCTS = 500_000, 100_000_000
# Past those sizes, a few shapes whose weights outgrow the cache.
LARGE_SHAPES = [(512, 100, 100_000), (1_000, 20_000, 100), (2_048, 4_096, 1_024), (4_096, 512, 10_000)]
TURNS, TURN_SECONDS = 2, 0.003
LEGEND = """\
A quick sweep, to find cliffs: each time is the fastest of a few warm calls, after the answers are compared. A
ratio is the faster of NumPy's and SciPy's times over fastsoftmax's, so below 1× fastsoftmax loses. Shapes are
rows × classes, or rows × features × classes.
"""


class Probe(NamedTuple):
    case: Case
    layout: str


def _probes() -> Iterator[Probe]:
    for kernel, classes, dtype in product(("softmax", "cross_entropy"), CLASSES, DTYPES):
        most = ELEMENTS // classes
        for rows in sorted({1, min(100, most)} - {most}):
            yield Probe(Case(kernel, (rows, classes), dtype), "C")
        yield from (Probe(Case(kernel, (most, classes), dtype), layout) for layout in LAYOUTS)
    for kernel, features, classes in product(("loss_and_gradient", "predict_proba"), FEATURES, CLASSES):
        if features * classes > 4 * ELEMENTS or classes in (5, 8, 16, 33):
            continue
        most = min(ELEMENTS // max(features, classes), PRODUCTS // (features * classes))
        for rows, dtype in [(1, "float32"), (min(32, most // 2), "float32"), *product([most], DTYPES)]:
            yield Probe(Case(kernel, (rows, features, classes), dtype), "C")
        for layout in [*list(LAYOUTS)[1:], *(DENSITIES if features >= 100 else [])]:
            yield Probe(Case(kernel, (most, features, classes), "float32"), layout)
    for kernel, shape in product(("loss_and_gradient", "predict_proba"), LARGE_SHAPES):
        yield Probe(Case(kernel, shape, "float32"), "C")


def _arranged(array: np.ndarray, layout: str) -> Any:
    if layout in LAYOUTS:
        return LAYOUTS[layout](array)
    return sparse.csr_array(array * (np.random.default_rng(1).random(array.shape) < DENSITIES[layout]))


def _measure(probe: Probe) -> tuple[float, float]:
    """Return our time and the faster peer's."""
    first, *rest = make_inputs(probe.case)
    inputs, kernel = (_arranged(first, probe.layout), *rest), probe.case.kernel
    libraries = [load(name) for name in ("ours", "numpy", "scipy")]
    calls = [getattr(library, kernel)(*inputs) for library in libraries if hasattr(library, kernel)]
    check(calls[0](), arrays(calls[1]()), probe.case.dtype)
    ours, *peers = fastest(calls, TURNS, TURN_SECONDS)
    return ours, min(peers)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cliffs", description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases whose name has this, as float32")
    parser.add_argument(
        "--worst", type=int, default=25, help="how many cases to list, if fewer are lost (25)"
    )
    parser.add_argument("--every", type=int, default=1, metavar="N", help="every Nth case, for a quick look")
    arguments = parser.parse_args()
    threadpool_limits(machine.THREADS)
    probes = [probe for probe in _probes() if arguments.k in probe.case.name][:: arguments.every]
    times = {probe: _measure(probe) for probe in probes}
    ratios = {probe: theirs / ours for probe, (ours, theirs) in times.items()}

    summary = []
    for kernel in dict.fromkeys(probe.case.kernel for probe in probes):
        own = [ratio for probe, ratio in ratios.items() if probe.case.kernel == kernel]
        lost = sum(ratio < 1 for ratio in own)
        summary.append(
            [kernel, str(len(own)), str(lost), f"{min(own):.2f}×", f"{statistics.median(own):.2f}×"]
        )
    worst = [
        [
            *[probe.case.kernel, report.dimensions(probe.case.shape), probe.case.dtype, probe.layout],
            *[*map(report.duration, times[probe]), f"{ratios[probe]:.2f}×"],
        ]
        for probe in sorted(ratios, key=ratios.get)[
            : max(arguments.worst, sum(each < 1 for each in ratios.values()))
        ]
    ]
    tables = [
        report.table(["work", "cases", "lost", "worst", "median"], summary),
        report.table(["work", "shape", "dtype", "layout", "fastsoftmax", "peer", "ratio"], worst),
    ]
    report.publish(report.compose("cliffs", LEGEND, "\n## The lowest ratios\n\n".join(tables)))


if __name__ == "__main__":
    main()
