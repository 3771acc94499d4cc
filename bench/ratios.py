"""Turn the kernels' timings into a report of ratios."""

from . import machine, report
from .cases import Case, mnist_folder
from .contenders import CONTENDERS

# The fastest call in seconds, by case and then by contender.
Timings = dict[Case, dict[str, float]]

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
    rows = [_row(case, times) for case, times in timings.items()]
    return report.compose("kernels", LEGEND, report.table(headings, rows), *_notes(timings))


def _row(case: Case, times: dict[str, float]) -> list[str]:
    work = f"{case.kernel}, batch {case.batch_size}" if case.batch_size else case.kernel
    ours = times.get("ours")
    ratios = {name: seconds / ours for name, seconds in times.items()} if ours else {}
    fastest = min((name for name in RIVALS if name in ratios), key=ratios.__getitem__, default=None)
    return [
        work,
        report.dimensions(case.shape),
        case.dtype,
        f"{ours * 1e3:.4g}" if ours else "",
        *(f"{ratios[name]:.2f}×" if name in ratios else "" for name in RIVALS),
        f"{ratios[fastest]:.2f}× {CONTENDERS[fastest].title}" if fastest else "",
        f"{ratios['limit']:.0%} of {machine.limit_name(case)}" if "limit" in ratios else "",
    ]


def _notes(timings: Timings) -> list[str]:
    lines = []
    if any(case.kernel == "sgd_epoch" for case in timings):
        data = "MNIST" if mnist_folder() else "generated data of MNIST's shape (no MNIST in FASTSOFTMAX_DATA)"
        lines.append(f"SGD epochs run on {data}")
    if missing := [each.title for each in CONTENDERS.values() if not each.installed]:
        lines.append(f"Skipped, not installed: {', '.join(missing)}")
    return lines
