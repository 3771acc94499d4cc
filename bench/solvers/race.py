"""Run every solver on one problem, ours between the peers so that all meet the same machine."""

import sys
import time
from typing import NamedTuple

from tests.problems import Problem

from ..report import dimensions
from . import ours, peers
from .curves import OUR_DEFAULT, OURS, Curve
from .tracing import Trace, pruned

# Long enough for the last contender's idle threads to stop spinning.
PAUSE_SECONDS = 0.3


class Race(NamedTuple):
    """A problem's outcome. `optimum` is the known one, or else the best objective that any solver reached."""

    name: str
    description: str
    cap: float
    optimum: float
    curves: dict[str, Curve]
    peak_bytes: int

    def fastest_peer(self) -> str | None:
        """Return the first peer to arrive or, if none did, the one that ran out of time soonest."""
        tuned = {name: curve for name, curve in self.curves.items() if name in peers.PEERS and curve.spent}
        arrivals = {name: point for name, curve in tuned.items() if (point := curve.arrival(self.optimum))}
        if arrivals:
            return min(arrivals, key=lambda name: arrivals[name].seconds)
        return min(
            (name for name in tuned if tuned[name].note == "out of time"),
            default=None,
            key=lambda name: tuned[name].spent,
        )


def run(name: str, problem: Problem, rivals: list[str], cap: float, full: bool) -> Race:
    """Race the named peers, each for at most `cap` seconds and, unless `full`, only while it may win."""
    ours.warm_up(problem)
    optimum = problem.optimum or ours.tight_objective(problem)
    curves = {OURS: Curve(), OUR_DEFAULT: Curve()}

    def time_ours(settings: list[str]) -> None:
        time.sleep(PAUSE_SECONDS)
        for setting in settings:
            curves[OUR_DEFAULT if setting == "default" else OURS].add(ours.timed(problem, setting))

    time_ours(list(ours.TOLERANCES))
    limit = cap
    for rival in peers.likeliest_first(rivals, problem):
        if reason := peers.obstacle(rival, problem):
            curves[rival] = Curve(note=f"skipped: {reason}")
            continue
        print(f"{name}: {rival}, for up to {limit:.3g} s", file=sys.stderr)
        curves[rival] = Trace(problem, optimum, cap if rival == peers.DEFAULT else limit, full).run(rival)
        if not full and (arrival := curves[rival].arrival(optimum)):
            limit = pruned(limit, arrival.seconds)
        best = curves[OURS].arrival(optimum)
        time_ours([best.setting, "default"] if best else ["default"])

    if problem.optimum is None:
        optimum = min(optimum, *(point.objective for curve in curves.values() for point in curve.points))
    shape = dimensions((*problem.X.shape, problem.y.max() + 1))
    source = (
        "known" if problem.optimum else "the best that any solver reached, our tight float64 fit included"
    )
    description = f"{shape}, {problem.X.dtype}, C = {problem.C:g}. f* = {optimum:.10f} ({source})."
    return Race(name, description, cap, optimum, curves, ours.peak_bytes(problem))
