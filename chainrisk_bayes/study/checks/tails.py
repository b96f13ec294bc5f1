"""How surprising a count is, and how much less so when it comes from repeated trials of the same tasks."""

import math

import numpy as np

FALSE_ALARMS = 0.01  # Over all the comparisons of one analysis together.
_NORMAL_FROM = 400  # With this variance, a count's tail is normal as far out as any test here looks.


def deviance(events: float, trials: float, chance: float) -> float:
    """Return about the square of a count's z-score. It never understates the surprise, so it can screen."""
    sides = ((events, trials * chance), (trials - events, trials * (1 - chance)))
    return 2 * sum(seen * math.log(seen / max(expected, 1e-300)) for seen, expected in sides if seen > 0)


def predictive_tails(events: float, trials: float, chances: np.ndarray) -> tuple[float, float]:
    """Return the chances of a count this low, and of one this high, averaged over draws of its chance."""
    from scipy.special import betainc

    chances = np.clip(chances, 0, 1)
    below = betainc(trials - events, events + 1, 1 - chances).mean() if events < trials else 1.0
    above = betainc(events, trials - events + 1, chances).mean() if events > 0 else 1.0
    return float(below), float(above)


def predictive_tail(events: float, trials: float, chances: np.ndarray) -> float:
    """Return the two-sided chance of a count as far out as this one."""
    return min(1.0, 2 * min(predictive_tails(events, trials, chances)))


def poisson_tail(events: int, means: np.ndarray) -> float:
    """Return the two-sided chance of a Poisson count as far out as this one, averaged over draws of its mean."""
    from scipy.special import pdtr, pdtrc

    above = pdtrc(events - 1, means).mean() if events else 1.0
    return min(1.0, 2 * float(min(pdtr(events, means).mean(), above)))


def predicted_shares(trials: float, chances: np.ndarray, random: np.random.Generator) -> tuple[float, float]:
    """Return the 5% and 95% points of the share of events in so many new trials."""
    whole = max(1, round(trials))
    counts = random.binomial(whole, np.resize(np.clip(chances, 0, 1), max(len(chances), 8000)))
    low, high = np.quantile(counts, (0.05, 0.95), method="inverted_cdf")
    return low / whole, high / whole


def design_effect(values: np.ndarray, counts: np.ndarray, cases: np.ndarray) -> float:
    """Return how many runs count as one, for the sum of `values`, since trials of a task resemble one another.

    It is the ratio of the sum's variance between tasks to that between runs. One imagined task whose trials all agree
    keeps it from coming out too low where events are few.
    """
    tied = cases >= 0
    if not tied.any() or not counts.sum():
        return 1.0
    counts = counts.astype(float)
    gaps = values - np.average(values, weights=counts)
    sizes = np.bincount(cases[tied], counts[tied])
    size = (sizes @ sizes + counts[~tied].sum()) / counts.sum()
    by_task = np.bincount(cases[tied], (counts * gaps)[tied])
    between = by_task @ by_task + counts[~tied] @ gaps[~tied] ** 2
    one = float(np.abs(gaps).max()) ** 2 or 1.0
    return float(np.clip((between + one * size**2) / (counts @ gaps**2 + one * size), 1, size))


def two_by_twos(first: np.ndarray, second: np.ndarray, counts: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return a row for each stratum: the runs with neither, only the second, only the first, and both."""
    size = 4 * (int(strata.max(initial=0)) + 1)
    return np.bincount(4 * strata + 2 * first + second, counts, size).reshape(-1, 4)


def margins(tables: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the runs with the first event, those with the second, and all."""
    return tables[..., 2] + tables[..., 3], tables[..., 1] + tables[..., 3], tables.sum(axis=-1)


def coincidence(tables: np.ndarray) -> tuple[float, float]:
    """Return the mean and variance of the runs with both events, if these are independent within each stratum."""
    first, second, runs = margins(tables[tables.sum(axis=1) > 0])
    expected = first * second / runs
    return expected.sum(), (expected * (1 - first / runs) * (runs - second) / np.maximum(runs - 1, 1)).sum()


def coincidence_tail(tables: np.ndarray, effect: float = 1.0) -> float:
    """Return the two-sided tail of Fisher's exact test, over all strata together. `effect` is the design effect."""
    from scipy.special import ndtr, ndtri

    first, second, runs = margins(tables)
    tables = tables[(first > 0) & (first < runs) & (second > 0) & (second < runs)]
    if not len(tables):
        return 1.0
    both, (expected, variance) = tables[:, 3].sum(), coincidence(tables)
    if variance > _NORMAL_FROM:
        tail = ndtr(-(abs(both - expected) - 0.5) / math.sqrt(variance))
    else:
        chances, least = np.ones(1), 0
        for table in tables:
            a, b, n = map(float, margins(table))
            # Beyond 600 from its mean, a count with so small a variance has no mass that a float can hold.
            k = np.arange(max(0, a + b - n, int(a * b / n) - 600), min(a, b, int(a * b / n) + 600) + 1)
            ways = np.log((a - k[:-1]) * (b - k[:-1]) / (k[1:] * (n - a - b + k[1:]))).cumsum()
            logs = np.concatenate([[0.0], ways])
            chances, least = np.convolve(chances, np.exp(logs - logs.max())), least + int(k[0])
            chances /= chances.sum()
        values = least + np.arange(len(chances))
        tail = min(chances[values >= both].sum(), chances[values <= both].sum())
    if effect > 1:
        tail = ndtr(ndtri(np.clip(tail, 1e-300, 0.5)) / math.sqrt(effect))
    return float(min(1.0, 2 * tail))
