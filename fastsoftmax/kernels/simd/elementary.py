"""exp and log on vectors, each within about one ulp."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import types

from fastsoftmax.kernels.runtime.primitives import primitive
from fastsoftmax.kernels.simd.bundles import abreast, is_bundle
from fastsoftmax.kernels.simd.vectors import first_lane, fma, maximum, minimum, pinned, splat, where


class _Format(NamedTuple):
    integer: Any
    mantissa_bits: int
    exponent_bias: int
    ln2: tuple[float, float]  # the first part is short enough that its products with exponents are exact
    ln2_bits: int  # that it has after the point
    underflow: float  # exp of anything lower rounds to zero, even summed over every class
    negligible: float  # the square root of the least normal number, or a little less
    exp_series: Sequence[float]  # (exp(r) - 1 - r) / r² for |r| <= ln(2)/2, lowest power first
    log_terms: int


_FORMATS = {
    types.float32: _Format(
        types.int32,
        23,
        127,
        (355 / 512, math.log(2) - 355 / 512),
        9,
        -125.0,
        1e-24,
        # Interpolated at Chebyshev points: exp is then within 1e-8, a degree sooner than by Taylor's series.
        [0.5, 0.1666657342, 0.04166655016, 0.008363767023, 0.001392691805],
        4,
    ),
    types.float64: _Format(
        types.int64,
        52,
        1023,
        (0.6931471803691238, 1.9082149292705877e-10),
        32,
        -766.0,
        1e-160,
        [1 / math.factorial(n + 2) for n in range(12)],
        10,
    ),
}

# Exponentials are carried multiplied by this, so that one that would be subnormal keeps its digits until
# the last multiplication rounds it.
_HEADROOM = 88
UNIT = 2.0**_HEADROOM
# Up to this size, float32 holds a peak plus a multiple of ln 2's first part.
FAR_PEAK = 2.0**12


def _polynomial(coefficients: Sequence[Any], x: Any) -> Any:
    """Horner's rule in x², on pairs of terms, which halves the chain of dependent steps."""
    pairs = [
        fma(x, pair[1], pair[0]) if len(pair) == 2 else pair[0]
        for pair in (coefficients[i : i + 2] for i in range(0, len(coefficients), 2))
    ]
    square, result = x * x, pairs[-1]
    for pair in reversed(pairs[:-1]):
        result = fma(result, square, pair)
    return result


@primitive
def difference_error(score: Any, peak: Any, difference: Any) -> Any:
    """What rounding took from difference = score - peak, where score <= peak.

    exp turns it into a relative error: up to 32 ulp in the tail of a float32 softmax.
    """
    larger, smaller = minimum(score, -peak), maximum(score, -peak)  # in magnitude
    return smaller - (difference - larger)


def _leading_half(x: Any) -> Any:
    form = _FORMATS[x.dtype]
    return (x.view(form.integer) & -(1 << (form.mantissa_bits + 2) // 2)).view(x.dtype)


@primitive
def product_error(x: Any, factor: Any, product: Any) -> Any:
    """What rounding took from product = x * factor, for a float64 factor. It needs no fused multiply."""
    rounded = splat(x, factor)
    leading, x_leading = _leading_half(rounded), _leading_half(x)
    trailing = splat(x, factor - leading.astype(types.float64))
    return fma(x, trailing, fma(x - x_leading, leading, x_leading * leading - product))


@primitive
def inverse_error(x: Any, inverse: Any) -> Any:
    """What rounding took from inverse = 1 / x, for float64 numbers."""
    near_one = splat(x, x * inverse)
    return first_lane((1.0 - near_one) - product_error(splat(x, x), inverse, near_one)) * inverse


def _nearest_power(x: Any) -> tuple[Any, Any]:
    """The integer n nearest to x / ln 2, and UNIT * 2**n."""
    form = _FORMATS[x.dtype]
    # Adding this rounds to an integer, and leaves the power's exponent field in the low bits.
    rounder = _constant(x, 1.5 * 2**form.mantissa_bits + form.exponent_bias + _HEADROOM)
    shifted = abreast(fma(x, _constant(x, 1 / math.log(2)), rounder))
    return shifted - rounder, (shifted.view(form.integer) << form.mantissa_bits).view(x.dtype)


def _times_exp(power: Any, r: Any) -> Any:
    """power * exp(r), for |r| <= ln(2)/2."""
    *lower, series = [_constant(r, each) for each in _FORMATS[r.dtype].exp_series]
    if not is_bundle(r):  # with no other work to fill the waits, a shorter chain is quicker
        return fma(fma(r * r, _polynomial([*lower, series], r), r), power, power)
    for each in reversed(lower):
        series = abreast(fma(series, r, each))
    return abreast(fma(abreast(fma(series, r, 1.0)), r, 1.0)) * power


def _constant(like: Any, number: float) -> Any:
    """A bundle shares each load of a constant among its vectors, and needs the registers."""
    return splat(like, number) if is_bundle(like) else pinned(like, number)


@primitive
def scaled_exp(x: Any, correction: Any) -> Any:
    """UNIT * exp(x + correction) for x <= 0 and a tiny correction. It is 0 at -inf, and keeps NaN."""
    form = _FORMATS[x.dtype]
    n, power = _nearest_power(x)
    r = fma(n, _constant(x, -form.ln2[0]), x) + fma(n, _constant(x, -form.ln2[1]), correction)
    return where(x < _constant(x, form.underflow), 0.0, _times_exp(power, r))


@primitive
def shifted_exp(score: Any, peak: Any) -> Any:
    """UNIT * exp(score - peak) for score <= peak and |peak| <= FAR_PEAK. It is 0 at -inf, and keeps NaN.

    The rounded difference only picks the power of two. The remainder comes from the score itself, less a sum
    of short numbers that is exact.
    """
    form = _FORMATS[score.dtype]
    score = maximum(peak - (form.exponent_bias + _HEADROOM) * math.log(2), score)  # there the power is 0
    n, power = _nearest_power(score - peak)
    rounder = 1.5 * 2.0 ** (form.mantissa_bits - form.ln2_bits)
    coarse = (peak + rounder) - rounder
    r = (score - fma(n, _constant(n, form.ln2[0]), coarse)) - (peak - coarse)
    return _times_exp(power, fma(n, _constant(n, -form.ln2[1]), r))


@primitive
def log1p(x: Any) -> Any:
    """log(1 + x) for finite x >= 0. It keeps NaN."""
    form = _FORMATS[x.dtype]
    whole = 1.0 + x
    # whole = 2**n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)
    bits = whole.view(form.integer)
    n = (bits - splat(x, math.sqrt(0.5)).view(form.integer)) >> form.mantissa_bits
    f = (bits - (n << form.mantissa_bits)).view(x.dtype) - 1.0
    n = n.astype(types.int32).astype(x.dtype)
    # Where n is 0, x is f without the rounding of 1 + x.
    f, lost = where(n == 0.0, x, f), where(n == 0.0, 0.0, (x - (whole - 1.0)) / whole)
    # log(1 + f) = 2 atanh(s) = f - s (f - 2 s²/3 - 2 s⁴/5 - ...)
    s = f / (2.0 + f)
    series = _polynomial([2 / (2 * term + 3) for term in range(form.log_terms)], s * s)
    small = fma(n, form.ln2[1], lost) - s * (f - s * s * series)
    return fma(n, form.ln2[0], f + small)


@primitive
def rough_log_ratio(a: Any, b: Any) -> Any:
    """log(a / b) to within 0.06, from the bits of two positive normal numbers."""
    form = _FORMATS[a.dtype]
    difference = (a.view(form.integer) - b.view(form.integer)) >> (form.mantissa_bits - 16)
    return difference.astype(types.int32).astype(a.dtype) * (math.log(2) / 2**16)


@primitive
def negligible(like: Any) -> Any:
    """A size below which a factor is taken as zero, because subnormal products are slow on many CPUs."""
    return splat(like, _FORMATS[like.dtype].negligible)


@primitive
def least_normal(like: Any) -> Any:
    return splat(like, 2.0 ** (1 - _FORMATS[like.dtype].exponent_bias))


@primitive
def soft_threshold(value: Any, amount: Any) -> Any:
    """Move towards zero by an amount, but not past it."""
    return value - maximum(minimum(value, amount), -amount)
