"""Time the arena's fits on one thread and on all, and project them onto sixteen cores."""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import fastsoftmax as fs
from fastsoftmax.cli.timing import fastest, on_threads
from fastsoftmax.kernels.runtime import waiting
from fastsoftmax.training.selection import held_out_losses

from .. import machine, report
from ..arena.problems import HELD_OUT, TUNED
from ..cases import Case
from ..everyday import problems
from .recording import UNCACHED_BYTES
from .replay import BANDWIDTH, HANDOVER, WAKING, project
from .trip import round_trip

CORES, LEAST_SECONDS, TURN_SECONDS, MOST_TURNS = 16, 0.2, 6, 3
FOLDS = 4
LEGEND = f"""\
The arena's default fits that take over {LEAST_SECONDS} s on one thread, and searches of {FOLDS} folds by 3
values of C: the best of up to {MOST_TURNS} turns. The share is our gain from all threads over that of
BLAS's large matrix product, timed in the same turns. `trip` is a word's way to another core and back, at its
quickest in those turns. It is several times as long between cores that share no cache, and dual ascent
makes many.

**The last column is a projection, not a measurement.** One thread runs and times the tasks that a team of
{CORES} would get. `work` is that run's time over a plain one's, and `serial` its share outside the tasks.
The tasks are replayed as the pool deals them, with {HANDOVER * 1e6:g} µs to hand over a region,
{WAKING * 1e6:g} µs for each step in waking the workers, and {BANDWIDTH / 1e9:g} GB/s for arrays of over
{UNCACHED_BYTES >> 20} MiB. Traffic between the cores' caches is left out. To test the method, `check` is the
same replay for this machine's threads, over the measured time. With two threads it tests little of the waking
and the bandwidth. Folds are taken to be equally long.
"""
HEADINGS = [
    "fit",
    "1 thread",
    f"gain on {machine.THREADS}",
    "share",
    "trip",
    "check",
    "work",
    "serial",
    f"on {CORES}",
]


class Scaling(NamedTuple):
    seconds: float
    gain: float
    share: float
    trip: float
    check: float
    work: float
    serial: float
    projected: float


def _fit(case: problems.Case) -> Callable[[], object]:
    X, y = case.load()
    C = case.C / 2 if len(np.unique(y)) == 2 and not case.l1_ratio else case.C
    return partial(fs.train, X, y, C=C, l1_ratio=case.l1_ratio, progress=False)


def _search(case: problems.Case) -> Callable[[], object]:
    return partial(held_out_losses, *case.load(), Cs=[0.01, 0.1, 1], folds=FOLDS, progress=False)


FITS = {
    **{name: partial(_fit, case) for name, case in TUNED.items()},
    **{
        f"search: {name}": partial(_search, TUNED[name])
        for name in ("letter_poly", "mnist", "wordnet_person")
    },
    **{f"held out: {name}": partial(_fit, case) for name, case in HELD_OUT.items()},
}


def _blas_gain(product: Callable[[], object]) -> np.ndarray:
    times = []
    for count in (1, machine.THREADS):
        with threadpool_limits(count):
            times += fastest([product], 1, 0.03, 0.01)
    return np.array(times)


def _measure(fit: Callable[[], object], product: Callable[[], object], folds: int) -> Scaling | None:
    turns, spent = [], 0.0
    while len(turns) < MOST_TURNS and spent < TURN_SECONDS:
        compiled = time.perf_counter() - waiting.clock()
        one, every = fastest([on_threads(count, fit) for count in (1, machine.THREADS)], 1, 0)
        trip = round_trip()
        if time.perf_counter() - waiting.clock() > compiled + 1e-3:
            continue  # kernels were loaded on the way
        if one < LEAST_SECONDS:
            return None
        here, many = (project(fit, cores, folds) for cores in (machine.THREADS, CORES))
        turns.append([one, every, trip, *_blas_gain(product), here.span, *many])
        spent += 4 * one
    one, every, trip, blas_one, blas_every, predicted, work, serial, span = np.min(turns, axis=0)
    gain = one / every
    return Scaling(
        one,
        gain,
        gain * blas_every / blas_one,
        trip,
        predicted / every,
        work / one,
        serial / work,
        one / span,
    )


def _row(name: str, found: Scaling) -> list[str]:
    return [
        name,
        report.duration(found.seconds),
        f"{found.gain:.2f}×",
        f"{found.share:.2f}",
        f"{found.trip * 1e9:.0f} ns",
        f"{found.check:.2f}",
        f"{found.work:.2f}",
        f"{found.serial:.0%}",
        f"{found.projected:.1f}×",
    ]


def _summary(results: list[Scaling]) -> str:
    mean = Scaling(*map(statistics.geometric_mean, zip(*results, strict=True)))
    near, checked = (
        sum(each.share >= 0.9 for each in results),
        sum(abs(each.check - 1) <= 0.1 for each in results),
    )
    return (
        f"Geometric means: a gain of {mean.gain:.2f}× on {machine.THREADS} threads, which is "
        f"{mean.share:.2f} of BLAS's; work {mean.work:.2f}; projected {mean.projected:.1f}× on {CORES}.\n"
        f"Of {len(results)}, {near} have a share of 0.9 or more; the check is within 10% for {checked}.\n\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FITS), metavar="name", help="by default all")
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in FITS]:
        parser.error(f"no fit is called {unknown[0]!r}; choose from {'; '.join(FITS)}")
    if machine.THREADS < 2:
        parser.error("it needs at least two threads")
    warnings.simplefilter("ignore")
    product, results, notes = machine.limit(Case("loss_and_gradient", (3_000, 384, 256), "float32")), {}, []
    for name in names:
        try:
            fit = FITS[name]()
        except FileNotFoundError as error:
            notes.append(f"Skipped {name}: {error}")
            continue
        if found := _measure(fit, product, FOLDS if name.startswith("search") else 1):
            results[name] = found
            print(*_row(name, found), sep=" | ", flush=True)
    if not results:
        parser.exit(1, f"None of those fits could be run, or took {LEAST_SECONDS} s.\n")
    table = report.table(HEADINGS, [_row(*each) for each in results.items()])
    report.publish(report.compose("scaling", LEGEND, _summary(list(results.values())) + table, *notes))


if __name__ == "__main__":
    main()
