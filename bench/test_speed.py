"""Check each contender's answer, then time it. Contenders take turns, so a busy spell hits them all."""

import math
import time
from collections.abc import Callable, Iterator
from functools import lru_cache

import pytest

from . import machine
from .answers import arrays, check
from .cases import CASES, Case, make_inputs
from .contenders import CONTENDERS, load

TURNS = 3
# Cases with a call of about a second get fewer turns, to keep the whole run within minutes.
SLOW_TURNS = 2
SLOW_SIZE, SLOW_SCORES = 10**10, 10**8
TURN_SECONDS = 0.04
# A round repeats a quick call for this long, to hide the timer's own cost.
ROUND_SECONDS = 0.001
# Thread pools spin for some tens of milliseconds after their last call.
PAUSE_SECONDS = 0.05


class Contest:
    """One case's inputs, and the calls that have given NumPy's answer on them."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.inputs = make_inputs(case)
        self.calls = {"numpy": self._prepare("numpy"), "limit": machine.limit(case)}
        self.expected = arrays(self.calls["numpy"]())
        self.calls["limit"]()

    def checked_call(self, contender: str) -> Callable[[], object]:
        """Return a contender's call, warm. Its first answer is the one that is checked."""
        if contender not in self.calls:
            call = self._prepare(contender)
            check(call(), self.expected, self.case.dtype)
            self.calls[contender] = call
        return self.calls[contender]

    def _prepare(self, contender: str) -> Callable[[], object]:
        return getattr(load(contender), self.case.kernel)(*self.inputs)


# Entries run case by case, so only one case's arrays are held at a time.
contest_for = lru_cache(maxsize=1)(Contest)


def entries() -> Iterator[object]:
    """Yield every (case, contender) once per turn, and one skip for each missing peer."""
    offers = {name: vars(load(name)) for name, contender in CONTENDERS.items() if contender.installed}
    for name, contender in CONTENDERS.items():
        if name not in offers:
            yield pytest.param(None, name, id=name, marks=pytest.mark.skip(f"{contender.title} is missing"))
    for case in CASES:
        names = [name for name, kernels in offers.items() if case.kernel in kernels]
        slow = (
            math.prod(case.shape) > (SLOW_SIZE if len(case.shape) == 3 else SLOW_SCORES)
            or case.batch_size == 1
        )
        for turn in range(1, 1 + (SLOW_TURNS if slow else TURNS)):
            for name in [*names, "limit"]:
                yield pytest.param(case, name, id=f"{case.name}-{name}-turn{turn}")


@pytest.mark.parametrize(("case", "contender"), list(entries()))
def test_speed(benchmark, timings, case, contender):
    call = contest_for(case).checked_call(contender)
    if benchmark.disabled:
        return
    # The first turn is one call, whose time sizes the later turns. The plugin's own calibration would
    # spend two untimed calls on every turn.
    best = timings.setdefault(case, {}).get(contender, math.inf)
    iterations = max(1, int(ROUND_SECONDS / best))
    rounds = max(1, math.ceil(TURN_SECONDS / (best * iterations)))
    benchmark.group = case.name
    time.sleep(PAUSE_SECONDS)
    benchmark.pedantic(call, rounds=rounds, iterations=iterations)
    timings[case][contender] = min(best, benchmark.stats["min"])
