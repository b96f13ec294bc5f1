"""What remains of each pair's coupling, beyond that which comes from some tasks being hard for all nodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.analysis.checking.pairs import BOTH, Judgement, Pair, association
from chainrisk_bayes.analysis.checking.panel import Panel
from chainrisk_bayes.analysis.checking.small_fits import fit_nodes, varied_stages
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.model.variation import SPREAD
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.study.checks.tails import margins

FEWEST_PAIRS = 3  # They have three nodes or more. Between two, difficulty explains any coupling.
_MOST_NODES = 16
_MOST_PATTERNS = 1000
_LOG_ODDS_RATIO = np.array([1, -1, -1, 1])  # The weight of each cell's logarithm.
_MEDIAN_AND_DEVIATIONS = (0.16, 0.5, 0.84)


class Difficulty(NamedTuple):
    """Draws of the spread of tasks. Unless it `is_whole`, they rest on a sample of the ledger's nodes or runs."""

    spreads: np.ndarray
    is_whole: bool
    alarms: list[Notice]


def fit_difficulty(panel: Panel, pairs: Sequence[Pair], seed: int) -> Difficulty:
    """All nodes share one spread, since loadings of their own could pass a cause on some of them off as difficulty."""
    random = np.random.default_rng(seed)
    shuffled = random.permutation([(pair.first, pair.second) for pair in pairs])
    nodes = list(dict.fromkeys(shuffled.ravel().tolist()))
    cells = panel.cells[:, sorted(nodes[:_MOST_NODES])]
    _, pattern_of = distinct_rows(np.maximum(cells, -1))
    counts = panel.counts.astype(np.int64)
    while len(np.unique(pattern_of[counts > 0])) > _MOST_PATTERNS:
        counts = random.binomial(counts, 0.8)
    study = fit_nodes(cells[counts > 0], counts[counts > 0], panel.source, seed)
    is_whole = len(nodes) <= _MOST_NODES and counts.sum() == panel.counts.sum()
    alarms = [found for found in study.posterior.notices if found.severity == "alarm"]
    return Difficulty(study.table[study.model.index[SPREAD]], bool(is_whole), alarms)


def remainders(pairs: Sequence[Pair], difficulty: Difficulty, level: float) -> list[Judgement]:
    """Set each pair's odds ratio against that which the spread gives to two nodes with its rates of failure."""
    from scipy.special import ndtr

    spreads = np.quantile(difficulty.spreads, _MEDIAN_AND_DEVIATIONS)
    judgements = []
    for pair, chances in zip(pairs, _cell_chances(pairs, spreads), strict=True):
        observed = pair.table / pair.effect + 0.5
        lower, expected, higher = chances * pair.runs / pair.effect + 0.5
        gap = np.log(observed / expected) @ _LOG_ODDS_RATIO
        variance = max((1 / observed).sum(), (2 / (observed + expected)).sum())
        if not difficulty.is_whole:  # A spread from all the runs errs with the pair, and one from a sample on its own.
            variance += pair.effect * (np.log(higher / lower) @ _LOG_ODDS_RATIO / 2) ** 2
        tail = 2 * ndtr(-abs(gap) / np.sqrt(variance))
        judgements.append(Judgement(expected=chances[1, BOTH] * pair.runs, verdict=association(gap > 0, tail, level)))
    return judgements


def _cell_chances(pairs: Sequence[Pair], spreads: np.ndarray) -> np.ndarray:
    """Return chances[pair, spread, cell], by the exact engine, with each pair at each spread as one draw."""
    sides = {name: ({"not": f"{name}.defect"}, f"{name}.defect") for name in ("a", "b")}
    cells = [{"when": {"all": [first, second]}} for first in sides["a"] for second in sides["b"]]
    model = varied_stages(["a", "b"], top_events={f"cell {number}": cell for number, cell in enumerate(cells)})
    first, second, runs = margins(np.repeat([pair.table for pair in pairs], len(spreads), axis=0))
    values = {"a.error": first / runs, "b.error": second / runs, SPREAD: np.tile(spreads, len(pairs))}
    tops = compiled(model).evaluate(np.array([values[name] for name in model.parameters])).tops
    return np.column_stack(list(tops.values())).reshape(len(pairs), len(spreads), len(cells))
