"""The evidence that no circuit gives. It moves no parameter, and is set against the simulation instead."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.inference.rows import RowLogic
from chainrisk_bayes.ledger.counted import Counted, Ending, Happening, meaning, needs_judge, plain_parameter
from chainrisk_bayes.ledger.evidence import Counts, Evidence, Runs
from chainrisk_bayes.model.description import OUTCOME_COLUMNS, OUTCOMES, Model
from chainrisk_bayes.notices import Notice, notice

type _Columns = tuple[tuple[str, tuple[str, ...]], ...]

_ANY_ENDING = Ending(frozenset(OUTCOMES[:1]))  # All are read off one diagram, so one is tried for all.
_ASKED = "[0]"


def is_unfitted(model: Model, counted: Counted) -> bool:
    """Return whether only simulation gives an event: it is timed, or too wide for the exact engine."""
    return (isinstance(counted, Happening) and counted.timed) or _is_too_wide(model, counted)


def _is_too_wide(model: Model, counted: Counted) -> bool:
    # A judge's word is no count of the event, so nothing could be set against it. The likelihood refuses it.
    if not isinstance(counted, Ending | Happening) or plain_parameter(model, counted) or needs_judge(model, counted):
        return False
    if isinstance(counted, Happening) and counted.timed:
        return False
    question = _ANY_ENDING if isinstance(counted, Ending) else Happening(counted.when)
    return _is_past_limit(model) and bool(_limit_on(model, ((_ASKED, ("no", "yes")),), question))


def wide_rows(model: Model, counts: Counts) -> list[str]:
    """Return the names in a counts ledger that are too wide for the exact engine."""
    return [name for name, (_, trials) in counts.totals.items() if trials and _is_too_wide(model, meaning(model, name))]


def wide_outcomes(model: Model, runs: Runs) -> list[str]:
    """Return a run ledger's columns of outcomes, if they are too wide for the exact engine."""
    outcomes = [name for name in OUTCOME_COLUMNS if name in runs.columns]
    is_wide = outcomes and _is_past_limit(model) and _limit_on(model, tuple(runs.columns.items()))
    return outcomes if is_wide else []


def fitted_ledgers(model: Model, ledgers: Sequence[Runs]) -> list[Runs]:
    """Return what a likelihood can take of some run ledgers. Each keeps its patterns in their order."""
    parts = [_without(runs, wide) if (wide := wide_outcomes(model, runs)) else runs for runs in ledgers]
    return [runs for runs in parts if runs.columns]


def _without(runs: Runs, names: Sequence[str]) -> Runs:
    columns = {name: values for name, values in runs.columns.items() if name not in names}
    return replace(runs, columns=columns, cells=runs.cells[:, [name in columns for name in runs.columns]])


def refuse_wide_columns(model: Model, runs: Runs) -> None:
    """Name the last column that is too wide by itself, outcomes aside."""
    columns = tuple(_without(runs, OUTCOME_COLUMNS).columns.items())
    if not (columns and _is_past_limit(model) and _limit_on(model, columns)):
        return
    place = {name: position for position, name in enumerate(model.nodes)}
    for column in sorted(columns, key=lambda each: -place.get(each[0].rpartition(".")[0], len(place))):
        if limit := _limit_on(model, (column,)):
            raise LimitError(f"{runs.source}: the column {column[0]} cannot be fitted. {limit}")


def unfitted_notices(model: Model, evidence: Sequence[Evidence]) -> Iterator[Notice]:
    """Tell of all that is too wide. A ledger tells of its timed counts itself."""
    for ledger in evidence:
        if names := wide_rows(model, ledger) if isinstance(ledger, Counts) else wide_outcomes(model, ledger):
            text = (
                f"{ledger.source}: past the exact engine's limit only simulation gives {listed(names)}, so what the "
                "ledger says of it moves no parameter. Where it settles a top event it is that event's own count, "
                "which can overrule the model."
            )
            yield notice("evidence_unused", text, names)


def _is_past_limit(model: Model) -> bool:
    try:
        return bool(compiled(model, in_part=True).limit)
    except LimitError:
        return True


@functools.lru_cache(maxsize=256)
def _limit_on(model: Model, columns: _Columns, question: Ending | Happening | None = None) -> str:
    """Return the limit that a likelihood of these columns is past, if any. Finding one takes seconds."""
    try:
        RowLogic(model, dict(columns), {_ASKED: question} if question else None)
    except LimitError as error:
        return str(error)
    return ""
