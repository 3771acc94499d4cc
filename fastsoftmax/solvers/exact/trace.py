"""A line for each iteration, on the logger "fastsoftmax.exact" at debug level. Nothing here steers a fit."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from typing import ParamSpec, TypeVar

logger = logging.getLogger("fastsoftmax.exact")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Trace:
    """What the current iteration has done so far."""

    def __init__(self) -> None:
        self._iteration, self._enabled = 0, logger.isEnabledFor(logging.DEBUG)
        self._reset()

    def _reset(self) -> None:
        self.length, self.inner_steps = 0.0, 0
        self._seconds: dict[str, float] = defaultdict(float)
        self._part, self._since = "other", time.perf_counter()

    def _turn_to(self, part: str) -> str:
        now, before = time.perf_counter(), self._part
        self._seconds[before] += now - self._since
        self._part, self._since = part, now
        return before

    def timed(
        self, part: str, call: Callable[Arguments, Result], *given: Arguments.args, **named: Arguments.kwargs
    ) -> Result:
        """Make a call, and charge its time to a part, less that of the timed calls inside it."""
        if not self._enabled:
            return call(*given, **named)
        outer = self._turn_to(part)
        result = call(*given, **named)
        self._turn_to(outer)
        return result

    def log(self, method: str, value: float, gap: float) -> None:
        """End an iteration. The record's `args` is a dict of the fields."""
        self._iteration += 1
        if self._enabled:
            self._turn_to("other")
            logger.debug(
                "iteration %(iteration)d: %(method)s, length %(length).3g, %(inner_steps)d inner "
                "steps, objective %(objective).12g, gap about %(gap).1e, seconds %(seconds)s",
                {
                    "iteration": self._iteration,
                    "method": method,
                    "length": self.length,
                    "inner_steps": self.inner_steps,
                    "objective": value,
                    "gap": gap,
                    "seconds": {part: round(each, 6) for part, each in self._seconds.items()},
                },
            )
        self._reset()
