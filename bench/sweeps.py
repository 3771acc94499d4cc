"""Time L1 fits and a path over C at an equal or better objective, and save a table in bench/results."""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import fastsoftmax as fs
from tests.problems import REFERENCE, objective

from . import machine, report
from .solvers.race import PAUSE_SECONDS

CS = np.logspace(-4, 4, 10)
TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-6)
DEFAULT_TOL = fs.Exact().tol
CAP_SECONDS = 120
LEGEND = """\
The peer runs once at its default tol. fastsoftmax is timed once, warm, at the loosest tol of 1e-2, 1e-3, 1e-4
and 1e-6 whose float64 objective is at least as good in every fit (each C), and at its default.
Objectives are means over the fits. The excess is the largest (ours − peer's) / peer's of any one fit. A ratio
is the peer's time over ours. The path uses C = logspace(-4, 4, 10).
"""


class Sweep(NamedTuple):
    """`peer()` and `ours(tol)` return fits, which `objectives` measures outside the timing."""

    peer_name: str
    peer: Callable[[], Any]
    ours: Callable[[float], Any]
    objectives: Callable[[Any], list[float]]


class Run(NamedTuple):
    seconds: float
    objectives: np.ndarray
    fit: Any


def _l1(X: Any, y: np.ndarray, C: float, cap: float) -> Sweep:
    def saga(epochs: int) -> LogisticRegression:
        return LogisticRegression(C=C, l1_ratio=1, solver="saga", max_iter=epochs, random_state=0).fit(X, y)

    def ours(tol: float) -> Any:
        return fs.SoftmaxRegression(C=C, l1_ratio=1, tol=tol).fit(X, y)

    ours(TOLERANCES[0])  # compiles or loads the kernels
    began = time.perf_counter()
    saga(2)
    epochs = max(1, int(2 * cap / (time.perf_counter() - began)))
    return Sweep(
        f"saga, at most {epochs:,} epochs (about {cap:g} s)",
        lambda: saga(epochs),
        ours,
        lambda fit: [objective(X, y, fit.coef_.T, fit.intercept_, C=C, l1_ratio=1)],
    )


def _path(X: Any, y: np.ndarray) -> Sweep:
    return Sweep(
        "our own cold fits",
        lambda: [fs.train(X, y, C=C) for C in CS],
        lambda tol: fs.train_path(X, y, CS, solver=fs.Exact(tol=tol)),
        lambda fits: [objective(X, y, fit.weights, fit.bias, C=C) for C, fit in zip(CS, fits, strict=True)],
    )


WORK = {
    "l1-mnist": "L1, C=0.1, MNIST's test images",
    "l1-banking": "L1, C=10, banking",
    "path": "10 values of C, clinc",
}


def _prepare(name: str, every: int, cap: float) -> Sweep:
    problem = REFERENCE[name.removeprefix("l1-") if name.startswith("l1-") else "clinc"]()
    X, y = problem.test if name == "l1-mnist" else problem[:2]
    if every > 1:
        X, y = X[::every].copy(), y[::every]
    if name.startswith("l1-"):
        return _l1(X, y, 0.1 if name == "l1-mnist" else 10.0, cap)
    fs.train(X, y, C=100).evaluate(X, y)  # compiles or loads the kernels
    return _path(X, y)


def _run(sweep: Sweep, call: Callable[..., Any], *arguments: float) -> Run:
    time.sleep(PAUSE_SECONDS)
    began = time.perf_counter()
    fit = call(*arguments)
    return Run(time.perf_counter() - began, np.array(sweep.objectives(fit)), fit)


def _rows(work: str, sweep: Sweep) -> list[list[str]]:
    peer = _run(sweep, sweep.peer)

    def row(solver: str, run: Run) -> list[str]:
        excess, ratio = (run.objectives / peer.objectives - 1).max(), peer.seconds / run.seconds
        against = ["", ""] if run is peer else [f"{excess:+.1e}", f"{ratio:.2f}×"]
        return [work, solver, f"{run.seconds:.3g} s", f"{run.objectives.mean():.7g}", *against]

    capped = np.max(getattr(peer.fit, "n_iter_", 0)) >= getattr(peer.fit, "max_iter", np.inf)
    rows = [row(f"{sweep.peer_name}, stopped by max_iter" if capped else sweep.peer_name, peer)]
    for tol in TOLERANCES:
        ours = _run(sweep, sweep.ours, tol)
        if (ours.objectives <= peer.objectives).all():
            rows.append(row(f"fastsoftmax, tol={tol:.0e}", ours))
            break
    else:
        rows.append([work, "fastsoftmax: no tol is as good in every fit", "", "", "", ""])
    return [
        *rows,
        row("fastsoftmax, default", ours if tol == DEFAULT_TOL else _run(sweep, sweep.ours, DEFAULT_TOL)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sweeps", description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=list(WORK), metavar="name", help=f"any of {', '.join(WORK)}"
    )
    parser.add_argument("--cap", type=float, default=CAP_SECONDS, metavar="SECONDS", help="saga's time (120)")
    parser.add_argument(
        "--every", type=int, default=1, metavar="N", help="use every Nth row, for a quick look"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in WORK]:
        parser.error(f"no sweep is called {unknown[0]!r}; choose from {', '.join(WORK)}")
    threadpool_limits(machine.THREADS)
    warnings.simplefilter("ignore", ConvergenceWarning)  # the table shows how far each fit came
    headings, rows = ["work", "solver", "time", "objective", "excess", "ratio"], []
    notes = [f"Only one row in {arguments.every} is used"] if arguments.every > 1 else []
    for name in arguments.names:
        try:
            sweep = _prepare(name, arguments.every, arguments.cap)
        except FileNotFoundError as error:
            notes.append(f"Skipped {name}: {error}")
        else:
            rows += (new := _rows(WORK[name], sweep))
            print(report.table(headings, new), flush=True)
    report.publish(report.compose("sweeps", LEGEND, report.table(headings, rows), *notes))


if __name__ == "__main__":
    main()
