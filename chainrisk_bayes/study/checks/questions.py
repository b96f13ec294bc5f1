"""Counts of one cell's value, perhaps among the runs with another, and the model's exact chance of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED, Runs
from chainrisk_bayes.study.checks.observed import NO, YES, Check, Observed, thinned

_MOST_GROUPS = 64  # Of runs with the same selecting cells, in one count.


@dataclass(frozen=True)
class Question:
    """How often does `column` hold `code`, of the runs in which it holds one of `among` and which show `given`?

    An empty `among` is any value. Runs with an injected fault count only where `given` names it.
    """

    kind: str
    words: str
    column: str
    code: int
    among: tuple[int, ...] = ()
    given: tuple[tuple[str, int], ...] = ()


def of_column(seen: Observed, name: str) -> Iterator[Question]:
    values, fact = seen.runs.columns[name], seen.facts.get(name)
    if name == "outcome" or name in seen.model.conditions:
        kind = "outcome" if name == "outcome" else "condition"
        yield from (Question(kind, f"{name} is {value}", name, code) for code, value in enumerate(values))
    elif fact and fact.name == "route":
        routes = tuple(range(len(values)))
        yield from (Question("route", f"{name} is {values[code]}", name, code, routes) for code in routes)
    elif fact and fact.name == "attempts":
        yield from (Question("attempts", f"{name} is {value}", name, code) for code, value in enumerate(values))
    elif name != "injected":
        yield Question("node" if fact else "outcome", name, name, YES, (NO, YES))


def single_questions(seen: Observed) -> list[Question]:
    questions = [question for name in seen.position for question in of_column(seen, name)]
    for name in seen.failures:
        if (seen.codes(name) == SKIPPED).any() and (seen.codes(name) != EMPTY).all():
            questions.append(Question("route", f"{name.rpartition('.')[0]} is skipped", name, SKIPPED))
    return questions


def questions_within(seen: Observed, *, of_nodes: bool) -> Iterator[Question]:
    """Ask again at each level of a condition, and under each injected fault."""
    for name in (name for name in seen.position if name == "injected" or name in seen.model.conditions):
        codes = seen.codes(name)
        for code in np.flatnonzero(np.bincount(codes[codes >= 0])).tolist():
            value = seen.runs.columns[name][code]
            if name == "injected":
                kind, columns = "injected", [c for c, fact in seen.facts.items() if fact.node == value]
            else:
                routes = [c for c, fact in seen.facts.items() if fact.name == "route"]
                kind, columns = "level", [*seen.failures, *routes] if of_nodes else []
            for column in [*(["outcome"] if "outcome" in seen.position else []), *columns]:
                for plain in of_column(seen, column):
                    words = f"{plain.words}, where {name} is {value}"
                    yield Question(kind, words, column, plain.code, plain.among, ((name, code),))


def pair_questions(seen: Observed, most: int) -> list[Question]:
    """Return the pairs of nodes: all, or the `most` that are furthest from independence in the ledger."""
    names = seen.failures
    pairs = list(combinations(range(len(names)), 2))
    if len(pairs) > most:
        cells = seen.cells[:, [seen.position[name] for name in names]]
        failed, ran = (cells == YES).astype(np.float32), (cells >= 0).astype(np.float32)
        weights = (seen.counts * seen.natural).astype(np.float32)[:, None]
        both, first, runs = (a.T @ (weights * b) for a, b in ((failed, failed), (failed, ran), (ran, ran)))
        expected = first * first.T / np.maximum(runs, 1)
        gaps = np.abs(np.sqrt(both + 0.375) - np.sqrt(expected + 0.375))[np.triu_indices(len(names), 1)]
        pairs = [pairs[i] for i in np.sort(np.argsort(-gaps, kind="stable")[:most])]
    questions = []
    for i, j in pairs:
        given, asked = names[i], names[j]
        if seen.position[asked] in (seen.selection.behind({seen.position[given]}) or ()):
            given, asked = asked, given
        questions.append(Question("pair", f"{names[i]} and {names[j]}", asked, YES, (NO, YES), ((given, YES),)))
    return questions


@dataclass(frozen=True)
class _Count:
    """The runs that answer a question, in groups that share their selecting cells. `rows` asks the model of each."""

    question: Question
    events: np.ndarray
    trials: np.ndarray
    rows: np.ndarray
    effect: float


def _count(seen: Observed, question: Question) -> _Count | None:
    column, codes = seen.position[question.column], seen.codes(question.column)
    given = {seen.position[name]: code for name, code in question.given}
    selectors = seen.selection.behind({column, *given})
    if selectors is None or column in selectors:
        return None
    kept = (codes >= 0) if question.among else (codes != EMPTY)
    if "injected" not in dict(question.given):
        kept &= seen.natural
    for other, code in given.items():
        kept &= seen.cells[:, other] == code
    runs = np.flatnonzero(kept & (seen.counts > 0))
    if not len(runs):
        return None
    shown = sorted(selectors | given.keys())
    first, group = np.zeros(1, int), np.zeros(len(runs), int)
    if selectors:
        first, group = distinct_rows(seen.cells[np.ix_(runs, shown)])
    if len(first) > _MOST_GROUPS:
        return None
    asked = (question.code, *(question.among or (EMPTY,)))
    rows = np.full((len(first), len(asked), seen.cells.shape[1]), EMPTY, np.int32)
    rows[:, :, shown] = seen.cells[np.ix_(runs[first], shown)][:, None]
    rows[:, :, column] = asked
    happened, counts = codes[runs] == question.code, seen.counts[runs]
    effect = seen.effect(runs, happened)
    return _Count(question, np.bincount(group, counts * happened), np.bincount(group, counts), rows, effect)


def answers(seen: Observed, questions: Sequence[Question], table: np.ndarray, *, refine: bool) -> dict[Question, Check]:
    """Return a check for each question that the ledger answers and whose answer the model leaves open."""
    counts = [count for question in questions if (count := _count(seen, question))]
    if not counts:
        return {}
    rows = np.concatenate([count.rows.reshape(-1, seen.cells.shape[1]) for count in counts])
    used = (rows != EMPTY).any(axis=0)
    columns = {name: values for (name, values), use in zip(seen.runs.columns.items(), used, strict=True) if use}
    ones = np.ones(len(rows), np.int64)
    likelihood = Likelihood(seen.model, [Runs("", "", columns, rows[:, used], ones, 0 * ones, -ones)], checked=False)
    if refine:
        likelihood.refine(thinned(table, 6), 1e-4 * len(rows))
    logs = likelihood.pointwise(table)
    checks, start = {}, 0
    for count in counts:
        groups, asked, _ = count.rows.shape
        found = np.exp(logs[likelihood.unit_of[start : start + groups * asked]]).reshape(groups, asked, -1)
        start += groups * asked
        chances = found[:, 0] / np.maximum(found[:, 1:].sum(axis=1), 1e-300)
        # Runs in which the answer follows from the logic would only water the count down.
        settled = ((chances == 0).all(axis=1) & (count.events == 0)) | (
            (chances > 1 - 1e-12).all(axis=1) & (count.events == count.trials)
        )
        trials, question = count.trials[~settled], count.question
        if len(trials):
            nodes = seen.nodes_of(*dict(question.given), question.column)
            mean = trials @ chances[~settled] / trials.sum()
            events = count.events[~settled].sum()
            checks[question] = Check(question.kind, question.words, nodes, events, trials.sum(), mean, count.effect)
    return checks
