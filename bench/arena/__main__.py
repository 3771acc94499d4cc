"""Time default fits of the arena's problems against their fastest peers."""

import argparse
import statistics
import time
import warnings
from functools import partial
from typing import NamedTuple

from threadpoolctl import threadpool_limits

import fastsoftmax as fs
from fastsoftmax.cli.timing import fastest
from fastsoftmax.model.conversion import softmax_penalty
from tests.problems import objective

from .. import machine, report
from ..everyday.judging import PAUSE_SECONDS, shape_of
from ..everyday.problems import Case
from . import problems
from .peers import fastest_peer

# A fit is timed up to this often, until the turns have taken so long.
MOST_TURNS, TURN_SECONDS = 3, 6
# A peer's call is stopped after so many seconds, unless that is under LEAST_CAP times ours.
PEER_SECONDS, LEAST_CAP = 4, 1.2
NEAR_GAP = 1e-5
LEGEND = f"""\
Default calls of `train`, whole and warm, with their proof; the best of up to {MOST_TURNS} turns. C is
scikit-learn's. `passes` is the time over that of one `loss_and_gradient`. `tail` is the time after the first
iteration that ends within {NEAR_GAP:.0e} of the last objective, over the time before. The solver was not
tuned on the held-out problems.

A peer gets the loosest tolerance that reaches a gap of 1e-4. The peers are those of the everyday fits, and
saga for sparse X or L1. Each call is stopped at {{cap:g}} times ours; or sooner, once it has taken both
{PEER_SECONDS} s and {LEAST_CAP} times ours. If none arrives, the lead counts as that limit, so a mean that
includes it is a lower bound.
"""
HEADINGS = ["problem", "shape", "C", "time", "passes", "tail", "gap", "fastest peer", "lead"]


class Line(NamedTuple):
    cells: list[str]
    lead: float | None


def _tail(model: fs.Model, seconds: float) -> float:
    near = (1 + NEAR_GAP) * model.history[-1].objective
    before = next(record.seconds for record in model.history if record.objective <= near)
    return seconds / before - 1


def _line(name: str, case: Case, cap: float) -> Line:
    X, y = data = case.load()
    C, l1_ratio = softmax_penalty(case.C, case.l1_ratio, y.max() + 1)
    penalty = {"C": C, "l1_ratio": l1_ratio}
    ours: list[float] = []
    while len(ours) < MOST_TURNS and sum(ours) < TURN_SECONDS:
        time.sleep(PAUSE_SECONDS)
        began = time.perf_counter()
        model = fs.train(X, y, **penalty, progress=False, threads=machine.THREADS)
        ours.append(time.perf_counter() - began)
    seconds, peer, lead = min(ours), None, None
    (one_pass,) = fastest([partial(fs.loss_and_gradient, X, y, model.weights, model.bias)], 2, 0)
    if cap:
        least = objective(X, y, model.weights, model.bias, **penalty)
        limit = min(cap * seconds, max(PEER_SECONDS, LEAST_CAP * seconds))
        peer, peer_seconds = fastest_peer(data, case, least, limit)
        lead = peer_seconds / seconds
    cells = [
        name,
        report.dimensions(shape_of(X, y)),
        f"{case.C:g}",
        report.duration(seconds),
        f"{seconds / one_pass:.0f}",
        f"{_tail(model, ours[-1]):.2f}",
        f"{model.gap:.0e}" if model.converged else "not converged",
        peer or ("none arrives" if lead else "not run"),
        f"{'' if peer else 'over '}{lead:.2f}×" if lead else "",
    ]
    print(*cells, sep=" | ", flush=True)
    return Line(cells, lead)


def _verdict(what: str, ratios: list[float | None]) -> str:
    if not (known := [each for each in ratios if each]):
        return ""
    return f"{what}: geometric mean {statistics.geometric_mean(known):.2f}×, worst {min(known):.2f}×.\n"


def _table(title: str, cases: dict[str, Case], cap: float) -> str:
    lines, skipped = [], ""
    for name, case in cases.items():
        try:
            lines.append(_line(name, case, cap))
        except FileNotFoundError as error:
            skipped = f"Some are skipped: {error}.\n"
    leads = _verdict("Lead over the fastest peer", [each.lead for each in lines])
    return f"## {title}\n\n{leads}{skipped}\n{report.table(HEADINGS, [each.cells for each in lines])}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.arena", description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="only our own fits of the shorter tuned problems"
    )
    parser.add_argument("--cap", type=float, default=8, help="stop a peer's call at this many times ours")
    parser.add_argument("--peers", choices=["all", "held-out"], default="all", help="where peers are run")
    arguments = parser.parse_args()
    threadpool_limits(machine.THREADS)
    warnings.simplefilter("ignore")  # loose tolerances make peers complain, and the gaps are checked here
    if arguments.quick:
        _table("Tuned", {name: problems.TUNED[name] for name in problems.QUICK}, 0)
        return
    held_out = _table("Held out", problems.HELD_OUT, arguments.cap)
    tuned = _table("Tuned", problems.TUNED, arguments.cap * (arguments.peers == "all"))
    report.publish(report.compose("arena", LEGEND.format(cap=arguments.cap), f"{held_out}\n{tuned}"))


if __name__ == "__main__":
    main()
