"""Run the benchmarks, then rebuild docs/benchmarks.md and the pages behind it from their latest reports.

Name sections to rerun only those. Whatever follows the names is passed on to each:
    python -m bench.page solvers iris --cap 10
"""

import argparse
import re
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

from fastsoftmax.kernels.runtime import cpu

from . import chart, report, summary

ROOT = Path(__file__).parents[1]
PAGE, FOLDER = ROOT / "docs" / "benchmarks.md", ROOT / "docs" / "benchmarks"
TEMPLATE = """\
# Benchmarks

A ratio is the peer's time over ours, so under 1× fastsoftmax loses. Fits are default calls, whole and warm,
with their proof. A peer gets its best settings to within 1e-4 of the optimum, but in searches its looser
default; "over" means that some peers were stopped before they arrived. The solver was not tuned on the
held-out problems. Kernels of each vector width have a machine and a run of their own.

{overview}
![Each case's ratio](benchmarks/summary.png)

## Threads

These are the large fits and searches. `work` is their total time when cut for 16 threads, over that for one.
The check is the projection's method, applied to this machine's threads. A gain of more than the number of
threads is the host's noise.

{threads}
![Each fit's gain from threads](benchmarks/scaling.png)

[Each fit's figures](benchmarks/scaling.md) come with the method. A projection is not a measurement.

## Losses

{losses}
[The solver's page](exact.md#where-it-is-slow) and [the kernels'](kernels.md#where-they-are-slow) say where
the time goes.

## Every figure

Each page has its method and hardware.

{pages}
## Method

{hardware}
Every library gets the same input and may use the same number of threads, but NumPy's and SciPy's softmax,
saga and glmnet use only one. OpenBLAS's idle threads sleep rather than spin. Peers allocate their output once
where they can. Times leave out compiling, except under start-up. On a shared host, ratios move by a fifth or
more between runs.

`make bench-page` runs everything and writes these pages, in over an hour; `ARGS=threads` reruns one section,
and `ARGS=--assemble` none. Kernels have a page for each width of vectors, and a run rewrites only its
machine's. Set `FASTSOFTMAX_DATA` and `FASTSOFTMAX_ARENA` to the folders of [reference data](data.md).
"""


def _run(section: str, arguments: list[str]) -> bool:
    command = ["pytest", "bench", "--benchmark-quiet"] if section == "kernels" else [f"bench.{section}"]
    return subprocess.run([sys.executable, "-m", *command, *arguments], cwd=ROOT).returncode == 0


def _publish(section: str) -> None:
    """Copy a section's latest report to the docs, with its picture."""
    name = f"kernels-{8 * cpu.VECTOR_BYTES}" if section == "kernels" else section
    text, picture = report.latest(section).read_text("utf-8"), FOLDER / f"{name}.png"
    if (drawn := report.RESULTS / f"{section}-overview.png").exists():
        shutil.copyfile(drawn, picture)
        text += f"\n![Gap to the optimum against time]({picture.name})\n"
    elif section == "kernels" and chart.save_kernels(report.latest(section), picture):
        text += f"\n![Speed over the fastest peer's]({picture.name})\n"
    (FOLDER / f"{name}.md").write_text(text, encoding="utf-8")


def _pages() -> str:
    lines = []
    for section, title in report.SECTIONS.items():
        for path in sorted(FOLDER.glob(f"{section}*.md"), reverse=True):
            cpu_name = re.search(r"^- (.*), \d+ threads", path.read_text("utf-8"), re.MULTILINE)
            lines.append(f"- [{title}]({report.link(path.stem)})")
            lines[-1] += f": {cpu_name[1]}\n" if section == "kernels" else "\n"
    return "".join(lines)


def assemble() -> None:
    """A section with no report here keeps its page."""
    for section in report.SECTIONS:
        if report.latest(section).exists():
            _publish(section)
    compared, scaling = summary.comparisons(FOLDER), FOLDER / "scaling.md"
    chart.save_summary(compared, FOLDER / "summary.png")
    chart.save_scaling(scaling, FOLDER / "scaling.png")
    text = TEMPLATE.format(
        overview=summary.overview(compared),
        threads=re.search(
            r"^Geometric means.*?\n(?=\n)", scaling.read_text("utf-8"), re.MULTILINE | re.DOTALL
        )[0],
        losses=summary.losses(compared, FOLDER),
        pages=_pages(),
        hardware=(FOLDER / "arena.md").read_text("utf-8").split("\n\n")[1] + "\n",
    )
    PAGE.write_text(text, encoding="utf-8")
    print(f"Wrote {PAGE}")


def main() -> None:
    names = list(takewhile(report.SECTIONS.__contains__, sys.argv[1:]))
    rest = sys.argv[1 + len(names) :]
    parser = argparse.ArgumentParser(
        prog="python -m bench.page",
        usage="%(prog)s [--assemble | SECTION ... [ARGUMENT ...]]",
        description=__doc__,
        epilog=f"sections: {', '.join(report.SECTIONS)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--assemble", action="store_true", help="only rebuild the page")
    if not names:
        names = [] if parser.parse_args(rest).assemble else list(report.SECTIONS)
    failed = [name for name in names if not _run(name, rest)]
    assemble()
    if failed:
        sys.exit(f"These failed, so their sections may be old or incomplete: {', '.join(failed)}")


if __name__ == "__main__":
    main()
