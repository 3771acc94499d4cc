"""The progress bar of a slow fit."""

import sys
import threading
import time
from typing import Any, Self

# Unless a bar is asked for, it appears only when the work has taken this long.
PATIENCE_SECONDS = 1.0


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class ProgressBar:
    """Counts steps on standard error. `show` of None means: on a terminal or in a notebook, once slow."""

    def __init__(self, show: bool | None, total: int | None, unit: str) -> None:
        self._total, self._unit, self._steps = total, unit, 0
        self._wanted = _watched() if show is None else show
        self._due = time.perf_counter() + (PATIENCE_SECONDS if show is None else 0)
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, note: str) -> None:
        self._steps += 1
        if self._bar is None and self._wanted and time.perf_counter() >= self._due:
            from tqdm import tqdm

            class Bar(tqdm):
                monitor_interval = 0  # no watcher thread

            Bar.set_lock(threading.RLock())  # tqdm's own lock fixes the multiprocessing start method
            self._bar = Bar(total=self._total, initial=self._steps - 1, unit=self._unit, leave=False)
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=self._bar.n == self._bar.initial)
            self._bar.update()
