"""Whole fits on one thread, on all, and projected onto sixteen."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import fastsoftmax as fs
from fastsoftmax.cli.timing import fastest
from fastsoftmax.kernels.runtime.threads import using_threads
from tests.problems import REFERENCE

from .. import machine, report
from . import problems
from .paths import penalties


def _headline(name: str) -> Callable[[], object]:
    X, y, C, *_ = REFERENCE[name]()
    return partial(fs.train, X, y, C=C, progress=False)


def _everyday(name: str) -> Callable[[], object]:
    case = problems.FITS[name]
    return partial(fs.train, *case.load(), C=case.C, l1_ratio=case.l1_ratio, progress=False)


def _path(name: str) -> Callable[[], object]:
    X, y = problems.PATHS[name]()
    return partial(fs.train_path, X, y, 1 / (len(y) * penalties(X, y)), l1_ratio=1, progress=False)


FITS = {
    **{name: partial(_headline, name) for name in ("fashion", "mnist", "clinc", "banking")},
    **{name: partial(_everyday, name) for name in ("tall", "letter", "adult", "sms")},
    "L1 path, letter": partial(_path, "letter"),
}
HEADINGS = [
    "fit",
    "1 thread",
    f"speed-up on {machine.THREADS}",
    "outside regions",
    "regions",
    "tasks",
    "work of 16 threads",
    "projected on 16",
]


def _on(threads: int, fit: Callable[[], object]) -> None:
    with using_threads(threads):
        fit()


def rows() -> list[list[str]]:
    environment = os.environ | {"NUMBA_CACHE_DIR": str(report.RESULTS / "logged-kernels")}
    command = [sys.executable, "-m", f"{__package__}.regions", *FITS]
    logs = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)
    lines = []
    for name, log in logs.items():
        fit = FITS[name]()
        one, every = fastest([partial(_on, threads, fit) for threads in (1, machine.THREADS)], 3, 0.2)
        lines.append(
            [
                name,
                report.duration(one),
                f"{one / every:.2f}×",
                f"{log['outside'] / log['work']:.1%}",
                f"{log['regions']:,}",
                str(log["tasks"]),
                f"{log['work'] / one:.2f}×",
                f"{min(one, log['work']) / log['span']:.1f}×",
            ]
        )
    return lines
