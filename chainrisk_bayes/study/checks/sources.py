"""Finds the ledgers, files, versions and spans of time that a fit pools although their runs differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from chainrisk_bayes.inference.materiality import differ_materially
from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY, FILE, NO_CASE, TIME, UPDATE, update_in_words, version_columns
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.moves import path_counts
from chainrisk_bayes.study.checks.observed import YES, Observed
from chainrisk_bayes.study.checks.questions import Question, answered, of_column, with_verb
from chainrisk_bayes.study.checks.settling import Settling
from chainrisk_bayes.study.checks.tails import coincidence_tail, design_effect, margins
from chainrisk_bayes.wording import percent

FALSE_ALARMS = 0.004  # Over all comparisons of sources together.
_ACROSS_TARGET = 0.006  # Over those in which one source is over a target and the rest under it, as a blend would hide.
_NO_GROUP = -1
_UNTIMED = "runs"  # Told apart by whether they have a time.
_POOLED = {"ledger": "ledgers", FILE: "files", TIME: "earlier and later runs", UPDATE: "updates", _UNTIMED: "runs"}
_MOST_GROUPS = 100  # The largest are each set against all the others.
_LEAST_SCORE = 2.5  # No smaller z-score is significant here, so its exact tail is not worked out.
_MOST_TAILS = 12


@dataclass(frozen=True, eq=False)
class Sources:
    """One way to tell the runs apart. `groups` has each pattern's place in `labels`, in time if `ordered`."""

    name: str
    groups: np.ndarray
    labels: Sequence[str]
    ordered: bool = False

    @property
    def is_time(self) -> bool:
        """Whether each group is set against the earlier ones together with all later ones."""
        return self.name in (TIME, UPDATE)


@dataclass(frozen=True, eq=False)
class Difference:
    """Sources that differ, with the clearest count that shows it."""

    sources: Sources
    words: str


class _Count(NamedTuple):
    """Something that `happened` or not in the `rows` that tell. Only rows of one stratum are set against each other."""

    words: str
    rows: np.ndarray
    happened: np.ndarray
    strata: np.ndarray
    target: float | None = None


class _Contrast(NamedTuple):
    """One group against the rest or, in time, the groups from one on against those before it."""

    score: float
    of: _Count
    group: int
    tables: np.ndarray


def differences(observed: Observed, tops: Mapping[str, Settling]) -> list[Difference]:
    """Return each way of telling the runs apart by which they differ, beyond chance and enough to matter."""
    ways = ways_of(observed)
    if not (ways or _timed_and_untimed(observed, ())):
        return []
    counts = [*_counts_of_columns(observed), *_counts_of_paths(observed), *_counts_of_tops(observed, tops)]
    share = 1 / max(1, len(ways))
    found = (
        _spans(observed, sources, counts, share) if sources.is_time else _groups(observed, sources, counts, share)
        for sources in ways
    )
    differing = [difference for difference in found if difference]
    untimed = _timed_and_untimed(observed, differing)
    if untimed and (difference := _groups(observed, untimed, counts, share)):
        differing.append(difference)
    return differing


def alarm_of(found: Sequence[Difference]) -> Notice:
    """One change shows in several ways, as a new version does in time too. The first is told."""
    first = found[0]
    name = first.sources.name
    pooled = _POOLED.get(name, f"values of {name}")
    advice = "Fit the current runs alone"
    if name not in ("ledger", FILE, UPDATE, _UNTIMED):
        advice += f", or see pipeline.drift(ledger, by={name!r})"
    text = f"The fit pools {pooled} that differ: {first.words}. The model's figures are a blend. {advice}."
    return notice("sources_differ", text, [difference.sources.name for difference in found])


def ways_of(observed: Observed) -> list[Sources]:
    strata = observed.runs.strata
    times = pd.factorize(strata[TIME], sort=True) if TIME in strata else None
    ways = []
    for name in (*version_columns(strata), *strata.keys() & {FILE}):
        groups, labels = pd.factorize(strata[name], use_na_sentinel=name == FILE)
        ways.append(Sources(name, groups, ["(empty)" if pd.isna(label) else str(label) for label in labels]))
    ways.append(Sources("ledger", observed.ledger_of, observed.ledger_names))
    ways = [sources for sources in ways if len(sources.labels) > 1]
    if times is None:
        return [*_updates(observed), *ways]
    blocks, starts = times
    ways = [*_updates(observed), *(_in_order(sources, blocks, observed.task_counts) for sources in ways)]
    if len(starts) > 1:
        labels = [str(pd.Timestamp(start).floor("s")).removesuffix(" 00:00:00") for start in starts]
        ways.append(Sources(TIME, _at_first_trial(observed, blocks), labels, ordered=True))
    return ways


def _updates(observed: Observed) -> Iterator[Sources]:
    """Yield the updates, unless they are just the two ledgers over again."""
    if UPDATE in observed.runs.strata:
        groups, numbers = pd.factorize(observed.runs.strata[UPDATE], sort=True)
        if len(numbers) > 1 and max(len(numbers), len(observed.ledgers)) > 2:
            yield Sources(UPDATE, groups, list(map(update_in_words, numbers.tolist())), ordered=True)


def _at_first_trial(observed: Observed, blocks: np.ndarray) -> np.ndarray:
    """Where trials stop at a pass, a task stands for its first trial, and so at that one's time."""
    if not (observed.tries and observed.tries.stopped):
        return blocks
    tied = (observed.runs.cases != NO_CASE) & (blocks >= 0)
    task = [codes[tied] for codes in (observed.runs.cases, *observed.source_labels.values())]
    first = blocks.copy()
    first[tied] = pd.Series(blocks[tied]).groupby(task).transform("min")
    return first


def _timed_and_untimed(observed: Observed, found: Sequence[Difference]) -> Sources | None:
    """Runs with no time may be the present ones, so they are set against the last span of those that have one."""
    if TIME not in observed.runs.strata:
        return None
    untimed = pd.isna(observed.runs.strata[TIME])
    if untimed.all() or not untimed.any():
        return None
    latest, label = ~untimed, "with a time"
    for spans in (difference.sources for difference in found if difference.sources.name == TIME):
        latest, label = spans.groups == len(spans.labels) - 1, spans.labels[-1]
    return Sources(_UNTIMED, np.select([latest, untimed], [0, 1], _NO_GROUP), [label, "with no time"])


def _in_order(sources: Sources, blocks: np.ndarray, counts: np.ndarray) -> Sources:
    """Put the groups in order of time, if each has times and the last did not run beside another."""
    spans = []
    for group in range(len(sources.labels)):
        rows = (sources.groups == group) & (blocks >= 0) & (counts > 0)
        if not rows.any():
            return sources
        spans.append(np.quantile(blocks[rows], (0.1, 0.9), weights=counts[rows], method="inverted_cdf").tolist())
    *earlier, last = sorted(range(len(spans)), key=spans.__getitem__)
    start, _ = spans[last]
    if any(spans[group][1] > start or spans[group] == spans[last] for group in earlier):
        return sources
    order = [*earlier, last]
    place = np.append(np.argsort(order), _NO_GROUP)
    return Sources(sources.name, place[sources.groups], [sources.labels[group] for group in order], ordered=True)


def _counts_of_columns(observed: Observed) -> Iterator[_Count]:
    for name in observed.position:
        questions = list(of_column(observed, name))
        if len(questions) == 2:  # Each is the other's complement.
            questions.pop()
        if questions:
            yield from _counts_of_column(observed, name, questions)


def _counts_of_column(observed: Observed, name: str, questions: Sequence[Question]) -> Iterator[_Count]:
    column = observed.position[name]
    selectors = observed.selection.behind({column})
    if selectors is None or column in selectors:
        return
    codes = observed.codes(name)
    drawn = observed.natural & (observed.task_counts > 0) & (observed.given[:, column] == EMPTY)
    rows = np.flatnonzero(answered(observed, questions[0]) & drawn)
    strata = _strata(observed, rows, selectors, of_condition=name in observed.model.conditions)
    for question in questions:
        happened = codes[rows] == question.code
        if happened.any() and not happened.all():
            yield _Count(with_verb(question.words, question.column), rows, happened, strata)


def _counts_of_paths(observed: Observed) -> Iterator[_Count]:
    for words, rows, happened, selectors in path_counts(observed):
        if happened.any() and not happened.all():
            yield _Count(words, rows, happened, _strata(observed, rows, selectors, of_condition=False))


def _counts_of_tops(observed: Observed, tops: Mapping[str, Settling]) -> Iterator[_Count]:
    for name, settling in tops.items():
        rows = np.flatnonzero(settling.speaks & (observed.fair_counts > 0))
        selectors: set[int] | None = set()
        if (settling.truth[rows] == EMPTY).any():
            # A yes may settle what a no leaves open, so only the rows that fill all its cells are a fair count.
            rows = rows[(settling.cells[rows] != EMPTY).all(axis=1)]
            selectors = _selectors_of(observed, settling)
        truth = settling.truth[rows]
        if selectors is not None and len(rows) and np.ptp(truth) and (truth != EMPTY).all():
            top = observed.model.top_events.get(name)
            strata = _strata(observed, rows, selectors, of_condition=False)
            yield _Count(f"{name} happens", rows, truth == YES, strata, top.target if top else None)


def _selectors_of(observed: Observed, settling: Settling) -> set[int] | None:
    names = map(str, settling.variables)
    columns = {observed.position[name] for name in names if name in observed.position}
    selectors = observed.selection.behind(columns)
    return None if selectors is None or selectors & columns else selectors


def _strata(observed: Observed, rows: np.ndarray, selectors: set[int], *, of_condition: bool) -> np.ndarray:
    """Like is set against like: in conditions, covariates, and the cells that runs were picked or audited by."""
    alike = selectors | set(np.flatnonzero((observed.given != EMPTY).any(axis=0)).tolist())
    alike -= {observed.position[name] for name in observed.covariates}
    if not of_condition:
        conditions = (observed.position[name] for name in observed.model.conditions if name in observed.position)
        alike |= {column for column in conditions if (observed.cells[rows, column] != EMPTY).all()}
    return distinct_rows(np.column_stack([observed.cells[np.ix_(rows, sorted(alike))], observed.bands[rows]]))[1]


def _groups(observed: Observed, sources: Sources, counts: Sequence[_Count], share: float) -> Difference | None:
    contrast = _clearest(observed, sources, counts, share)
    if contrast is None:
        return None
    label = sources.labels[contrast.group]
    return Difference(sources, _in_words(contrast, label if sources.name == _UNTIMED else f"of {label!r}", "other"))


def _spans(observed: Observed, sources: Sources, counts: Sequence[_Count], share: float) -> Difference | None:
    """Cut the time at its clearest change, and then what lies after that, until the last span is all alike."""
    cuts: list[_Contrast] = []
    remaining = sources
    while contrast := _clearest(observed, remaining, counts, share):
        cuts.append(contrast)
        later = np.where(sources.groups >= contrast.group, sources.groups, _NO_GROUP)
        remaining = Sources(sources.name, later, sources.labels)
    if not cuts:
        return None
    starts = [cut.group for cut in cuts]
    span = np.where(sources.groups == _NO_GROUP, _NO_GROUP, np.searchsorted(starts, sources.groups, side="right"))
    labels = [f"before {sources.labels[starts[0]]}", *(f"from {sources.labels[start]}" for start in starts)]
    return Difference(Sources(sources.name, span, labels, ordered=True), _in_words(cuts[-1], labels[-1], "earlier"))


def _clearest(observed: Observed, sources: Sources, counts: Sequence[_Count], share: float) -> _Contrast | None:
    """Return the contrast with the highest score that is significant, by Mantel and Haenszel's test made exact.

    These sources have a `share` of the false alarms that are allowed.
    """
    contrasts: list[_Contrast] = []
    tests = 0
    tests_of_targets = 0
    for count in counts:
        tables = _tables(observed, sources, count)
        scores = _scores(tables)
        comparable = int(np.count_nonzero(~np.isnan(scores)))
        tests += comparable
        if count.target is not None:
            tests_of_targets += comparable
        for group in np.flatnonzero(scores > _LEAST_SCORE).tolist():
            contrast = _Contrast(scores[group], count, group, tables[group])
            if _straddles_target(sources, contrast) or differ_materially(*_shares(contrast.tables)):
                contrasts.append(contrast)
    contrasts.sort(key=lambda contrast: -contrast.score)
    # A few events in a small group can score high and yet be likely, so those with many are tried too.
    well_filled = [contrast for contrast in contrasts if contrast.tables.sum(axis=0).min() >= 5]
    for contrast in (*contrasts[:_MOST_TAILS], *well_filled[:_MOST_TAILS]):
        level = FALSE_ALARMS / tests
        if _straddles_target(sources, contrast):
            level = max(level, 2 * _ACROSS_TARGET / tests_of_targets)  # Only one tail can lie there.
        effect = _design_effect(observed, sources, contrast)
        if coincidence_tail(contrast.tables.round(), effect) < share * level:
            return contrast
    return None


def _straddles_target(sources: Sources, contrast: _Contrast) -> bool:
    """Return whether a source that could be the present one is over the target, while the blend is under it."""
    target = contrast.of.target
    if target is None:
        return False
    outside_no, outside_yes, inside_no, inside_yes = contrast.tables.sum(axis=0)
    worst = inside_yes / (inside_no + inside_yes)
    if len(sources.labels) == 2 and not sources.ordered and not sources.is_time:
        worst = max(worst, outside_yes / (outside_no + outside_yes))
    return bool((inside_yes + outside_yes) / contrast.tables.sum() <= target < worst)


def _tables(observed: Observed, sources: Sources, count: _Count) -> np.ndarray:
    """Return, for each group and stratum, the runs outside without and with the event, and then those inside."""
    groups = sources.groups[count.rows]
    kept = groups != _NO_GROUP
    shape = (len(sources.labels), int(count.strata.max(initial=0)) + 1, 2)
    cell = np.ravel_multi_index((groups[kept], count.strata[kept], count.happened[kept]), shape)
    inside = np.bincount(cell, observed.task_counts[count.rows][kept], np.prod(shape)).reshape(shape)
    everything = inside.sum(axis=0)
    if sources.is_time:
        inside = np.where(inside.any(axis=(1, 2), keepdims=True), inside[::-1].cumsum(axis=0)[::-1], 0)
    elif len(inside) == 2:  # The second group against the first is the only contrast.
        inside[0] = 0
    else:
        inside[np.argsort(-inside.sum(axis=(1, 2)), kind="stable")[_MOST_GROUPS:]] = 0
    return np.concatenate([everything - inside, inside], axis=2)


def _scores(tables: np.ndarray) -> np.ndarray:
    """Return each group's z-score, or NaN where there is nothing to compare."""
    inside, events, runs = margins(tables)
    runs = np.maximum(runs, 1)
    expected = inside * events / runs
    variance = (expected * (1 - inside / runs) * (runs - events) / np.maximum(runs - 1, 1)).sum(axis=1)
    gaps = np.abs((tables[..., 3] - expected).sum(axis=1))
    return gaps / np.sqrt(np.where(variance > 0, variance, np.nan))


def _shares(tables: np.ndarray) -> tuple[float, float]:
    """Return the event's share inside and outside, with the strata weighted alike in both."""
    inside = tables[:, 2:].sum(axis=1)
    outside = tables[:, :2].sum(axis=1)
    both = (inside > 0) & (outside > 0)
    weights = (inside * outside)[both] / (inside + outside)[both]
    shares = np.column_stack([tables[both, 3] / inside[both], tables[both, 1] / outside[both]])
    within, without = np.average(shares, axis=0, weights=weights).tolist()
    return within, without


def _design_effect(observed: Observed, sources: Sources, contrast: _Contrast) -> float:
    rows = contrast.of.rows
    groups = sources.groups[rows]
    inside = (groups >= contrast.group) if sources.is_time else (groups == contrast.group)
    weights = observed.task_counts[rows] * (groups != _NO_GROUP)
    happened = contrast.of.happened
    gaps = (inside - np.average(inside, weights=weights)) * (happened - np.average(happened, weights=weights))
    return design_effect(gaps, weights, observed.runs.cases[rows])


def _in_words(contrast: _Contrast, inside: str, outside: str) -> str:
    within, without = _shares(contrast.tables)
    totals = contrast.tables.sum(axis=0)
    like = ", like for like" if len(contrast.tables) > 1 else ""
    return (
        f"{contrast.of.words} in {percent(within)} of the {totals[2:].sum():,.0f} runs {inside}, and in "
        f"{percent(without)} of the {totals[:2].sum():,.0f} {outside} ones{like}"
    )
