"""What the user meets while a kernel compiles: a notice if it is slow, and a Ctrl-C that works.

Numba's compiler lock is held around all of this, so one thread is here at a time.
"""

import contextlib
import gc
import signal
import sys
import threading
import time
from collections.abc import Iterator

PATIENCE_SECONDS = 2.0
_NOTICE = "fastsoftmax is compiling its kernels for this CPU. Later runs load them from its cache."


class _State:
    interrupted = announced = False
    # A first fit is many short compiles, so their times add up.
    seconds = 0.0
    since: float | None = None
    # The time that `clock` has left out, and when it stopped, as one value for other threads to read.
    stopwatch: tuple[float, float | None] = 0.0, None


@contextlib.contextmanager
def holding_interrupts() -> Iterator[None]:
    """Keep Ctrl-C until the next `pause`, or the end. A program's own handler is left alone.

    Raised anywhere, it is lost in LLVM's callbacks and destructors, or leaves Numba's tables half filled.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: setattr(_State, "interrupted", True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _raise_interrupt()


def clock() -> float:
    """Seconds that stand still while a kernel is compiled or loaded."""
    left_out, stopped = _State.stopwatch
    return (time.perf_counter() if stopped is None else stopped) - left_out


@contextlib.contextmanager
def off_the_clock() -> Iterator[None]:
    left_out, stopped = _State.stopwatch = _State.stopwatch[0], time.perf_counter()
    try:
        yield
    finally:
        _State.stopwatch = left_out + time.perf_counter() - stopped, None


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Count this time towards the notice. The garbage collector waits, for it would take a tenth of it."""
    collects = gc.isenabled()
    gc.disable()
    began = _State.since = time.perf_counter()
    try:
        yield
    finally:
        _State.seconds += time.perf_counter() - began
        _State.since = None
        if collects:
            gc.enable()


def pause() -> None:
    """A point between two stages of a compile, where it is safe to stop or to speak."""
    _raise_interrupt()
    if _State.announced or _State.since is None:
        return
    if _State.seconds + time.perf_counter() - _State.since > PATIENCE_SECONDS:
        _State.announced = True
        with contextlib.suppress(AttributeError, OSError, ValueError):  # standard error is absent or closed
            if sys.stderr.isatty():
                print(_NOTICE, file=sys.stderr, flush=True)


def _raise_interrupt() -> None:
    if _State.interrupted:
        _State.interrupted = False
        raise KeyboardInterrupt from None
