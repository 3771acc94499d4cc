"""Find a peer's curve, and its earliest arrival, in as little of its time as possible."""

import bisect
import contextlib
import math

from tests.problems import Problem

from .curves import TARGET_GAP, Curve, Iterate, score
from .peers import DEFAULT, PEERS
from .worker import Worker

# A peer is stopped once it has taken this many times the fastest peer's time to arrive.
PRUNING = 1.25
# Scoring costs more than most iterations, so it waits for the clock to grow by this factor.
SCORING_INTERVAL = 1.2
LADDER_RATIO = 4
FINAL_GAP = 1e-6
# Pauses and cold caches weigh on a fit shorter than this, so it is never pruned, and is timed again whole.
SHORT_SECONDS = 1.0
MAX_REPEATS = 20


def repeats(seconds: float) -> int:
    """Return how many more times a call of this length is worth timing."""
    return min(MAX_REPEATS, int(SHORT_SECONDS / seconds))


def pruned(limit: float, arrival: float) -> float:
    """Return the time limit once some peer has arrived."""
    return min(limit, max(PRUNING * arrival, SHORT_SECONDS))


class Trace:
    """One peer's run on one problem."""

    def __init__(self, problem: Problem, optimum: float, limit: float, full: bool) -> None:
        self.problem, self.optimum, self.limit, self.full = problem, optimum, limit, full
        self.curve = Curve()
        self.arrived: Iterate | None = None

    def run(self, name: str) -> Curve:
        try:
            with Worker(name, self.problem) as worker:
                if name == DEFAULT:
                    self._repeat(worker, worker.call(1, self.limit), "default")
                    return self.curve
                (self._follow if PEERS[name].observable else self._climb)(worker)
                if self.arrived:
                    self._repeat(worker, self.arrived, f"max_iter={self.arrived.steps}")
        except TimeoutError:
            self.curve.note = "out of time"
        except (EOFError, ConnectionError):
            self.curve.note = "crashed"
        return self.curve

    def _gap(self, iterate: Iterate) -> float:
        point = score(self.problem, iterate, f"max_iter={iterate.steps}")
        self.curve.add(point)
        gap = point.gap(self.optimum)
        if gap <= TARGET_GAP and (self.arrived is None or iterate.steps < self.arrived.steps):
            self.arrived = iterate
        return gap

    def _settle(self, unscored: list[Iterate]) -> float:
        """Return the last iterate's gap. If it is the first known to arrive, look back for an earlier one."""
        gap = self._gap(unscored[-1])
        if self.arrived is unscored[-1]:
            bisect.bisect_left(unscored[:-1], True, key=lambda each: self._gap(each) <= TARGET_GAP)
        unscored.clear()
        return gap

    def _follow(self, worker: Worker) -> None:
        unscored: list[Iterate] = []
        try:
            with contextlib.closing(worker.iterates(self.limit)) as iterates:
                for iterate in iterates:
                    unscored.append(iterate)
                    if iterate.seconds >= SCORING_INTERVAL * self.curve.spent:
                        gap = self._settle(unscored)
                        if gap <= FINAL_GAP or (self.arrived and not self.full):
                            return
            self.curve.note = "stopped by itself"
        except TimeoutError:
            self.curve.spent = self.limit
            raise
        finally:
            if unscored:
                self._settle(unscored)

    def _climb(self, worker: Worker) -> None:
        """Make whole calls with ever more iterations, then bisect between the last two."""
        missed, steps = 0, 1
        # A rung is sized to end at the limit, so it gets some slack.
        patience = PRUNING * self.limit
        while self._gap(iterate := worker.call(steps, patience)) > TARGET_GAP:
            affordable = math.floor(steps * self.limit / iterate.seconds)
            if affordable < 1.1 * steps:
                raise TimeoutError
            missed, steps = steps, min(LADDER_RATIO * steps, affordable)
        between = range(missed + 1, steps, max(1, steps // 100))
        bisect.bisect_left(between, True, key=lambda n: self._gap(worker.call(n, patience)) <= TARGET_GAP)

    def _repeat(self, worker: Worker, first: Iterate, setting: str) -> None:
        calls = [worker.call(first.steps, 10 * SHORT_SECONDS) for _ in range(repeats(first.seconds))]
        self.curve.add(score(self.problem, min([first, *calls], key=lambda each: each.seconds), setting))
