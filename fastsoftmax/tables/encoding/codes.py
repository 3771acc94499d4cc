"""Finding missing-value codes, such as 9999 among ages. Taken as a number, one erases its column."""

import itertools

import numpy as np

from fastsoftmax.support.arrays import Array

# A code lies so many times the range of the other values away from them. A value that occurs only once does
# as much harm, but must lie further out, for a heavy tail has such values too.
_FAR, _FAR_IF_LONE = 5, 100
# Surveys have a few codes side by side, such as 997, 998 and 999.
_MOST_AT_AN_END = 3
# Fewer other values than this say little of their range.
_LEAST_ROWS = 10
_SAMPLE_ROWS = 100


def _may_have_codes(numbers: Array, rows: Array) -> Array:
    """A sample, less its extremes, shows for most columns that nothing lies far enough out."""
    sample = np.sort(numbers[rows[:: max(1, len(rows) // _SAMPLE_ROWS)]], axis=0)
    ranks = np.cumsum(np.diff(sample, axis=0, prepend=sample[:1]) > 0, axis=0)
    inner = np.where((ranks >= _MOST_AT_AN_END) & (ranks <= ranks[-1] - _MOST_AT_AN_END), sample, np.nan)
    whole_range, inner_range = (np.fmax.reduce(each) - np.fmin.reduce(each) for each in (numbers, inner))
    return np.flatnonzero(~(whole_range <= _FAR * inner_range))


def _codes_among(values: Array) -> Array:
    """The most extreme values that are all far from the rest."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    cuts = itertools.product(range(_MOST_AT_AN_END + 1), repeat=2)
    choices = [(0, 0, distinct[:0])]
    for low, end in ((low, len(distinct) - high) for low, high in cuts if 0 < low + high < len(distinct) - 1):
        least, most, outer = distinct[low], distinct[end - 1], [*range(low), *range(end, len(distinct))]
        distances = (max(least - distinct[at], distinct[at] - most) for at in outer)
        factors = (_FAR if counts[at] > 1 else _FAR_IF_LONE for at in outer)
        is_far = all(far > factor * (most - least) for far, factor in zip(distances, factors, strict=True))
        if is_far and (left := counts[low:end].sum()) >= _LEAST_ROWS:
            choices.append((len(outer), left, distinct[outer]))
    return max(choices, key=lambda choice: choice[:2])[2]


@np.errstate(over="ignore")
def find_codes(numbers: Array, used: Array) -> list[tuple[int, float]]:
    """Each code's column and value, among the used rows. A float32 is taken as it prints."""
    rows = np.flatnonzero(used)
    suspects = _may_have_codes(numbers, rows).tolist()
    return [(place, float(str(code))) for place in suspects for code in _codes_among(numbers[rows, place])]
