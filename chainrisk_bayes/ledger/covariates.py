"""A ledger's columns of covariates: any numbers, put in bins so that its patterns stay few."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.evidence import EMPTY, Runs
from chainrisk_bayes.ledger.mapping import Column
from chainrisk_bayes.ledger.patterns import canonical, code_type
from chainrisk_bayes.ledger.tables import ROW
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.copies import width_problem
from chainrisk_bayes.model.covariates import Covariate
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.workloads import not_on_log_scale
from chainrisk_bayes.notices import Notice, notice

_MOST_VALUES = (100, 40, 16, 8)  # Of each covariate in a ledger with one of them, two, three, or more.
_MOST_IN_A_TABLE = 4000  # Until all the tables of a ledger have been read. Bins so fine add no error worth stating.
_NOTEWORTHY_LOSS = 0.02  # Of the variance of x.


def read_covariate(
    decoder: Decoder, column: Column, model: Model, name: str, runs: np.ndarray
) -> tuple[tuple[str, ...], np.ndarray]:
    """Return a column's values, and the code of each row, which stands for so many `runs`."""
    covariate = model.covariates[name]
    numbers = _numbers(decoder, column, model, covariate)
    most = limits.COPIES if name in model.width_covariates else _MOST_IN_A_TABLE  # A width is never binned.
    filled = ~np.isnan(numbers) & (runs > 0)
    values, which = np.unique(numbers[filled], return_inverse=True)
    values, bins = _binned(covariate, values, np.bincount(which, runs[filled]), most)
    codes = np.full(len(numbers), EMPTY)
    codes[filled] = bins[which]
    return _words(values), codes


def _numbers(decoder: Decoder, column: Column, model: Model, covariate: Covariate) -> np.ndarray:
    cells = decoder.rows[column.key]
    if cells.dtype == pl.Duration:
        decoder.problems.append(f"{column.label} holds spans of time. Give plain numbers, in the unit of the model.")
    numbers = decoder.numbers(column, "a plain number. Write it in digits, with no unit, and in one unit in all rows")
    refused = [(numbers.abs() > limits.AMOUNT, f"is too large: the limit is {limits.AMOUNT:g}.")]
    if covariate.is_log:
        refused.append((numbers <= 0, f"{not_on_log_scale(covariate)} If it stands for not known, leave it empty."))
    if covariate.name in model.width_covariates:
        by_problem: dict[str | None, list[float]] = {}
        for value in numbers.drop_nulls().drop_nans().unique():
            by_problem.setdefault(width_problem(model, covariate.name, value), []).append(value)
        refused = [(numbers.is_in(values), problem) for problem, values in by_problem.items() if problem]
    for is_refused, reason in refused:
        if is_refused.any():
            where = is_refused.fill_null(False)
            first = decoder.rows.with_columns(numbers=numbers).filter(where).sort(ROW)["numbers"][0]
            decoder.complain(column, where, f"{first:g}", reason)
            numbers = numbers.set(where, None)
    return numbers.to_numpy()


def _words(values: np.ndarray) -> tuple[str, ...]:
    return tuple(repr(value).removesuffix(".0") for value in values.tolist())


def values_in(runs: Runs, names: Sequence[str]) -> np.ndarray:
    """Return values[pattern, covariate], with NaN for an empty cell."""
    values = np.empty((len(runs.counts), len(names)))
    for column, name in enumerate(names):
        values[:, column] = numbers_of(runs.columns.get(name, ()))[runs.column(name)]
    return values


def numbers_of(words: Sequence[str]) -> np.ndarray:
    """Return the number of each code. As an index, `EMPTY` picks the last, which is NaN."""
    return np.array([*map(float, words), np.nan])


def bins_of(xs: np.ndarray, weights: np.ndarray, most: int) -> np.ndarray:
    """Number the bin of each of some rising xs. The two ends have their own, which keeps the true range.

    Half of the edges are evenly spaced, so that no bin is wide. The others are so in normal scores, so that no bin
    holds many runs, and those in the tails hold the fewest.
    """
    from scipy.special import ndtri

    if len(xs) <= most:
        return np.arange(len(xs))
    scores = ndtri(np.clip((np.cumsum(weights) - weights / 2) / weights.sum(), 1e-15, 1 - 1e-15))
    bins = np.zeros(len(xs), np.int64)
    for scale in (xs, scores):
        bins += np.digitize(scale, np.linspace(scale[0], scale[-1], most // 2)[1:-1])
    bins[0] = -1
    bins[-1] = most
    return np.unique(bins, return_inverse=True)[1]


def _binned(covariate: Covariate, values: np.ndarray, weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the value at each bin's mean x, and the bin of each of some rising values."""
    xs = covariate.x(values)
    bins = bins_of(xs, weights, most)
    if len(values) <= most:
        return values, bins
    means = covariate.values_at(np.bincount(bins, weights * xs) / np.bincount(bins, weights))
    # Rounding must not move a mean out of its bin, nor a lone value at all.
    numbers = np.arange(len(means))
    lowest = values[np.searchsorted(bins, numbers)]
    highest = values[np.searchsorted(bins, numbers, side="right") - 1]
    return np.clip(means, lowest, highest), bins


def with_few_values(model: Model, runs: Runs) -> Runs:
    """Return the runs with each covariate of many values in bins, and with a notice of the error."""
    names = [name for name in model.free_covariates if name in runs.columns]
    most = _MOST_VALUES[min(len(names), len(_MOST_VALUES)) - 1]
    names = [name for name in names if len(runs.columns[name]) > most and name not in model.width_covariates]
    if not names:
        return runs
    columns = dict(runs.columns)
    cells = runs.cells.copy()
    notices = []
    for name in names:
        covariate = model.covariates[name]
        codes = runs.column(name)
        values = numbers_of(columns[name])[:-1]
        weights = np.bincount(codes[codes != EMPTY], runs.counts[codes != EMPTY], len(values))
        means, bins = _binned(covariate, values, weights, most)
        cells[:, list(columns).index(name)] = np.append(bins, EMPTY)[codes]
        columns[name] = _words(means)
        variance = np.cov(covariate.x(values), aweights=weights, ddof=0)
        lost = np.average((covariate.x(values) - covariate.x(means)[bins]) ** 2, weights=weights)
        notices.append(_binning_notice(runs.source, name, len(means), float(lost / variance)))
    cells = cells.astype(code_type(columns.values()))
    return canonical(replace(runs, columns=columns, cells=cells, notices=(*runs.notices, *notices)))


def _binning_notice(source: str, name: str, bins: int, lost: float) -> Notice:
    text = (
        f"{source}: {name} was put in {bins} bins, each at the mean x of its runs, which leaves out {lost:.2%} of the "
        f"variance of x. With a slope of b for each standard deviation of x, a chance has a relative error of about "
        f"{lost / 2:.1g} b²."
    )
    return notice("approximation" if lost > _NOTEWORTHY_LOSS else "numerical_error", text, [name])
