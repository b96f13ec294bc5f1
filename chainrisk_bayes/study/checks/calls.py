"""Sets a model against the outcomes of runs, given the calls that their agents made."""

from collections.abc import Iterator

import numpy as np

from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.paths import path_columns
from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE, ONLY_DELIVERED, Runs
from chainrisk_bayes.model.paths import parse_path
from chainrisk_bayes.study.checks.deliveries import CORRECT
from chainrisk_bayes.study.checks.observed import Check, Observed, thinned

_MOST_PATTERNS = 2000  # Past that, an even sample is checked.
_STRETCHES = (0.1, 0.3, 0.5, 0.7, 0.9)  # The shares of the runs at which the number of calls is cut.
_DRAWS_FOR_GRID = 6


def call_checks(observed: Observed, table: np.ndarray) -> list[Check]:
    """Count the failures among the runs that use each tool or do without it, and among those with so many calls."""
    runs = observed.with_paths
    columns = path_columns(observed.model, runs.columns)
    if not columns:
        return []
    outcomes = runs.column("outcome")
    has_path = np.any([runs.column(name) >= 0 for name in columns], axis=0)
    is_rated = (outcomes != EMPTY) & (outcomes != ONLY_DELIVERED)
    # Where some work is only known to have been delivered, stops would be too common among the rest.
    is_fair = ~np.isin(observed.ledger_of, observed.ledger_of[outcomes == ONLY_DELIVERED])
    patterns = np.flatnonzero(has_path & is_rated & is_fair & observed.natural & (observed.counts > 0))
    if not len(patterns):
        return []
    patterns = patterns[np.unique(np.linspace(0, len(patterns) - 1, _MOST_PATTERNS).astype(int))]
    chances = _failing(observed, patterns, table)
    failed = outcomes[patterns] != CORRECT
    counts = observed.counts[patterns]
    checks = []
    for name, column in columns.items():
        for kind, words, about, kept in _groups(runs, name, column.agent.tools, patterns):
            trials = counts[kept].sum()
            mean = counts[kept] @ chances[kept] / trials
            if mean.min() < 1 - 1e-12 and mean.max() > 0:
                effect = observed.effect(patterns[kept], failed[kept])
                events = counts[kept] @ failed[kept]
                checks.append(
                    Check(kind, f"outcome is not correct, where {words}", about, events, trials, mean, effect)
                )
    return checks


def _failing(observed: Observed, patterns: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return the chance of [pattern, draw] that a run is not correct, given its calls and its circumstances."""
    model = observed.model
    runs = observed.with_paths
    given = [*path_columns(model, runs.columns), *(name for name in model.circumstances if name in runs.columns)]
    cells = np.column_stack([runs.column(name)[patterns] for name in given])
    rows = np.vstack([np.column_stack([cells, np.full(len(cells), code)]) for code in (CORRECT, EMPTY)])
    ones = np.ones(len(rows), np.int64)
    asked = Runs(
        "", "", {name: runs.columns[name] for name in (*given, "outcome")}, rows, ones, 0 * ones, NO_CASE * ones
    )
    likelihood = Likelihood(model, [asked], checked=False)
    likelihood.refine(thinned(table, _DRAWS_FOR_GRID), 1e-4 * len(rows))
    correct, any_outcome = np.split(likelihood.pointwise(table)[likelihood.unit_of], 2)
    return -np.expm1(np.minimum(correct - any_outcome, 0))


def _groups(
    runs: Runs, column: str, tools: tuple[str, ...], patterns: np.ndarray
) -> Iterator[tuple[str, str, tuple[str, ...], np.ndarray]]:
    """Yield the kind, the words, the nodes and the patterns of each count."""
    place = column.rpartition(".")[0]
    agent, mark, attempts = place.partition("#")
    codes = runs.column(column)[patterns]
    paths = [parse_path(runs.columns[column][code]) if code >= 0 else () for code in codes.tolist()]
    called = [{call.tool for call in path} for path in paths]
    for tool in tools:
        uses = np.array([tool in names for names in called])
        if uses.any():
            yield "tool", f"{tool}{mark}{attempts} ran", (tool,), uses
        if uses.any() and not uses[codes >= 0].all():
            yield "tool", f"{tool}{mark}{attempts} did not run", (tool,), ~uses & (codes >= 0)
    lengths = np.where(codes >= 0, list(map(len, paths)), EMPTY)
    known = lengths[lengths >= 0]
    cuts = np.unique(np.quantile(known, _STRETCHES, method="lower")) if len(known) else known
    stretch = np.where(lengths >= 0, np.searchsorted(cuts, lengths), EMPTY)
    for number in np.unique(stretch[stretch >= 0]):
        kept = stretch == number
        ends = " to ".join(dict.fromkeys(map(str, (lengths[kept].min(), lengths[kept].max()))))
        yield "calls", f"{place} made {ends} calls", (agent,), kept
