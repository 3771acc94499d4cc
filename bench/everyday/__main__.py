"""Race the everyday fits, paths and searches against their peers, and save tables in bench/results."""

import argparse
import statistics
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from .. import machine, report
from . import fits, paths, probes, problems, searches, summaries
from .judging import Result

LEGEND = """\
fastsoftmax runs its default call, whole and warm: the estimator, `train_path`, or the CV estimator. Its gap
is (f − f*)/f* in float64, against its own tight float64 fit. A lead is the peer's time over ours.

- **Fits.** Each peer gets the loosest tolerance that reaches a gap of 1e-4. They are scikit-learn's lbfgs,
  newton-cg and newton-cholesky, intelex, glum, skglm and LIBLINEAR, whose `intercept_scaling` is 30, or 3 for
  its dual. The fastest take turns with ours.
- **Lasso paths** have 50 penalties, down to 1% of the one at which the first weight enters. glmnet uses one
  thread, `standardize=FALSE`, and the loosest `thresh` that reaches 1e-4 at every penalty. Grouped
  paths are alike, with `type.multinomial="grouped"`.
- **Fits with standard errors** are `train` with no penalty and `summary`, against statsmodels' `MNLogit` and
  its `summary`, by the quicker of Newton's method and BFGS that reaches 1e-4. Only ours has marginal effects.
- **Searches** are 5 folds of 10 values of C. `LogisticRegressionCV` keeps its default `tol`, which favours
  it, for at large C it stops far above 1e-4.

Where a peer is still above 1e-4, the lead is a lower bound.
The solver was not tuned on the held-out problems.
"""
HEADINGS = ["problem", "shape", "fastsoftmax", "gap", "fastest peer", "its time", "lead"]
LARGE = """\
Default fits at C = 1, timed once. A unit is the time of NumPy's two float32 matrix products for one pass.
The whole next_token problem runs if `FASTSOFTMAX_NEXT_TOKEN` names its file, for at most 300 units.
"""


def _races(race: Callable[[str, Any], Result], *tables: Mapping[str, Any]) -> str:
    rows, verdicts = [], []
    for table, kind in zip(tables, ("", "held out: "), strict=True):
        results = []
        for name, case in table.items():
            try:
                results.append(result := race(name, case))
            except FileNotFoundError as error:
                rows.append([kind + name, "", "", "", f"skipped: {error}", "", ""])
                continue
            rows.append(
                [
                    kind + name,
                    report.dimensions(result.shape),
                    report.duration(result.seconds),
                    f"{max(result.gap, 0):.0e}",
                    result.peer,
                    report.duration(result.peer_seconds),
                    f"{result.lead:.2f}×",
                ]
            )
            print(*rows[-1], sep=" | ", flush=True)
        if leads := [each.lead for each in results]:
            mean = f"{statistics.geometric_mean(leads):.2f}×"
            verdicts.append(f"{kind.capitalize() or 'Lead: '}geometric mean {mean}, worst {min(leads):.2f}×.")
    return f"{report.table(HEADINGS, rows)}\n{' '.join(verdicts)}\n"


def _table(legend: str, headings: list[str], *parts: Callable[[], Iterable[list[str]]]) -> str:
    rows = []
    for part in parts:
        try:
            rows += part()
        except FileNotFoundError as error:
            legend += f"Some are skipped: {error}.\n"
    return f"{legend}\n{report.table(headings, rows)}"


def _large() -> str:
    return _table(LARGE, ["fit", "shape", "measured"], probes.next_token, probes.hashed)


PARTS = {
    "fits": ("Fits", lambda: _races(fits.race, problems.FITS, problems.HELD_OUT_FITS)),
    "paths": ("Lasso paths", lambda: _races(paths.race, problems.PATHS, problems.HELD_OUT_PATHS)),
    "groups": ("Grouped paths", lambda: _races(partial(paths.race, grouped=True), problems.PATHS, {})),
    "summaries": ("Fits with standard errors", lambda: _races(summaries.race, summaries.PROBLEMS, {})),
    "searches": ("Searches", lambda: _races(searches.race, problems.SEARCHES, problems.HELD_OUT_SEARCHES)),
    "large": ("Probes and hashed columns", _large),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.everyday", description=__doc__)
    choice = f"any of {', '.join(PARTS)}; the others keep their latest results"
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="part", help=choice)
    names = parser.parse_args().parts
    if unknown := [name for name in names if name not in PARTS]:
        parser.error(f"no part is called {unknown[0]!r}; choose from {', '.join(PARTS)}")
    threadpool_limits(machine.THREADS)
    warnings.simplefilter("ignore")  # loose tolerances make peers complain, and the gaps are checked here
    report.RESULTS.mkdir(exist_ok=True)
    files = {name: report.RESULTS / f"everyday-{name}.md" for name in PARTS}
    for name in names:
        title, measure = PARTS[name]
        files[name].write_text(f"## {title}\n\n{measure()}", encoding="utf-8")
    body = "\n".join(file.read_text("utf-8") for file in files.values() if file.exists())
    report.publish(
        report.compose(
            "everyday", LEGEND, body, f"{report.releases('glum', 'skglm', 'statsmodels')}, {paths.release()}"
        )
    )


if __name__ == "__main__":
    main()
