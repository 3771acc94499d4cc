"""Turn races into Markdown."""

from ..report import compose, duration, table
from .curves import OUR_DEFAULT, OURS, Point
from .ours import SCALING_CLASSES, SCALING_FEATURES
from .peers import CHOLESKY, DEFAULT
from .race import Race
from .tracing import PRUNING

LEGEND = """\
Times are those of a warm fit to a gap (f − f*)/f* of 1e-4, measured in float64 on the weights. Default calls
are timed to their own end, whatever their gap. The row "fastsoftmax" is the best of five tolerances. A ratio
is the other's time over that of our default call, and ">" marks a peer that had not arrived by then. lbfgs,
newton-cg, newton-cholesky and saga are scikit-learn's. On bean, newton-cholesky finds its Hessian
ill-conditioned and falls back to L-BFGS. Memory is the peak of what malloc has handed out, kernels included.

fastsoftmax and saga are timed by whole calls. Other peers are stopped at their first iterate that arrives,
found to 1% of the time, which no tolerance could better; the time to observe them is left out. Fits under a
second are timed again as whole calls. All get the same X; lbfgs and intelex use SciPy's L-BFGS, which keeps
its own vectors in float64.
"""


def header(full: bool) -> str:
    """Return the report's title, conditions and legend."""
    pruning = "" if full else f", or at {PRUNING} times the fastest peer's time"
    return compose("solvers", LEGEND, "", f"A peer is stopped at its problem's cap{pruning}").removesuffix(
        "\n"
    )


def overview(races: list[Race]) -> str:
    """Return one row for each problem."""
    headings = [
        "problem",
        OUR_DEFAULT,
        "best of five tolerances",
        "fastest peer",
        "its time",
        "ratio",
        CHOLESKY,
        DEFAULT,
    ]
    rows = []
    for race in races:
        peer = race.fastest_peer()
        rivals = [peer, _time(race, peer), ratio(race, peer)] if peer else ["", "", ""]
        named = [ratio(race, name) if name in race.curves else "" for name in (CHOLESKY, DEFAULT)]
        rows.append([race.name, _time(race, OUR_DEFAULT), _time(race, OURS), *rivals, *named])
    return table(headings, rows)


def details(race: Race) -> str:
    """Return one row for each solver."""
    rows = []
    for name, curve in race.curves.items():
        result = _result(race, name)
        point = result or min(curve.points, key=lambda each: each.objective, default=None)
        gap = f"{point.gap(race.optimum):.1e}" if point else ""
        accuracy = f"{point.accuracy:.2%}" if point and point.accuracy is not None else ""
        note = result.setting if result else curve.note
        rows.append([name, _time(race, name), ratio(race, name), gap, accuracy, note])
    body = table(["solver", "time", "ratio", "gap", "test accuracy", "setting or outcome"], rows)
    memory = f"Our default call allocates at most {race.peak_bytes / 2**20:,.1f} MiB beyond X."
    return f"## {race.name}\n\n{race.description} The cap is {race.cap:g} s.\n{memory}\n\n{body}"


def scaling(sizes: list[tuple[int, float, int]]) -> str:
    """Return time and memory by rows, and their growth."""
    rows = [[f"{count:,}", duration(seconds), f"{peak / 2**20:,.1f} MiB"] for count, seconds, peak in sizes]
    growth = [f"{last / first:.1f}×" for first, last in zip(sizes[0], sizes[-1], strict=True)]
    body = table(["rows", "time", "memory beyond X"], [*rows, growth])
    return f"## scaling\n\nDefault calls, {SCALING_FEATURES} features, {SCALING_CLASSES} classes.\n\n{body}"


def ratio(race: Race, name: str) -> str:
    """Return a solver's time over our default call's, as a lower bound if it did not arrive."""
    ours, theirs, spent = _result(race, OUR_DEFAULT), _result(race, name), race.curves[name].spent
    if not ours or not spent:
        return ""
    return f"{theirs.seconds / ours.seconds:,.2f}×" if theirs else f"> {spent / ours.seconds:,.2f}×"


def _result(race: Race, name: str) -> Point | None:
    curve = race.curves[name]
    return next(iter(curve.points), None) if name in (DEFAULT, OUR_DEFAULT) else curve.arrival(race.optimum)


def _time(race: Race, name: str) -> str:
    if point := _result(race, name):
        return duration(point.seconds)
    return f"> {duration(spent)}" if (spent := race.curves[name].spent) else ""
