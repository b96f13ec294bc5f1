"""A counts ledger as independent samples. Rows on outcomes that have the same trials are one sample."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.ledger.counted import Counted, Ending, meaning
from chainrisk_bayes.ledger.evidence import CountRow, Counts, Labels
from chainrisk_bayes.model.description import OUTCOMES, Model


@dataclass(frozen=True)
class Sample:
    """Trials of their own. `events` has what the rows say, and `endings` splits the trials by their outcomes."""

    names: tuple[str, ...]
    labels: Labels
    trials: int
    events: Mapping[Counted, int]
    endings: Mapping[Ending, int]

    def events_of(self, counted: Counted) -> int | None:
        """Return how often something happened in these trials, if the rows settle that."""
        if not (isinstance(counted, Ending) and self.endings):
            return self.events.get(counted)
        inside = 0
        for ending, events in self.endings.items():
            if ending.outcomes <= counted.outcomes:
                inside += events
            elif events and not ending.outcomes.isdisjoint(counted.outcomes):
                return None
        return inside


def samples_of(model: Model, counts: Counts) -> list[Sample]:
    samples = []
    on_outcomes: dict[tuple[Labels, int], list[tuple[CountRow, Ending]]] = {}
    for row in counts.rows:
        if not row.trials:
            continue
        counted = meaning(model, row.name)
        if isinstance(counted, Ending):
            on_outcomes.setdefault((row.labels, row.trials), []).append((row, counted))
        else:
            samples.append(Sample((row.name,), row.labels, row.trials, {counted: row.events}, {}))
    for rows in on_outcomes.values():
        samples += _of_outcomes(counts.source, rows)
    return samples


def _of_outcomes(source: str, rows: Sequence[tuple[CountRow, Ending]]) -> Iterator[Sample]:
    """Yield the rows as one sample, or one by one if no one set of runs can have given them all."""
    endings = _split(source, rows)
    if endings is None:
        for row in rows:
            yield from _of_outcomes(source, [row])
        return
    first, _ = rows[0]
    names = tuple(row.name for row, _ in rows)
    events: dict[Counted, int] = {ending: row.events for row, ending in rows}
    yield Sample(names, first.labels, first.trials, events, endings)


def _split(source: str, rows: Sequence[tuple[CountRow, Ending]]) -> dict[Ending, int] | None:
    """Return the runs by disjoint sets of outcomes, taking the narrower rows off the wider."""
    trials = rows[0][0].trials
    stated = sorted(((ending.outcomes, row.events) for row, ending in rows), key=lambda pair: len(pair[0]))
    parts: dict[frozenset[str], int] = {}
    for outcomes, events in [*stated, (frozenset(OUTCOMES), trials)]:
        if any(part & outcomes and not part <= outcomes for part in parts):
            raise LedgerError(
                f"{source}: {listed(row.name for row, _ in rows)} have the same trials and overlap, so some runs would "
                "count twice. Give one row for each outcome instead."
            )
        rest = outcomes.difference(*parts)
        left = events - sum(runs for part, runs in parts.items() if part <= outcomes)
        if len(rows) > 1 and (left < 0 or (left and not rest)):
            return None
        if rest or left:
            parts[rest] = left
    return {Ending(outcomes): runs for outcomes, runs in parts.items()}
