"""Time whole processes with an empty cache and a warm one, and the delay of Ctrl-C."""

import argparse
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import report

SETUP = """
import numpy as np, fastsoftmax as fs
X = np.random.default_rng(0).standard_normal((1000, 20), np.float32)
y = X[:, :3].argmax(axis=1)
"""
# The work and its code.
STARTS = {
    "softmax": ("import and a first softmax", "fs.softmax(X)"),
    "fit": ("import and a first small fit, 1,000 × 20 × 3", "fs.train(X, y)"),
}
LARGE = """
X, y = np.random.default_rng(0).standard_normal((50_000, 500), np.float32), np.arange(50_000) % 1000
"""
# The work, what precedes it, and the call that is interrupted.
INTERRUPTS = {
    "compile": ("Ctrl-C in a first fit's compile", "", "fs.train(X, y)"),
    "exact": ("Ctrl-C in Exact, 50,000 × 500 × 1,000", LARGE, "fs.train(X, y, C=1e4)"),
    "sgd": ("Ctrl-C in SGD at batch 1, the same", LARGE, "fs.train(X, y, solver=fs.SGD(0.01, batch_size=1))"),
}
INTERRUPTIBLE = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    print("started", flush=True)
    while True:
        {call}
except KeyboardInterrupt:
    print("stopped", flush=True)
"""
LEGEND = """\
A start is a whole process, from launch to exit, and its time is a median. The wheel is that of `make wheel`.
Ctrl-C's delay runs from the signal to the program's `except KeyboardInterrupt`. It is the longest of signals
sent at different moments.
"""


def _environment(cache: str) -> dict[str, str]:
    return os.environ | {"NUMBA_CACHE_DIR": cache}


def _process_seconds(code: str, cache: str, package: str | None = None) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", SETUP + code], env=_environment(cache), cwd=package, check=True)
    return time.perf_counter() - began


def _interrupt_seconds(code: str, cache: str, wait: float) -> float:
    command = [sys.executable, "-c", SETUP + code]
    with subprocess.Popen(command, env=_environment(cache), stdout=subprocess.PIPE, text=True) as child:
        try:
            child.stdout.readline()
            time.sleep(wait)
            began = time.perf_counter()
            child.send_signal(signal.SIGINT)
            if child.stdout.readline() != "stopped\n":
                raise RuntimeError("The program did not end in a KeyboardInterrupt.")
            return time.perf_counter() - began
        finally:
            child.kill()


def _row(work: str, cache: str, seconds: float) -> list[str]:
    return [work, cache, report.duration(seconds)]


def _start_rows(name: str, repeats: int, cache: str) -> list[list[str]]:
    work, code = STARTS[name]
    cold = []
    for _ in range(repeats):
        shutil.rmtree(cache)
        cold.append(_process_seconds(code, cache))
    warm = [_process_seconds(code, cache) for _ in range(repeats)]
    rows = [_row(work, "empty", statistics.median(cold)), _row(work, "warm", statistics.median(warm))]
    for wheel in sorted(Path(__file__).parents[1].glob("dist/*.whl"))[-1:]:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(
                [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, wheel],
                check=True,
            )
            times = [_process_seconds(code, os.devnull, folder) for _ in range(repeats)]
        rows.append(_row(work, "unwritable, from the wheel", statistics.median(times)))
    return rows


def _interrupt_rows(name: str, repeats: int, cache: str) -> list[list[str]]:
    work, data, call = INTERRUPTS[name]
    if data:
        _process_seconds(call, cache)
    code, delays = data + INTERRUPTIBLE.format(call=call), []
    for turn in range(repeats):
        with tempfile.TemporaryDirectory() as empty:
            delays.append(_interrupt_seconds(code, cache if data else empty, 1 + 1.3 * turn))
    return [_row(work, "warm" if data else "empty", max(delays))]


def main() -> None:
    names = [*STARTS, *INTERRUPTS]
    parser = argparse.ArgumentParser(prog="python -m bench.startup", description=__doc__)
    parser.add_argument("names", nargs="*", default=names, metavar="name", help=f"any of {', '.join(names)}")
    parser.add_argument("--repeats", type=int, default=5, help="starts of each kind, and signals (5)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in names]:
        parser.error(f"nothing is called {unknown[0]!r}; choose from {', '.join(names)}")
    rows = []
    with tempfile.TemporaryDirectory() as fits:
        for name in [name for name in names if name in arguments.names]:
            if name in STARTS:
                # The fits to interrupt come later, and reuse what the first small fit compiles.
                with tempfile.TemporaryDirectory() as empty:
                    rows += _start_rows(name, arguments.repeats, fits if name == "fit" else empty)
            else:
                rows += _interrupt_rows(name, arguments.repeats, fits)
    body = report.table(["work", "cache", "measured"], rows)
    report.publish(report.compose("startup", LEGEND, body))


if __name__ == "__main__":
    main()
