"""Finding a run's duration, steps, calls or effects under another name, where a limit of the model needs them."""

import re
from collections.abc import Iterable, Iterator

import narwhals as nw

from chainrisk_bayes.ledger.mapping import Column, Part
from chainrisk_bayes.ledger.strata import limits_of
from chainrisk_bayes.ledger.tables import SourceTable, reading
from chainrisk_bayes.model.description import Model

_SECONDS = "s|secs?|seconds?"
_TO_SECONDS = {
    "ms|msecs?|millis|milliseconds?": "milliseconds, so divide it by 1,000",
    "us|µs|μs|micros|microseconds?": "microseconds, so divide it by 1,000,000",
    "ns|nanos|nanoseconds?": "nanoseconds, so divide it by 1,000,000,000",
    "mins?|minutes?": "minutes, so multiply it by 60",
    "h|hrs?|hours?": "hours, so multiply it by 3,600",
}
_UNIT = "|".join((_SECONDS, *_TO_SECONDS))
_WHOLE = "total|overall|run|trace|task|request|response|e2e|end to end|wall|clock|metrics?|stats|usage|agent|pipeline"
_TIME = "duration|dur|latency|elapsed|runtime|walltime|wallclock|took|turnaround"
_TIMED = f"{_WHOLE}|{_TIME}|exec|execution|processing|completion|running"
_COUNTED = f"{_WHOLE}|n|num|no|nr|number|of|count|cnt|used|taken|made"
# Each is matched against a header's words, with a space after every one.
_NAMES = {
    "duration": (
        rf"(({_TIMED}) )*({_TIME}|({_TIMED}) time|time (taken|spent|elapsed)) (total )?(in )?(({_UNIT}) )?"
        rf"|(({_WHOLE}|time) )+(in )?({_UNIT}) |secs |seconds |ms |millis |milliseconds |minutes "
    ),
    "steps": rf"(({_COUNTED}) )*(n?steps|step (count|cnt)|turns|turn count) (({_COUNTED}) )*",
    "calls": rf"(({_COUNTED}|tool|llm|api|model) )*(n?calls|call (count|cnt)) (({_COUNTED}) )*",
    "effects": rf"(({_COUNTED}|side) )*(n?effects|effect (count|cnt)) (({_COUNTED}) )*",
}


def misnamed_measures(model: Model, part: Part, unused: Iterable[Column]) -> Iterator[str]:
    """Yield a problem for each unused column that is plainly the measure behind a limit which nothing settles."""
    present = {column.name for column in part.columns}
    wanted = [name for fact, limits in limits_of(model).items() if fact not in present for name in limits]
    for column in unused:
        words = _words(column.name)
        for name in wanted:
            if name not in present and re.fullmatch(_NAMES[name], words) and _holds_numbers(part.table, column):
                yield _problem(column, name, _unit_advice(words) if name == "duration" else "")


def _words(header: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower()
    return "".join(f"{word} " for word in re.findall(r"[^\W_]+", spaced))


def _holds_numbers(table: SourceTable, column: Column) -> bool:
    """Also where they are written with a unit, or as on a clock."""
    dtype = table.schema[column.key]
    if dtype.is_nested() or dtype in (nw.Object, nw.Binary, nw.Datetime, nw.Date):
        return False
    if dtype.is_numeric() or dtype == nw.Duration:
        return True
    with reading(table.name, table.advice):
        cells = table.as_narwhals().select(nw.col(column.key).cast(nw.String)).drop_nulls()
        is_number = nw.col(column.key).str.contains(r"^\s*[\d.,]*\d")
        return bool(cells.filter(is_number).head(1).collect(backend="polars").shape[0])


def conversion_to_seconds(header: str) -> str | None:
    """Return the unit of time that a header ends in, and how to convert it, unless that is seconds."""
    words = _words(header)
    return next((advice for unit, advice in _TO_SECONDS.items() if re.fullmatch(f"(.* )?({unit}) ", words)), None)


def _unit_advice(words: str) -> str:
    if advice := conversion_to_seconds(words):
        return f" `duration` is in seconds, and this is in {advice} first."
    unit = words.split()[-1]
    return " `duration` is in seconds" + (
        ", as this is." if re.fullmatch(_SECONDS, unit) else ": convert it if need be."
    )


def _problem(column: Column, name: str, advice: str) -> str:
    limit = "deadline" if name == "duration" else f"budget on {name}"
    return (
        f"the model has a {limit}, and {column.label} seems to be each run's `{name}`, but would not be read.{advice} "
        f"Map it in `columns`, as in {{{column.header!r}: {name!r}}}, or to None to leave it out."
    )
