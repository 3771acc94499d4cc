"""Numbers as tables spell them: with a decimal point or comma, as money, as percentages, or as truths."""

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
_CURRENCIES = "$€£¥₹"
# These are written with a decimal point, so that $1,200 is not in doubt.
_POINT_CURRENCIES = tuple("$£¥₹")
_UNIT = re.compile(rf"^([-+{MINUS_SIGN}(]?)([{_CURRENCIES}])\s?|\s?([%{_CURRENCIES}])(?=\)?$)")
TRUTH = {"false": 0.0, "true": 1.0}


def split_unit(cell: str) -> tuple[str, str]:
    """The rest of a cell, and its currency or percent sign if it has one. ($5) is -5 dollars."""
    if not (found := _UNIT.search(cell)):
        return cell, ""
    rest = cell[: found.start()] + (found[1] or "") + cell[found.end() :]
    return f"-{rest[1:-1]}" if rest[:1] + rest[-1:] == "()" else rest, found[2] or found[3]


def is_numeral(cell: str) -> bool:
    """Whether the cell is a number in any of the spellings."""
    number, _ = split_unit(cell)
    return any(pattern.fullmatch(number) for pattern in (*PLAIN.values(), *GROUPED.values()))


def is_ambiguous(cell: str, mark: str) -> bool:
    """Whether it may be a fraction or a number of thousands, where other cells suggest this decimal mark."""
    number, unit = split_unit(cell)
    if not AMBIGUOUS.fullmatch(number):
        return False
    if unit in ("", "%"):
        return mark not in number
    return not (unit in _POINT_CURRENCIES and mark == ".")


def parse(cell: str, mark: str = ".", is_sure: bool = False) -> float | None:
    """The cell's finite value, or None. Unless the mark `is_sure`, a cell that rests on it has none."""
    if PLAIN[mark].fullmatch(cell):
        number, unit = cell, ""
    else:
        number, unit = split_unit(cell)
        if not is_sure and is_ambiguous(cell, mark):
            return None
        if (is_sure or unit or mark in number) and GROUPED[mark].fullmatch(number):
            number = re.sub(rf"[^-{MINUS_SIGN}\d{mark}]", "", number)
        elif not PLAIN[mark].fullmatch(number):
            return TRUTH.get(cell.lower())
    value = float(number.replace(mark, ".").replace(MINUS_SIGN, "-")) / (100 if unit == "%" else 1)
    return value if math.isfinite(value) else None


def proven_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the first cell that has one and can be read in only one way."""
    for number, _ in map(split_unit, cells):
        for mark in ".,":
            is_number = mark in number and (PLAIN[mark].fullmatch(number) or GROUPED[mark].fullmatch(number))
            if is_number and not AMBIGUOUS.fullmatch(number):
                return mark
    return None
