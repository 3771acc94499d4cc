"""The benchmarks' first page: each comparison's mean and worst ratio, and every loss."""

import re
import statistics
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from . import report

HELD_OUT = "held out: "


class Ratio(NamedTuple):
    """A peer's time over ours."""

    case: str
    peer: str
    value: float
    is_bound: bool  # the peer had not arrived


class Comparison(NamedTuple):
    work: str
    against: str
    page: str
    ratios: list[Ratio]


def _ratios(rows: list[report.Row], column: str, *names: str, peer: str = "") -> list[Ratio]:
    """The peer is the given one, or else that which the row names."""
    found = []
    for row in rows:
        if number := re.search(r"([\d.,]+)× ?(.*)", row[column]):
            rival = peer or number[2] or row["fastest peer"]
            is_bound = row[column].startswith((">", "over")) or "still above" in rival
            case = ", ".join(row[name].removeprefix(HELD_OUT) for name in names)
            found.append(Ratio(case, rival.split(",")[0], float(number[1].replace(",", "")), is_bound))
    return found


def _fits(folder: Path) -> Iterator[Comparison]:
    peers, arena = "the fastest peer", report.tables_in(folder / "arena.md")
    for title, work in (("Held out", "large fits, held out"), ("Tuned", "large fits, tuned")):
        yield Comparison(work, peers, "arena", _ratios(arena.get(title, []), "lead", "problem", "shape"))
    reference = report.tables_in(folder / "solvers.md").get(report.SECTIONS["solvers"], [])
    yield Comparison("reference problems", peers, "solvers", _ratios(reference, "ratio", "problem"))
    everyday = report.tables_in(folder / "everyday.md")
    for title, work, against in (
        ("Fits", "everyday fits", peers),
        ("Searches", "searches over C", "LogisticRegressionCV"),
        ("Lasso paths", "lasso paths", "glmnet"),
        ("Grouped paths", "grouped paths", "glmnet"),
        ("Fits with standard errors", "fits with standard errors", "statsmodels"),
    ):
        for is_held, rows in groupby(
            everyday.get(title, []), lambda row: row["problem"].startswith(HELD_OUT)
        ):
            ratios = _ratios(list(rows), "lead", "problem", "shape")
            yield Comparison(work + ", held out" * is_held, against, "everyday", ratios)


def _kernels(folder: Path) -> Iterator[Comparison]:
    for path in sorted(folder.glob("kernels-*.md"), reverse=True):
        rows, names = report.tables_in(path)["Kernels"], ("work", "shape", "dtype")
        work = f"kernels, {path.stem.removeprefix('kernels-')}-bit vectors"
        yield Comparison(work, "NumPy", path.stem, _ratios(rows, "NumPy", *names, peer="NumPy"))
        yield Comparison(work, "the fastest peer", path.stem, _ratios(rows, "fastest peer", *names))
    rows, loop = report.tables_in(folder / "compiled.md").get(report.SECTIONS["compiled"], []), "a plain loop"
    ratios = [
        each._replace(case=f"{each.case} classes, {dtype}")
        for dtype in ("float32", "float64")
        for each in _ratios(rows, f"{dtype} ratio", "classes", peer=loop)
    ]
    yield Comparison("one row's softmax in `@njit`", loop, "compiled", ratios)


def comparisons(folder: Path) -> list[Comparison]:
    return [each for each in (*_fits(folder), *_kernels(folder)) if each.ratios]


def overview(compared: list[Comparison]) -> str:
    rows = []
    for work, against, page, ratios in compared:
        values, bound = [each.value for each in ratios], "over " * any(each.is_bound for each in ratios)
        mean = f"{bound}{statistics.geometric_mean(values):.1f}×"
        lost = sum(value < 1 for value in values)
        rows.append(
            [
                f"[{work}]({report.link(page)})",
                against,
                str(len(values)),
                mean,
                f"{min(values):.2f}×",
                str(lost),
            ]
        )
    return report.table(["work", "against", "cases", "geometric mean", "worst", "lost"], rows)


def losses(compared: list[Comparison], folder: Path) -> str:
    """With those of the sweep for cliffs, whose report has no other ratios to take a mean of."""
    swept = report.tables_in(folder / "cliffs.md").get("The lowest ratios", [])
    ratios = _ratios(swept, "ratio", "work", "shape", "dtype", "layout", peer="NumPy or SciPy")
    lost = {
        (work, each.case, each.peer): each.value
        for work, _, _, own in [*compared, Comparison("the sweep of shapes", "", "cliffs", ratios)]
        for each in sorted(own, key=lambda each: each.value)
        if each.value < 1
    }
    return report.table(
        ["work", "case", "to", "ratio"], [[*key, f"{value:.2f}×"] for key, value in lost.items()]
    )
