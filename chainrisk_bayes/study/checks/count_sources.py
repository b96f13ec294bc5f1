"""Finds the counts ledgers, files, versions and spans of time that differ, and what each says of a top event."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.inference.materiality import differ_materially
from chainrisk_bayes.ledger.evidence import FILE, TIME, UPDATE, CountRow, Counts, Evidence, Labels, update_in_words
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.frequencies import Frequency
from chainrisk_bayes.study.checks.own_counts import OwnCount
from chainrisk_bayes.study.checks.tails import coincidence_tail, deviance
from chainrisk_bayes.wording import percent

LEDGER = "ledger"
FALSE_ALARMS = 0.0007  # Of each kind of check on counts, over all its comparisons together.
_LEAST_DEVIANCE = 9  # No smaller one is significant here, so its exact tail is not worked out.
_EMPTY = "(empty)"
_TOLD_IN_ORDER = {UPDATE: -1, FILE: 1, LEDGER: 2, TIME: 3}  # Versions are at 0.

type Series = Mapping[str, Sequence[CountRow]]  # The rows that speak of each chance.
type _Telling = Callable[[str, float, float], str]  # Puts a name's events and trials into words.


@dataclass(frozen=True)
class _Way:
    """The groups that one column puts rows in, in order of time if `ordered`. `group_of` maps its labels to those."""

    column: str
    groups: Sequence[str]
    group_of: Mapping[str, int]
    ordered: bool = False

    def sums(self, rows: Iterable[CountRow]) -> np.ndarray:
        """Return the events and trials of each group."""
        sums = np.zeros((len(self.groups), 2))
        for row in rows:
            group = self.group_of.get(dict(row.labels).get(self.column, _EMPTY))
            if group is not None:
                sums[group] += (row.events, row.trials)
        return sums

    @property
    def is_time(self) -> bool:
        return self.column in (TIME, UPDATE) and self.ordered


class _Contrast(NamedTuple):
    """Events and trials in one group and the rest or, in time, from one group on and before it."""

    score: float
    name: str
    group: int
    inside: np.ndarray
    outside: np.ndarray

    def in_words(self, inside: str, outside: str, tell: _Telling) -> str:
        within, without = (tell(self.name, *sums) for sums in (self.inside, self.outside))
        return f"{self.name} has {within} {inside}, and {without} {outside}"


def ledger_labels(ledgers: Sequence[Counts]) -> list[Labels]:
    """Return the label that tells each ledger's rows from the others'."""
    names = [ledger.source for ledger in ledgers]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    return [((LEDGER, name),) for name in names]


def series_of(evidence: Sequence[Evidence]) -> Series:
    """Return the rows of all counts ledgers by name."""
    ledgers = [ledger for ledger in evidence if isinstance(ledger, Counts)]
    series: dict[str, list[CountRow]] = {}
    for ledger, label in zip(ledgers, ledger_labels(ledgers), strict=True):
        for row in ledger.rows:
            series.setdefault(row.name, []).append(row._replace(labels=row.labels + label))
    return series


def _as_share(name: str, events: float, trials: float) -> str:
    return f"{percent(events / trials)} of {trials:,.0f} trials"


class CountSources:
    def __init__(self, series: Series, tell: _Telling = _as_share) -> None:
        ways = list(_ways({row.labels for rows in series.values() for row in rows}))
        level = FALSE_ALARMS / max(1, len(ways))
        found = ((_spans if way.is_time else _groups)(way, series, level, tell) for way in ways)
        self._differences = [difference for difference in found if difference]

    def alarm(self) -> Notice | None:
        if not self._differences:
            return None
        _, words = self._differences[0]
        return sources_alarm("counts", words, [way.column for way, _ in self._differences])

    def own_count(self, rows: Sequence[CountRow]) -> OwnCount | None:
        """Return what the rows on one top event say. Of sources that differ, the latest or else the worst stands."""
        pooled = _frequency("", sum(row.events for row in rows), sum(row.trials for row in rows))
        if pooled is None:
            return None
        by_source: list[Frequency] = []
        current: list[Frequency | None] = []
        for way, _ in self._differences:
            groups = zip(way.groups, way.sums(rows), strict=True)
            figures = [_frequency(f"{way.column} {label}", *sums) for label, sums in groups]
            by_source += filter(None, figures)
            current += figures[-1:] if way.ordered else figures
        standing = max(filter(None, current), key=lambda figure: figure.rate, default=pooled)
        return OwnCount(pooled, standing, tuple(by_source), complete=None not in current)


def sources_alarm(pooled: str, words: str, about: Iterable[str] = (LEDGER,)) -> Notice:
    text = (
        f"The fit pools {pooled} that differ: {words}. The model's figures are a blend. Fit the current evidence alone."
    )
    return notice("sources_differ", text, about)


def frequencies_differ(first: Frequency, second: Frequency, level: float) -> bool:
    sums = [np.round([figure.rate * figure.effective, max(1, figure.effective)]) for figure in (first, second)]
    return differ_materially(first.rate, second.rate) and _tail(*sums) < level


def with_runs(counts: OwnCount, runs: OwnCount, *, differ: bool) -> OwnCount:
    """Return the own count of counts ledgers and run ledgers together."""
    parts = (counts.pooled, runs.pooled)
    effective = sum(part.effective for part in parts)
    pooled = Frequency(
        "",
        rate=sum(part.rate * part.effective for part in parts) / effective,
        runs=sum(part.runs for part in parts),
        effective=effective,
        unsettled=runs.pooled.unsettled * runs.pooled.effective / effective,
        open_runs=runs.pooled.open_runs,
    )
    if not (differ or counts.by_source or runs.by_source):
        return OwnCount(pooled, pooled, complete=counts.complete and runs.complete)
    by_source: list[Frequency] = []
    current = []
    for own, source in ((counts, "counts"), (runs, "run ledgers")):
        current.append(replace(own.standing, source=own.standing.source or source))
        by_source += own.by_source or current[-1:]
    standing = max(current, key=lambda figure: figure.rate)
    return OwnCount(pooled, standing, tuple(by_source), complete=counts.complete and runs.complete)


def _frequency(source: str, events: float, trials: float) -> Frequency | None:
    return Frequency(source, float(events / trials), int(trials), float(trials)) if trials else None


def _ways(labelled: Iterable[Labels]) -> Iterator[_Way]:
    rows = [dict(labels) for labels in labelled]
    columns = sorted(set().union(*rows), key=lambda name: (_TOLD_IN_ORDER.get(name, 0), name))
    are_times = all(_is_moment(row[TIME]) for row in rows if TIME in row)
    for column in columns:
        labels = sorted({row.get(column, _EMPTY) for row in rows})
        ordered = False
        if column == UPDATE:
            yield from _updates(sorted(map(int, labels)))
            continue
        if column == TIME and are_times:
            labels = [label for label in labels if label != _EMPTY]
            ordered = True
        elif are_times and all(TIME in row for row in rows):
            labels, ordered = _in_order(column, rows)
        if len(labels) > 1:
            yield _Way(column, labels, {label: group for group, label in enumerate(labels)}, ordered)


def _updates(numbers: Sequence[int]) -> Iterator[_Way]:
    if len(numbers) > 1:
        group_of = {str(number): group for group, number in enumerate(numbers)}
        yield _Way(UPDATE, list(map(update_in_words, numbers)), group_of, ordered=True)


def _is_moment(label: str) -> bool:
    try:
        datetime.fromisoformat(label)
    except ValueError:
        return False
    return True


def _in_order(column: str, rows: Sequence[Mapping[str, str]]) -> tuple[list[str], bool]:
    """Return a column's labels by their times, and whether the last came after all the others."""
    times: dict[str, list[str]] = {}
    for row in rows:
        times.setdefault(row.get(column, _EMPTY), []).append(row[TIME])
    *earlier, last = sorted(times, key=lambda label: (min(times[label]), label))
    return [*earlier, last], all(max(times[label]) < min(times[last]) for label in earlier)


def _groups(way: _Way, series: Series, level: float, tell: _Telling) -> tuple[_Way, str] | None:
    contrast = _clearest(way, series, level)
    if contrast is None:
        return None
    return way, contrast.in_words(f"in {way.column} {way.groups[contrast.group]!r}", "elsewhere", tell)


def _spans(way: _Way, series: Series, level: float, tell: _Telling) -> tuple[_Way, str] | None:
    """Cut the time at its clearest change, and then what lies after that, until the last span is all alike."""
    cuts: list[_Contrast] = []
    later = way
    while contrast := _clearest(later, series, level):
        cuts.append(contrast)
        later = replace(way, group_of={label: at for label, at in way.group_of.items() if at >= contrast.group})
    if not cuts:
        return None
    starts = [way.groups[cut.group].removesuffix(" 00:00:00") for cut in cuts]
    spans = [f"before {starts[0]}", *(f"from {start}" for start in starts)]
    span_of = {label: sum(at >= cut.group for cut in cuts) for label, at in way.group_of.items()}
    return _Way(way.column, spans, span_of, ordered=True), cuts[-1].in_words(spans[-1], "earlier", tell)


def _clearest(way: _Way, series: Series, level: float) -> _Contrast | None:
    contrasts = [contrast for name, rows in series.items() for contrast in _contrasts(way, name, rows)]
    for contrast in sorted(contrasts, key=lambda contrast: -contrast.score):
        if contrast.score < _LEAST_DEVIANCE:
            break
        rates = (events / trials for events, trials in (contrast.inside, contrast.outside))
        if differ_materially(*rates) and _tail(contrast.inside, contrast.outside) < level / len(contrasts):
            return contrast
    return None


def _contrasts(way: _Way, name: str, rows: Sequence[CountRow]) -> Iterator[_Contrast]:
    sums = way.sums(rows)
    total = sums.sum(axis=0)
    groups = np.flatnonzero(sums[:, 1]).tolist()
    if way.is_time or len(groups) <= 2:  # The first group has none before it, or only repeats the second's contrast.
        groups = groups[1:]
    for group in groups:
        inside = sums[group:].sum(axis=0) if way.is_time else sums[group]
        outside = total - inside
        score = sum(deviance(events, trials, total[0] / total[1]) for events, trials in (inside, outside))
        yield _Contrast(score, name, group, inside, outside)


def _tail(first: np.ndarray, second: np.ndarray) -> float:
    table = [runs for events, trials in (first, second) for runs in (trials - events, events)]
    return coincidence_tail(np.array([table]))
