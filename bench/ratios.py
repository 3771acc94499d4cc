"""Turn timings into a Markdown table of ratios, with what a reader needs to repeat them."""

import os
import platform
from datetime import datetime
from importlib import import_module
from pathlib import Path

from . import machine
from .cases import Case, mnist_folder
from .contenders import CONTENDERS

# The fastest call in seconds, by case and then by contender.
Timings = dict[Case, dict[str, float]]

RESULTS = Path(__file__).parent / "results"
RIVALS = [name for name in CONTENDERS if name != "ours"]
LEGEND = """\
Times are the fastest warm call. A ratio is the other's time over fastsoftmax's, so above 1× fastsoftmax is
faster. The fastest peer may be NumPy. The limit is a threaded copy of as many bytes, or a large matrix
product of as many operations; its column gives fastsoftmax's speed as a share of that.
"""


def markdown(timings: Timings) -> str:
    """Return the whole report."""
    titles = [CONTENDERS[name].title for name in RIVALS]
    headings = ["work", "shape", "dtype", "fastsoftmax, ms", *titles, "fastest peer", "of the limit"]
    rows = [headings, ["---"] * len(headings), *(_row(case, times) for case, times in timings.items())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in rows)
    conditions = "".join(f"- {line}\n" for line in _conditions(timings))
    return f"# Benchmarks\n\n{conditions}\n{LEGEND}\n{table}"


def save(text: str) -> Path:
    """Write a report under a new name, and return its path."""
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / f"{datetime.now():%Y-%m-%d-%H%M%S}.md"
    path.write_text(text, encoding="utf-8")
    return path


def _row(case: Case, times: dict[str, float]) -> list[str]:
    work = f"{case.kernel}, batch {case.batch_size}" if case.batch_size else case.kernel
    ours = times.get("ours")
    ratios = {name: seconds / ours for name, seconds in times.items()} if ours else {}
    fastest = min((name for name in RIVALS if name in ratios), key=ratios.__getitem__, default=None)
    return [
        work,
        " × ".join(f"{size:,}" for size in case.shape),
        case.dtype,
        f"{ours * 1e3:.4g}" if ours else "",
        *(f"{ratios[name]:.2f}×" if name in ratios else "" for name in RIVALS),
        f"{ratios[fastest]:.2f}× {CONTENDERS[fastest].title}" if fastest else "",
        f"{ratios['limit']:.0%} of {machine.limit_name(case)}" if "limit" in ratios else "",
    ]


def _conditions(timings: Timings) -> list[str]:
    packages = [name for each in CONTENDERS.values() if each.installed for name in each.packages]
    versions = ", ".join(f"{name} {import_module(name).__version__}" for name in packages)
    lines = [
        f"{machine.cpu_name()}, {machine.THREADS} threads, {platform.system()} {platform.machine()}",
        f"Python {platform.python_version()}, {versions}",
        f"OPENBLAS_THREAD_TIMEOUT: {os.environ.get('OPENBLAS_THREAD_TIMEOUT', 'not set')}",
    ]
    if any(case.kernel == "sgd_epoch" for case in timings):
        data = "MNIST" if mnist_folder() else "generated data of MNIST's shape (no MNIST in FASTSOFTMAX_DATA)"
        lines.append(f"SGD epochs run on {data}")
    if missing := [each.title for each in CONTENDERS.values() if not each.installed]:
        lines.append(f"Skipped, not installed: {', '.join(missing)}")
    return lines
