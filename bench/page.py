"""Run the benchmarks, then rebuild docs/benchmarks.md and its pictures from their latest reports.

Name sections to rerun only those. Whatever follows the names is passed on to each:
    python -m bench.page solvers iris --cap 10
"""

import argparse
import re
import shutil
import subprocess
import sys
from collections import Counter
from itertools import takewhile
from pathlib import Path

from . import chart, report

ROOT = Path(__file__).parents[1]
PAGE, IMAGES = ROOT / "docs" / "benchmarks.md", ROOT / "docs" / "images"
METHOD = """\
`make bench-page` runs everything here and writes this page; `ARGS=threads` reruns one section, and
`ARGS=--assemble` none. Set `FASTSOFTMAX_DATA` and `FASTSOFTMAX_ARENA` to the folders of
[reference data](data.md). `make bench-arena ARGS=--quick` times only our own shorter fits.

Every library gets the same input and may use the same number of threads, but NumPy's and SciPy's softmax and
scikit-learn's saga use only one. OpenBLAS's idle threads sleep rather than spin. Peers allocate their output
once where they can. Times leave out compiling, except under start-up. Losses are listed with the rest.
"""
PICTURES = {"kernels": "Speed over the fastest peer's", "solvers": "Gap to the optimum against time"}


def _run(section: str, arguments: list[str]) -> bool:
    command = ["pytest", "bench", "--benchmark-quiet"] if section == "kernels" else [f"bench.{section}"]
    return subprocess.run([sys.executable, "-m", *command, *arguments], cwd=ROOT).returncode == 0


def _picture(section: str, text: str) -> str:
    path, drawn = IMAGES / f"{section}.png", report.RESULTS / f"{section}-overview.png"
    if drawn.exists():
        shutil.copyfile(drawn, path)
    elif section != "kernels" or not chart.save(text, path):
        return ""
    return f"\n![{PICTURES[section]}](images/{path.name})\n"


def _hardware(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"^- .*\n", text, re.MULTILINE)[: len(report.hardware())])


def _published() -> dict[str, str]:
    """The page's sections, each with the page's hardware put back unless it has its own."""
    head, *parts = re.split(r"^(?=## )", PAGE.read_text("utf-8") if PAGE.exists() else "", flags=re.MULTILINE)
    sections = {}
    for name, title in report.SECTIONS.items():
        for part in (part for part in parts if part.startswith(f"## {title}\n")):
            body = re.sub(r"^#(?=#)", "", part.split("\n", 2)[2], flags=re.MULTILINE).rstrip() + "\n"
            if not re.search(r"^- Python \d", body, re.MULTILINE):
                body = "".join(_hardware(head)) + ("" if body.startswith("- ") else "\n") + body
            sections[name] = f"# {title}\n\n{body}"
    return sections


def assemble() -> None:
    """Write the page. A section with no report here keeps what the page already says."""
    IMAGES.mkdir(exist_ok=True)
    reports = _published()
    for name in report.SECTIONS:
        if report.latest(name).exists():
            text = report.latest(name).read_text("utf-8")
            reports[name] = text + (_picture(name, text) if name in PICTURES else "")
    if not reports:
        sys.exit("There are no reports yet. Run without --assemble.")
    # A section that was measured under other conditions keeps the whole list of its own.
    usual = "".join(Counter(map(_hardware, reports.values())).most_common(1)[0][0])
    parts = [f"# Benchmarks\n\n{METHOD}\n{usual}"]
    for name in (name for name in report.SECTIONS if name in reports):
        text = re.sub(r"\n{3,}", "\n\n", reports[name].replace(usual, "", 1))
        parts.append(re.sub(r"^#", "##", text, flags=re.MULTILINE).rstrip() + "\n")
    PAGE.write_text("\n".join(parts), encoding="utf-8")
    absent = [name for name in report.SECTIONS if name not in reports]
    print(f"Wrote {PAGE}" + (f", without {', '.join(absent)}" if absent else ""))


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
