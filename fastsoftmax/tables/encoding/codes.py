"""Finding missing-value codes, such as 9999 among ages. Taken as a number, one erases its column."""

import itertools
import re
import sys
from typing import NamedTuple

import numpy as np

from fastsoftmax.support.arrays import Array

# A code lies so many times the range of the other values away from them. It must lie further out if it may be
# a measurement: a heavy tail has lone values far out, and so do the few steps of a scale such as 1, 10, 100.
_FAR, _FAR_IF_DOUBTED, _FEW_STEPS = 5, 100, 20
_USUAL_CODE = re.compile(r"-\d+|9+[5-9]|8{2,}|7{2,}")
# Surveys have a few codes side by side, such as 997, 998 and 999.
_MOST_AT_AN_END = 3
# Fewer other values than this say little of their range.
_LEAST_ROWS = 10
_SAMPLE_ROWS = 100


class Code(NamedTuple):
    """It stands for every value from `low` up to `high`: those that are nearer to it than to any other."""

    place: int  # among the numeric columns
    value: float
    low: float
    high: float

    @property
    def spelling(self) -> str:
        return _spelled(self.value)

    def matches(self, values: Array) -> Array:
        return (values >= np.float64(self.low)) & (values < np.float64(self.high))


def _spelled(value: float) -> str:
    return str(value).removesuffix(".0")


def _may_have_codes(numbers: Array, rows: Array) -> Array:
    """A sample, less its extremes, shows for most columns that nothing lies far enough out."""
    sample = np.sort(numbers[rows[:: max(1, len(rows) // _SAMPLE_ROWS)]], axis=0)
    ranks = np.cumsum(np.diff(sample, axis=0, prepend=sample[:1]) > 0, axis=0)
    inner = np.where((ranks >= _MOST_AT_AN_END) & (ranks <= ranks[-1] - _MOST_AT_AN_END), sample, np.nan)
    whole_range, inner_range = (np.fmax.reduce(each) - np.fmin.reduce(each) for each in (numbers, inner))
    return np.flatnonzero(~(whole_range <= _FAR * inner_range))


def _are_codes(distinct: Array, counts: Array, rest: range) -> bool:
    """Whether all the values outside a range of the distinct ones are far from those within it."""
    least, most = distinct[rest[0]], distinct[rest[-1]]
    for at in (*range(rest.start), *range(rest.stop, len(distinct))):
        is_likely = counts[at] > 1 and (
            len(rest) > _FEW_STEPS or _USUAL_CODE.fullmatch(_spelled(distinct[at]))
        )
        distance = max(least - distinct[at], distinct[at] - most)
        if distance <= (_FAR if is_likely else _FAR_IF_DOUBTED) * (most - least):
            return False
    return bool(counts[rest.start : rest.stop].sum() >= _LEAST_ROWS)


def _codes_among(values: Array, place: int) -> list[Code]:
    """As many of the extreme values as are all far from the rest."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    cuts = itertools.product(range(_MOST_AT_AN_END + 1), repeat=2)
    rests = [range(low, len(distinct) - high) for low, high in cuts if 0 < low + high < len(distinct) - 1]
    if not (rests := [rest for rest in rests if _are_codes(distinct, counts, rest)]):
        return []
    rest = min(rests, key=lambda rest: (len(rest), -counts[rest.start : rest.stop].sum()))
    halves = distinct.astype(np.float64) / 2
    edges = [-sys.float_info.max, *(halves[:-1] + halves[1:]).tolist(), sys.float_info.max]
    outer = (*range(rest.start), *range(rest.stop, len(distinct)))
    return [Code(place, float(str(distinct[at])), edges[at], edges[at + 1]) for at in outer]


@np.errstate(over="ignore")
def find_codes(numbers: Array, used: Array) -> list[Code]:
    """Those of the used rows."""
    rows = np.flatnonzero(used)
    suspects = _may_have_codes(numbers, rows).tolist()
    return [code for place in suspects for code in _codes_among(numbers[rows, place], place)]
