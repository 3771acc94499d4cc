"""Time the compute-bound kernels on one thread and on all of them."""

import argparse
from collections.abc import Callable
from functools import partial

from threadpoolctl import ThreadpoolController

import fastsoftmax as fs
from fastsoftmax.cli.timing import fastest, on_threads
from tests.problems import generate

from . import machine, report
from .cases import Case, make_inputs
from .contenders import ours

WORK = [
    ("logsumexp", (4_096, 1_000)),
    ("softmax", (100_000, 10)),
    ("softmax", (1_024, 1_000)),
    ("loss_and_gradient", (20_011, 389, 17)),
    ("loss_and_gradient", (48_000, 384, 100)),
    ("loss_and_gradient", (6_000, 768, 1_000)),
    ("predict_proba", (24_000, 384, 100)),
]
TOO_MANY = 64
TURN_SECONDS, PAUSE_SECONDS = 0.1, 0.02
LEGEND = """\
Each time is the fastest warm float32 call, with the two thread counts taking turns. BLAS's large matrix
product, timed in the same turns, shows what the machine's cores allow.
"""


def _row(case: Case, turns: int) -> list[str]:
    controller = ThreadpoolController()

    def blas_on(threads: int) -> Callable[[], None]:
        def limited() -> None:
            with controller.limit(limits=threads):
                product()

        return limited

    kernel = getattr(ours, case.kernel)(*make_inputs(case))
    product = machine.limit(Case("loss_and_gradient", (6_000, 384, 256), case.dtype))
    kernel()
    calls = [on_threads(1, kernel), on_threads(machine.THREADS, kernel), blas_on(1), blas_on(machine.THREADS)]
    one, every, blas_one, blas_every = fastest(calls, turns, TURN_SECONDS, PAUSE_SECONDS)
    return [
        *[case.kernel, report.dimensions(case.shape), report.duration(one), report.duration(every)],
        f"{one / every:.2f}×",
        f"{blas_one / blas_every:.2f}×",
    ]


def _too_many(turns: int) -> str:
    X, y, *_ = generate(20_000, 100, 10)
    fits = [partial(fs.train, X, y, threads=threads) for threads in (machine.THREADS, TOO_MANY)]
    fits[0]()
    usual, asked = fastest(fits, turns, TURN_SECONDS, PAUSE_SECONDS)
    return (
        f"\nAsking for {TOO_MANY} threads, a fit of 20,000 × 100 × 10 takes {asked / usual:.2f}× as long.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.threads", description=__doc__)
    parser.add_argument("--turns", type=int, default=7, help="turns for each thread count (7)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the rows, for a quick look")
    arguments = parser.parse_args()
    cases = [
        Case(name, (max(1, int(rows * arguments.scale)), *rest), "float32") for name, (rows, *rest) in WORK
    ]
    headings = [
        "work",
        "shape",
        "1 thread",
        f"{machine.THREADS} threads",
        "speed-up",
        "BLAS's speed-up",
    ]
    rows = [_row(case, arguments.turns) for case in cases]
    report.publish(
        report.compose("threads", LEGEND, report.table(headings, rows) + _too_many(arguments.turns))
    )


if __name__ == "__main__":
    main()
