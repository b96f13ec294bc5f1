"""How a chance with mean m differs between tasks: Beta(s / (1 - m), s / m), where s = 1 / spread².

A quantile is given as a *shift*: its logit less that of the mean. So it keeps its digits next to 0 and to 1. Each
function takes the mean with its complement, `rest`.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from chainrisk_bayes.engine.jit import in_place, inlined, kernel, subroutine
from chainrisk_bayes.engine.passes import shifted

_SLIGHT_SPREAD = 1e-3  # Below it, two terms of the Cornish-Fisher expansion are exact to 1e-9.
_STIRLING_FROM = 15.0
_MOST_TERMS = 20_000
_MOST_STEPS = 200
_SETTLED = 1e-4  # In the logarithm of the tail. The step that follows leaves about the cube of it.
_NEAR_END = 1e-100  # A mean that is nearer to 0 or 1 has the same shifts.


@inlined
def _stirling_rest(x: float) -> float:
    """Return what Stirling's formula leaves of log Γ(x)."""
    if x < _STIRLING_FROM:
        return math.lgamma(x) - (x - 0.5) * math.log(x) + x - 0.5 * math.log(2 * math.pi)
    inverse_square = 1 / (x * x)
    return (1 / 12 - inverse_square * (1 / 360 - inverse_square * (1 / 1260 - inverse_square / 1680))) / x


@inlined
def _log_mixture(weight: float, rest: float, exponent: float) -> float:
    """Return log(rest + weight * exp(exponent)), where the weight and the rest add up to 1."""
    if exponent > 500:
        return exponent + math.log(weight)
    change = weight * math.expm1(exponent)
    return math.log1p(change) if change > -0.5 else math.log(rest + weight * math.exp(exponent))


@inlined
def _tail_fraction(a: float, b: float, p: float, q: float) -> float:
    """Return p^a q^b / B(a, b) over the lower tail at p, by DiDonato and Morris' continued fraction (1992)."""
    lean = a * q - b * p + 1
    value = a * lean / (a + 1)
    ratio = value
    inverse = 0.0
    for n in range(1, _MOST_TERMS):
        odd = 1 / (a + (2 * n - 1))
        shared = n * (b - n) * p * odd
        numerator = (a + (n - 1)) * odd * (a + b + (n - 1)) * p * shared
        denominator = n + shared + (a + n) / (a + (2 * n + 1)) * (lean + n * (1 + q))
        inverse = 1 / (denominator + numerator * inverse)
        ratio = denominator + numerator / ratio
        value *= ratio * inverse
        if abs(ratio * inverse - 1) < 1e-14:
            break
    return value


@subroutine
def _log_peak(mean: float, rest: float, s: float) -> float:
    """Return the logarithm of the logit's density at a shift of 0, which is its mode."""
    remainders = _stirling_rest(s / (mean * rest)) - _stirling_rest(s / rest) - _stirling_rest(s / mean)
    return 0.5 * math.log(s / (2 * math.pi)) + remainders


@subroutine
def _lower_tail(shift: float, mean: float, rest: float, s: float, log_peak: float) -> tuple[float, float, float]:
    """Return the logarithm of the tail below a shift, its slope, and the slope of the logarithm of the density."""
    a = s / rest
    b = s / mean
    log_p = -_log_mixture(rest, mean, -shift)  # Of p over the mean, and below of 1 - p over the rest.
    log_q = -_log_mixture(mean, rest, shift)
    p = mean * math.exp(log_p)
    q = rest * math.exp(log_q)
    log_density = log_peak + a * log_p + b * log_q
    if p * (b + 1) < q * (a + 1):
        slope = _tail_fraction(a, b, p, q)
        return log_density - math.log(slope), slope, a * q - b * p
    density = math.exp(log_density)
    upper = density / _tail_fraction(b, a, q, p)
    return math.log1p(-upper), density / (1 - upper), a * q - b * p


@inlined
def _log_normal_tail(z: float) -> float:
    return math.log(0.5 * math.erfc(-z / math.sqrt(2)))


@in_place
def is_below_quantile(shift: float, z: float, mean: float, rest: float, spread: float) -> bool:
    """Return whether a shift lies below that of the Φ(z) quantile. Comparing their tails needs no solving."""
    if spread < _SLIGHT_SPREAD:
        return shift < quantile_shift(z, mean, rest, spread, 0.0)
    if min(mean, rest) < _NEAR_END:
        return rest < mean
    s = 1 / (spread * spread)
    log_tail, _, _ = _lower_tail(shift, mean, rest, s, _log_peak(mean, rest, s))
    return log_tail < _log_normal_tail(z)


@subroutine
def _lower_shift(z: float, mean: float, rest: float, spread: float, guess: float) -> float:
    """Solve for a z of at most 0 by Halley's method, on the logarithm of the tail, which is concave in the shift."""
    s = 1 / (spread * spread)
    log_peak = _log_peak(mean, rest, s)
    wanted = _log_normal_tail(z)
    shift = guess
    for _ in range(_MOST_STEPS):
        log_tail, slope, density_slope = _lower_tail(shift, mean, rest, s, log_peak)
        miss = wanted - log_tail
        step = miss / slope
        bend = step * (density_slope - slope) / 2
        if abs(bend) < 0.5:
            step /= 1 + bend
        # Where the tail is flat, a whole step would land far out in the other one.
        longest = 2 + abs(shift)
        shift += min(max(step, -longest), longest)
        if abs(miss) < _SETTLED and abs(bend) < _SETTLED:
            break
    return shift


@in_place
def quantile_shift(z: float, mean: float, rest: float, spread: float, guess: float) -> float:
    """Return the shift of the Φ(z) quantile. A `guess` only saves steps."""
    if spread < _SLIGHT_SPREAD:
        return spread * z - spread * spread * (rest - mean) * (z * z + 2) / 6
    mean = max(mean, _NEAR_END)
    rest = max(rest, _NEAR_END)
    if z > 0:
        return -_lower_shift(-z, rest, mean, spread, -guess)
    return _lower_shift(z, mean, rest, spread, guess)


def quantiles(z: ArrayLike, mean: ArrayLike, spread: ArrayLike) -> np.ndarray:
    """Return the Φ(z) quantiles themselves, for arrays that broadcast."""
    arguments = np.stack(np.broadcast_arrays(z, mean, spread), axis=-1, dtype=np.float64)
    return _quantiles(arguments.reshape(-1, 3)).reshape(arguments.shape[:-1])


@kernel
def _quantiles(arguments: np.ndarray) -> np.ndarray:
    chances = np.empty(len(arguments))
    for i in range(len(arguments)):
        z, mean, spread = arguments[i]
        chances[i], _ = shifted(mean, 1 - mean, quantile_shift(z, mean, 1 - mean, spread, 0.0))
    return chances


@subroutine
def _log_growth(step: float, count: int) -> tuple[float, float]:
    """Return the sum of log(1 + i * step) for i below `count`, and its derivative by log(step)."""
    total = 0.0
    slope = 0.0
    done = 0
    # Term by term until Stirling's series holds.
    while done < count and (1 + done * step < _STIRLING_FROM * step or count - done < 4):
        total += math.log1p(done * step)
        slope += done * step / (1 + done * step)
        done += 1
    if done == count or step == 0:
        return total, slope
    start = 1 / step + done
    left = count - done
    stop = start + left
    gain = math.log1p(left / start)
    total += left * math.log1p(done * step) + (stop - 0.5) * gain - left + _stirling_rest(stop) - _stirling_rest(start)
    digamma_gain = gain + 0.5 * left / (start * stop) + _digamma_rest(stop) - _digamma_rest(start)
    return total, slope + left - digamma_gain / step


@inlined
def _digamma_rest(x: float) -> float:
    """Return the derivative of `_stirling_rest`, for a large x."""
    inverse_square = 1 / (x * x)
    return -inverse_square * (1 / 12 - inverse_square * (1 / 120 - inverse_square * (1 / 252 - inverse_square / 240)))


@in_place
def log_moment(mean: float, rest: float, spread: float, events: int, others: int) -> tuple[float, float, float]:
    """Return log E[p^events (1 - p)^others], and its derivatives by the mean and by the spread."""
    if mean <= 0 or rest <= 0:
        is_possible = (events == 0 or mean > 0) and (others == 0 or rest > 0)
        return (0.0 if is_possible else -math.inf), 0.0, 0.0
    square = spread * spread
    of_events, events_slope = _log_growth(rest * square, events)
    of_others, others_slope = _log_growth(mean * square, others)
    of_all, all_slope = _log_growth(mean * rest * square, events + others)
    total = events * math.log(mean) + others * math.log(rest) + of_events + of_others - of_all
    by_mean = (events + others_slope - all_slope) / mean - (others + events_slope - all_slope) / rest
    by_spread = 2 * (events_slope + others_slope - all_slope) / spread if spread > 0 else 0.0
    return total, by_mean, by_spread
