"""Finds the versions of a component that a fit pools although their runs differ."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.observed import Observed
from chainrisk_bayes.study.checks.questions import Question, of_column
from chainrisk_bayes.study.checks.tails import (
    FALSE_ALARMS,
    coincidence,
    coincidence_tail,
    design_effect,
    two_by_twos,
)

MOST_VERSIONS = 30  # The commonest ones are each set against all the others.


def version_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.rpartition(".")[2] == "version"]


def version_alarms(seen: Observed) -> list[Notice]:
    """Return an alarm for each version column that a failure, an outcome or a route depends on, like for like."""
    asked = [name for name, fact in seen.facts.items() if name in seen.failures or fact.name in ("route", "attempts")]
    asked += ["outcome"] if "outcome" in seen.position else []
    found = {
        column: [
            comparison
            for question in (question for name in asked for question in of_column(seen, name))
            for comparison in _comparisons(seen, question, *pd.factorize(seen.runs.strata[column]))
        ]
        for column in version_columns(seen.runs.strata)
    }
    level, alarms = FALSE_ALARMS / max(1, sum(map(len, found.values()))), []
    for column, comparisons in found.items():
        tail, _, words = min(comparisons, default=(1.0, 0.0, ""))
        if tail < level:
            text = (
                f"The fit pools values of {column} that differ: {words}. Its figures are a blend that may hold for no "
                f"version. Fit the current one alone, or see pipeline.drift(ledger, by={column!r})."
            )
            alarms.append(notice("sources_differ", text, [column]))
    return alarms


def _comparisons(
    seen: Observed, question: Question, versions: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[float, float, str]]:
    column, codes = seen.position[question.column], seen.codes(question.column)
    selectors = seen.selection.behind({column})
    kept = seen.natural & (versions >= 0) & ((codes >= 0) if question.among else (codes != EMPTY)) & (seen.counts > 0)
    if selectors is None or column in selectors or not (codes[kept] == question.code).any():
        return
    alike = {*selectors, *(seen.position[name] for name in seen.model.conditions if name in seen.position)}
    strata = distinct_rows(seen.cells[np.ix_(kept, sorted(alike))])[1]
    versions, happened, counts = versions[kept], codes[kept] == question.code, seen.counts[kept]
    sizes = np.bincount(versions, counts)
    present = [int(version) for version in np.argsort(-sizes, kind="stable") if sizes[version]]
    for version in present[: MOST_VERSIONS if len(present) > 2 else len(present) - 1]:
        inside = versions == version
        tables = two_by_twos(inside, happened, counts, strata)
        expected, variance = coincidence(tables)
        score, tail = abs(tables[:, 3].sum() - expected) / max(variance, 1e-9) ** 0.5, 1.0
        if score > 2:
            gaps = (inside - np.average(inside, weights=counts)) * (happened - np.average(happened, weights=counts))
            tail = coincidence_tail(tables, design_effect(gaps, counts, seen.runs.cases[kept]))
        rest_no, rest_yes, no, yes = tables.sum(axis=0)
        words = (
            f"{question.words} in {100 * yes / (yes + no):.3g}% of the {yes + no:,.0f} runs of {labels[version]!r}, "
            f"and in {100 * rest_yes / (rest_yes + rest_no):.3g}% of the other {rest_yes + rest_no:,.0f}"
        )
        yield tail, -score, words
