"""Counts of one cell's value, perhaps among the runs with another, and the model's exact chance of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress, permutations

import numpy as np

from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.observations import DELIVERY
from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.ledger.covariates import numbers_of
from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE, SKIPPED, Runs
from chainrisk_bayes.model.description import CORRECT_OR_WRONG, OUTCOME_COLUMNS
from chainrisk_bayes.study.checks.deliveries import CORRECT, WRONG
from chainrisk_bayes.study.checks.observed import NO, YES, Check, Observed, thinned

_MOST_GROUPS = 64  # Of runs with the same selecting cells, in one count. Past that, the largest are counted.
_MOST_GROUPS_BY_COVARIATES = 400
_STRETCHES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)  # The shares of the runs at which a covariate's range is cut.


@dataclass(frozen=True)
class Question:
    """How often does `column` hold `code`, of the runs in which it holds one of `among` and which show `given`?

    An empty `among` is any value. Runs with an injected fault count only where `given` names it. `within` keeps to
    the runs in which a covariate has a code from the first to the last.
    """

    kind: str
    words: str
    column: str
    code: int
    among: tuple[int, ...] = ()
    given: tuple[tuple[str, int], ...] = ()
    within: tuple[str, int, int] | None = None


def with_verb(words: str, column: str) -> str:
    """Return a question's words for a sentence. In a table, a column of yes and no stands by its name alone.

    >>> with_verb("a.wrong, where task is hard", "a.wrong"), with_verb("outcome is wrong", "outcome")
    ('a.wrong is yes, where task is hard', 'outcome is wrong')
    """
    subject, where, condition = words.partition(", where ")
    return f"{subject} is yes{where}{condition}" if subject == column else words


def of_column(observed: Observed, name: str) -> Iterator[Question]:
    values = observed.runs.columns[name]
    fact = observed.facts.get(name)
    if fact and observed.is_of_replayed_tool(fact):
        return
    if name == DELIVERY:
        codes = range(len(CORRECT_OR_WRONG), len(values))
        yield from (Question("outcome", f"outcome is {values[code]}", name, code) for code in codes)
    elif name == "true_outcome" or (name == "outcome" and DELIVERY in observed.position):
        yield of_rating(name)
    elif name == "outcome" or name in observed.model.conditions:
        kind = "outcome" if name == "outcome" else "condition"
        yield from (Question(kind, f"{name} is {value}", name, code) for code, value in enumerate(values))
    elif fact and fact.name == "route":
        routes = tuple(range(len(values)))
        yield from (Question("route", f"{name} is {values[code]}", name, code, routes) for code in routes)
    elif fact and fact.name == "attempts":
        yield from (Question("attempts", f"{name} is {value}", name, code) for code, value in enumerate(values))
    elif fact and fact.name == "defects":
        counts = tuple(range(len(values)))
        yield from (Question("k of n", f"{name} is {values[code]}", name, code, counts) for code in counts)
    elif name != "injected" and name not in observed.covariates:
        yield Question("node" if fact else "outcome", name, name, YES, (NO, YES))


def of_rating(name: str) -> Question:
    """Ask a column of outcomes how much of the delivered work is wrong."""
    return Question("outcome", f"{name} is wrong", name, WRONG, (CORRECT, WRONG))


def answered(observed: Observed, question: Question) -> np.ndarray:
    """Return which patterns hold one of the values that a question is counted among."""
    codes = observed.codes(question.column)
    return np.isin(codes, question.among) if question.among else codes != EMPTY


def single_questions(observed: Observed) -> list[Question]:
    questions = [question for name in observed.position for question in of_column(observed, name)]
    for name in observed.failures:
        codes = observed.codes(name)
        if (codes == SKIPPED).any() and (codes != EMPTY).all():
            questions.append(Question("route", f"{name.rpartition('.')[0]} is skipped", name, SKIPPED))
    return questions


def questions_within(observed: Observed) -> Iterator[Question]:
    """Ask again under each injected fault, at each level of a condition, under each shock, and by a judge's word.

    Each stretch of a covariate is asked too.
    """
    model = observed.model
    routes = [name for name, fact in observed.facts.items() if fact.name == "route"]
    outcome = [name for name in (DELIVERY, *OUTCOME_COLUMNS) if name in observed.position]
    shocks = [name for name in model.shocks if name in observed.position]
    for name in observed.position:
        if name == "injected":
            for code in shown_codes(observed, name):
                node = observed.runs.columns[name][code]
                of_node = [column for column, fact in observed.facts.items() if fact.node == node]
                yield from _where(observed, "injected", name, code, [*outcome, *of_node])
        elif name in model.contexts:
            kind = "level" if name in model.conditions else "shock"
            for code in shown_codes(observed, name):
                yield from _where(observed, kind, name, code, [*outcome, *observed.failures, *routes])
        elif name in observed.covariates:
            yield from _along(observed, name, [*outcome, *observed.failures, *routes, *shocks])
    if model.judge and "outcome" in outcome:
        yield from _of_judge(observed)


def _of_judge(observed: Observed) -> Iterator[Question]:
    """Audits may be chosen by the judge's word, or the judge tried on audited runs, so each is asked by the other."""
    for code in shown_codes(observed, "outcome"):
        yield from _where(observed, "judge", "outcome", code, observed.failures)
    if "true_outcome" in observed.position:
        for asked, given in permutations(OUTCOME_COLUMNS):
            plain = of_rating(asked)
            for code in (CORRECT, WRONG):
                words = f"{plain.words}, where {given} is {CORRECT_OR_WRONG[code]}"
                yield replace(plain, kind="audit", words=words, given=((given, code),))


def shown_codes(observed: Observed, name: str) -> list[int]:
    codes = observed.codes(name)
    return np.flatnonzero(np.bincount(codes[codes >= 0])).tolist()


def _where(observed: Observed, kind: str, name: str, code: int, columns: Sequence[str]) -> Iterator[Question]:
    value = observed.runs.columns[name][code]
    for column in columns:
        for plain in of_column(observed, column):
            words = f"{plain.words}, where {name} is {value}"
            yield Question(kind, words, column, plain.code, plain.among, ((name, code),))


def _along(observed: Observed, name: str, columns: Sequence[str]) -> Iterator[Question]:
    values = numbers_of(observed.runs.columns[name])
    codes = observed.codes(name)
    runs = np.bincount(codes[codes >= 0], observed.runs.counts[codes >= 0])
    stretch = np.digitize((np.cumsum(runs) - runs / 2) / runs.sum(), _STRETCHES)
    for number in np.unique(stretch):
        first, last = np.flatnonzero(stretch == number)[[0, -1]].tolist()
        ends = " to ".join(dict.fromkeys(f"{values[code]:.6g}" for code in (first, last)))
        for column in columns:
            for plain in of_column(observed, column):
                words = f"{plain.words}, where {name} is {ends}"
                yield replace(plain, kind="covariate", words=words, within=(name, first, last))


def pair_questions(observed: Observed, most: int) -> list[Question]:
    """Return the pairs of nodes: all, or the `most` that are furthest from independence in the ledger."""
    names = observed.failures
    pairs = list(combinations(names, 2))
    if len(pairs) > most:
        furthest = np.argsort(-_gaps_from_independence(observed), kind="stable")[:most]
        pairs = [pairs[i] for i in np.sort(furthest)]
    questions = []
    for first, second in pairs:
        behind_first = observed.selection.behind({observed.position[first]}) or set()
        given, asked = (second, first) if observed.position[second] in behind_first else (first, second)
        questions.append(Question("pair", f"{first} and {second}", asked, YES, (NO, YES), ((given, YES),)))
    return questions


def _gaps_from_independence(observed: Observed) -> np.ndarray:
    """Return, for each pair of failures, how far its count lies from independence on Anscombe's scale."""
    cells = observed.cells[:, [observed.position[name] for name in observed.failures]]
    failed = (cells == YES).astype(np.float32)
    ran = (cells >= 0).astype(np.float32)
    weights = (observed.counts * observed.natural).astype(np.float32)[:, None]
    both = failed.T @ (weights * failed)
    one = failed.T @ (weights * ran)
    expected = one * one.T / np.maximum(ran.T @ (weights * ran), 1)
    gaps = np.abs(np.sqrt(both + 3 / 8) - np.sqrt(expected + 3 / 8))
    return gaps[np.triu_indices(len(gaps), 1)]


@dataclass(frozen=True)
class _Count:
    """The runs that answer a question, in groups that share their selecting cells. `rows` asks the model of each."""

    question: Question
    events: np.ndarray
    trials: np.ndarray
    rows: np.ndarray
    effect: float


def _answering(observed: Observed, question: Question) -> np.ndarray:
    """Return the patterns that answer a question."""
    kept = answered(observed, question)
    kept &= observed.given[:, observed.position[question.column]] == EMPTY
    if "injected" not in dict(question.given):
        kept &= observed.natural
    for name, code in question.given:
        kept &= observed.codes(name) == code
    if question.within:
        name, first, last = question.within
        kept &= (first <= observed.codes(name)) & (observed.codes(name) <= last)
    return np.flatnonzero(kept & (observed.counts > 0))


def _count(observed: Observed, question: Question) -> _Count | None:
    column = observed.position[question.column]
    given = {observed.position[name] for name, _ in question.given}
    selectors = observed.selection.behind({column, *given})
    if selectors is None or column in selectors:
        return None
    patterns = _answering(observed, question)
    if not len(patterns):
        return None
    selectors |= observed.many_shocks - {column}
    selectors |= {observed.position[name] for name in observed.covariates}
    shown = sorted(selectors | given)
    if selectors or not observed.unselected.all():
        patterns, group, known = _grouped(observed, patterns, shown)
    else:
        group = np.zeros(len(patterns), int)
        known = _known_cells(observed, patterns[:1], shown)
    asked = (question.code, *(question.among or (EMPTY,)))
    rows = np.repeat(known[:, None], len(asked), axis=1)
    rows[:, :, column] = asked
    happened = observed.cells[patterns, column] == question.code
    counts = observed.counts[patterns]
    events = np.bincount(group, counts * happened)
    return _Count(question, events, np.bincount(group, counts), rows, observed.effect(patterns, happened))


def _known_cells(observed: Observed, patterns: np.ndarray, shown: list[int]) -> np.ndarray:
    cells = observed.given[patterns].astype(np.int32)
    cells[:, shown] = observed.cells[np.ix_(patterns, shown)]
    return cells


def _grouped(observed: Observed, patterns: np.ndarray, shown: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the patterns of the largest groups, the group of each, and each group's cells."""
    known = _known_cells(observed, patterns, shown)
    first, group = distinct_rows(known[:, (known != EMPTY).any(axis=0)])
    most = _MOST_GROUPS_BY_COVARIATES if observed.covariates else _MOST_GROUPS
    largest = np.sort(np.argsort(-np.bincount(group, observed.counts[patterns]), kind="stable")[:most])
    kept = np.isin(group, largest)
    return patterns[kept], np.searchsorted(largest, group[kept]), known[first[largest]]


def answers(
    observed: Observed, questions: Sequence[Question], table: np.ndarray, *, refine: bool
) -> dict[Question, Check]:
    """Return a check for each question that the ledger answers and whose answer the model leaves open."""
    counts = [count for question in questions if (count := _count(observed, question))]
    if not counts:
        return {}
    likelihood = _compiled(observed, counts)
    if refine:
        likelihood.refine(thinned(table, 6), 1e-4 * len(likelihood.unit_of))
    row_chances = np.exp(likelihood.pointwise(table))[likelihood.unit_of]
    ends = np.cumsum([count.rows[..., 0].size for count in counts])
    checks = {}
    for count, chances in zip(counts, np.split(row_chances, ends[:-1]), strict=True):
        check = _check(observed, count, chances.reshape(*count.rows.shape[:2], -1))
        if check:
            checks[count.question] = check
    return checks


def _compiled(observed: Observed, counts: Sequence[_Count]) -> Likelihood:
    rows = np.concatenate([count.rows.reshape(-1, len(observed.position)) for count in counts])
    ones = np.ones(len(rows), np.int64)
    # To follow a tool through all the steps is costly even where no row asks about it.
    unasked = [name for name, fact in observed.facts.items() if observed.is_of_replayed_tool(fact)]
    kept = ~np.isin(list(observed.position), unasked) | (rows != EMPTY).any(axis=0)
    columns = dict(compress(observed.runs.columns.items(), kept))
    asked = Runs("", "", columns, rows[:, kept], ones, 0 * ones, NO_CASE * ones)
    return Likelihood(observed.model, [asked], checked=False)


def _check(observed: Observed, count: _Count, row_chances: np.ndarray) -> Check | None:
    chances = row_chances[:, 0] / np.maximum(row_chances[:, 1:].sum(axis=1), 1e-300)
    # Runs in which the answer follows from the logic would only water the count down.
    never = (chances == 0).all(axis=1) & (count.events == 0)
    always = (chances > 1 - 1e-12).all(axis=1) & (count.events == count.trials)
    is_open = ~(never | always)
    if not is_open.any():
        return None
    question = count.question
    columns = (*dict(question.given), question.column)
    events = count.events[is_open].sum()
    trials = count.trials[is_open]
    mean = trials @ chances[is_open] / trials.sum()
    return Check(
        question.kind, question.words, observed.nodes_of(*columns), events, trials.sum(), mean, count.effect, columns
    )
