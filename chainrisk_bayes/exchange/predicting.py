"""The ledgers as observed variables, with predictive draws and the log-likelihood, as plain arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from chainrisk_bayes.exchange.patterns import OTHER, at_all_covariates, patterns_of
from chainrisk_bayes.exchange.tallies import Tally
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.paths import path_columns
from chainrisk_bayes.ledger.evidence import Runs
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.study.checks.observed import Observed, thinned
from chainrisk_bayes.study.study import Study

PILOT_DRAWS = 24
_BATCH_VALUES = 2_000_000
_LEAST_EXPECTED = 3  # Tasks. A rarer pattern is in the ledger by luck, and would always seem underpredicted.
_MOST_CODES = 1000


class PredictedRuns:
    """Each task's result as a code, which numbers the `words`. The last code may stand for all rare results."""

    def __init__(self, study: Study) -> None:
        fitted = [_given_its_paths(study.model, runs) for runs in study.run_ledgers]
        ledgers = [at_all_covariates(study.model, runs) for runs in fitted]
        is_real = [np.arange(len(more.counts)) < len(runs.counts) for runs, more in zip(fitted, ledgers, strict=True)]
        pilot = thinned(study.table, PILOT_DRAWS)
        self._likelihood = Likelihood(study.model, ledgers)
        self._likelihood.refine(pilot)
        self._patterns = patterns = patterns_of(self._likelihood, np.concatenate(is_real))
        self.tasks = int(patterns.counts.sum())
        self.patterns = len(patterns.counts)

        chances = sum(batch.sum(axis=1) for batch in self._chances(pilot)) / pilot.shape[1]
        expected = dict.fromkeys(patterns.cell_results, 0.0)
        for result, tasks in zip(patterns.cell_results, chances * patterns.sizes[patterns.cell_strata], strict=True):
            expected[result] += tasks
        del expected[OTHER]
        least = max([_LEAST_EXPECTED, *sorted(expected.values(), reverse=True)[_MOST_CODES : _MOST_CODES + 1]])
        self.words = [*(result for result, tasks in expected.items() if tasks > least), OTHER]
        code_of = {result: code for code, result in enumerate(self.words)}
        self._codes = np.array([code_of.get(result, code_of[OTHER]) for result in patterns.cell_results], np.int16)

    def _pointwise(self, table: np.ndarray) -> Iterator[np.ndarray]:
        batch = max(1, _BATCH_VALUES // max(self.patterns, len(self._likelihood.units.counts)))
        for start in range(0, table.shape[1], batch):
            yield self._likelihood.pointwise(table[:, start : start + batch])

    def _chances(self, table: np.ndarray) -> Iterator[np.ndarray]:
        return map(self._patterns.cell_chances, self._pointwise(table))

    def _pattern_of_task(self) -> np.ndarray:
        return np.repeat(self._patterns.sequence, self._patterns.repeats)

    def observed(self) -> np.ndarray:
        return self._codes[self._pattern_of_task()]

    def log_likelihood(self, table: np.ndarray) -> np.ndarray:
        """Return [draw, task]."""
        by_pattern = np.vstack([(self._patterns.powers @ batch).T for batch in self._pointwise(table)])
        return by_pattern.take(self._pattern_of_task(), axis=1)

    def predicted(self, table: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return the code of [draw, task]."""
        order = np.argsort(self._patterns.cell_strata, kind="stable")
        strata = self._patterns.strata[self._pattern_of_task()]
        last_cells = np.searchsorted(self._patterns.cell_strata[order], strata, side="right") - 1
        codes = np.empty((table.shape[1], self.tasks), np.int16)
        draws = (chances for batch in self._chances(table) for chances in batch.T)
        for row, chances in zip(codes, draws, strict=True):
            # The chances of a stratum add up to 1, so stratum s has the stretch from s to s + 1.
            cells = np.searchsorted(np.cumsum(chances[order]), strata + random.random(self.tasks), side="right")
            row[:] = self._codes[order[np.minimum(cells, last_cells)]]
        return codes

    def observed_counts(self) -> np.ndarray:
        return np.bincount(self._codes, self._patterns.cell_counts, len(self.words)).astype(np.int64)

    def predicted_counts(self, table: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return the number of tasks by [draw, code], in a time that does not grow with the tasks."""
        strata = self._patterns.cell_strata
        cells_of = np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1])
        batches = []
        for chances in self._chances(table):
            counts = np.zeros((len(self.words), chances.shape[1]), np.int64)
            for size, cells in zip(self._patterns.sizes, cells_of, strict=True):
                np.add.at(counts, self._codes[cells], random.multinomial(size, chances[cells].T).T)
            batches.append(counts.T)
        return np.vstack(batches)


def _given_its_paths(model: Model, runs: Runs) -> Runs:
    """Hardly two paths are equal, so the rest of a run is predicted from its calls."""
    return replace(runs, given=(*runs.given, *path_columns(model, runs.columns)))


def doubts_on_predictions(observed: Observed | None) -> list[str]:
    if not (observed and observed.tries and observed.tries.uneven):
        return []
    return [
        "How often a task was tried goes with how it fared, but predictive draws take that number as given, so they "
        "will not look like the ledger. Use check_fit()."
    ]


def predicted_tally(tally: Tally, chances: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the events of [draw, row], from their chances."""
    if tally.share_trials:
        return random.multinomial(tally.trials[0], chances / chances.sum(axis=1, keepdims=True))
    return random.binomial(tally.trials, chances)


def log_likelihood_of(tallies: Sequence[Tally], chances: Sequence[np.ndarray]) -> tuple[list[str], np.ndarray]:
    """Return the name of each independent sample, and the log-likelihood of [draw, sample]."""
    from scipy.special import gammaln, xlogy
    from scipy.stats import binom

    names: list[str] = []
    columns = []
    for tally, of_rows in zip(tallies, chances, strict=True):
        if tally.share_trials:
            names.append(tally.name)
            orders = gammaln(tally.trials[0] + 1) - gammaln(tally.events + 1).sum()
            columns.append(orders + xlogy(tally.events, of_rows).sum(axis=1))
        else:
            names += tally.labels
            columns.append(binom.logpmf(tally.events, tally.trials, of_rows))
    return names, np.column_stack(columns)
