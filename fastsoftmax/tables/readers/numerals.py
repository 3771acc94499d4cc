"""Numbers as tables spell them: with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable

MINUS_SIGN = "\N{MINUS SIGN}"
PLAIN = {
    mark: re.compile(rf"[-+{MINUS_SIGN}]?(\d+(\{mark}\d*)?|\{mark}\d+)([eE][-+]?\d+)?", re.ASCII)
    for mark in ".,"
}
GROUPED = {
    mark: re.compile(
        rf"[-+{MINUS_SIGN}]?[1-9]\d{{0,2}}([{other}' \xa0\u202f]\d{{3}})+(\{mark}\d*)?", re.ASCII
    )
    for mark, other in (".,", ",.")
}
# 1.234 and 1,234: a fraction in one country and a whole number in the next.
AMBIGUOUS = re.compile(rf"[-+{MINUS_SIGN}]?[1-9]\d{{0,2}}[.,]\d{{3}}", re.ASCII)


def is_numeral(cell: str) -> bool:
    """Whether the cell is a number in any of the spellings."""
    return any(pattern.fullmatch(cell) for pattern in (*PLAIN.values(), *GROUPED.values()))


def parse(cell: str, mark: str, grouped: bool) -> float | None:
    """Return the cell's finite value, or None. `grouped` allows thousands separators."""
    if not PLAIN[mark].fullmatch(cell):
        if not (grouped and GROUPED[mark].fullmatch(cell)):
            return None
        cell = re.sub(rf"[^-{MINUS_SIGN}\d{mark}]", "", cell)
    value = float(cell.replace(mark, ".").replace(MINUS_SIGN, "-"))
    return value if math.isfinite(value) else None


def proven_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the first cell that has one and can be read in only one way."""
    for cell in cells:
        for mark in ".,":
            if mark in cell and PLAIN[mark].fullmatch(cell) and not AMBIGUOUS.fullmatch(cell):
                return mark
    return None
